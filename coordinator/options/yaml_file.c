/* yaml_file.c: passes over a file twice. The first pass looks at libyaml's events, so that it can stop at a
 * bound before any tree is built, and can say under which key an error lies. The second builds the tree. */
#include "coordinator/options/yaml_file.h"

#include <strings.h>

#include "coordinator/options/flag_lookup.h"
#include "coordinator/util/small_file.h"

/* libyaml takes time in the square of the depth, and of the number of anchors. */
enum { MOST_DEPTH = 32, MOST_NODES = 4096 };

typedef struct {
    const char *path;
    pl_buffer bytes;
    yaml_parser_t parser;
    uint32_t depth, nodes;
    uint32_t top_nodes;     /* the keys and values that lie directly in the root */
    const pl_flag *flag;    /* the one that the latest of those keys names, or NULL */
    yaml_mark_t collection; /* where the latest list or map starts */
    pl_status *st;
} reader;

static bool fail_at(const reader *r, yaml_mark_t mark, const char *message) {
    return pl_fail(r->st, PL_INVALID, "%s, line %zu: %s", r->path, mark.line + 1, message);
}

static bool fail_for_encoding(const reader *r) {
    size_t line = 1;
    for (size_t i = 0; i < PL_MIN(r->parser.problem_offset, r->bytes.size); i++)
        line += r->bytes.data[i] == '\n';
    return pl_fail(r->st, PL_INVALID, "%s, line %zu: this is not text (%s); save the file as UTF-8", r->path,
                   line, r->parser.problem);
}

static bool mentions(const char *libyaml_text, const char *words) {
    return libyaml_text && strstr(libyaml_text, words);
}

/* libyaml describes an error in terms of its grammar. The usual slips get plainer words. */
static bool fail_for_syntax(const reader *r) {
    const yaml_parser_t *p = &r->parser;
    if (p->error == YAML_MEMORY_ERROR) return pl_fail_memory(r->st);
    if (p->error == YAML_READER_ERROR) return fail_for_encoding(r);
    if (mentions(p->context, "quoted scalar") && mentions(p->problem, "unexpected"))
        return fail_at(r, p->context_mark, "a quote is not closed; end the value with the same quote");
    if (mentions(p->context, "quoted scalar"))
        return fail_at(r, p->problem_mark, "a backslash starts no escape; put the value in single quotes");
    if (mentions(p->context, "flow sequence") || mentions(p->context, "flow mapping"))
        return fail_at(r, p->context_mark, "a bracket is not closed, or a comma is missing; add it");
    if (mentions(p->context, "flow node") && r->flag)
        return pl_fail(r->st, PL_INVALID,
                       "%s, line %zu: '%s' needs a value before each comma, or its bracket is not closed; "
                       "quote a value that holds a colon or starts with a bracket",
                       r->path, r->collection.line + 1, r->flag->name);
    if (mentions(p->context, "simple key"))
        return fail_at(r, p->context_mark, "expected `key: value`, with a space after the colon");
    if (mentions(p->context, "alias") || mentions(p->context, "anchor") || mentions(p->problem, "alias"))
        return fail_at(r, p->problem_mark,
                       "this is no valid anchor, or alias of one; quote a value that starts with * or &");
    if (mentions(p->problem, "tab character") || mentions(p->problem, "cannot start any token"))
        return fail_at(
            r, p->problem_mark,
            "a tab, or one of @, ` and %, cannot stand here; indent with spaces, or quote the value");
    return pl_fail(r->st, PL_INVALID,
                   "%s, line %zu: this is not YAML (%s); indent the keys alike, put a space after each key's "
                   "colon, and quote a value that holds a colon or starts with a sign%s",
                   r->path, p->problem_mark.line + 1, p->problem,
                   r->flag && r->flag->is_secret ? "; a key can also go in --api-key-file" : "");
}

static bool has_tag(const yaml_event_t *event) {
    switch (event->type) {
    case YAML_SCALAR_EVENT: return event->data.scalar.tag;
    case YAML_SEQUENCE_START_EVENT: return event->data.sequence_start.tag;
    case YAML_MAPPING_START_EVENT: return event->data.mapping_start.tag;
    default: return false;
    }
}

static bool check_node(reader *r, const yaml_event_t *event) {
    if (++r->nodes > MOST_NODES)
        return fail_at(r, event->start_mark, "there are too many values; check that this is the right file");
    /* A tag such as !ENV asks for a value other than the one that is written. */
    if (has_tag(event))
        return fail_at(r, event->start_mark,
                       "tags are not supported; write the value itself, in quotes if it starts with !");
    bool is_top_key = r->depth == 1 && r->top_nodes++ % 2 == 0;
    if (is_top_key && event->type == YAML_SCALAR_EVENT)
        r->flag = pl_flag_find(pl_slice_of((const char *)event->data.scalar.value));
    return true;
}

static bool check_event(reader *r, const yaml_event_t *event) {
    switch (event->type) {
    case YAML_SCALAR_EVENT:
    case YAML_ALIAS_EVENT: return check_node(r, event);
    case YAML_SEQUENCE_START_EVENT:
    case YAML_MAPPING_START_EVENT:
        r->collection = event->start_mark;
        if (!check_node(r, event)) return false;
        return ++r->depth <= MOST_DEPTH ||
               fail_at(r, event->start_mark, "this is nested too deeply; check that it is the right file");
    case YAML_SEQUENCE_END_EVENT:
    case YAML_MAPPING_END_EVENT: r->depth--; return true;
    default: return true;
    }
}

static bool start_pass(reader *r) {
    yaml_parser_delete(&r->parser);
    if (!yaml_parser_initialize(&r->parser)) return pl_fail_memory(r->st);
    yaml_parser_set_input_string(&r->parser, (const unsigned char *)pl_buffer_text(&r->bytes), r->bytes.size);
    return true;
}

static bool check_events(reader *r) {
    bool ok = start_pass(r);
    for (bool ended = false; ok && !ended;) {
        yaml_event_t event;
        if (!yaml_parser_parse(&r->parser, &event)) return fail_for_syntax(r);
        ok = check_event(r, &event);
        ended = event.type == YAML_STREAM_END_EVENT;
        yaml_event_delete(&event);
    }
    return ok;
}

/* Keeps the one document that is not empty. Templates often leave a stray `---`, which makes an empty one. */
static bool load_document(reader *r, yaml_document_t *kept) {
    bool ok = start_pass(r);
    for (bool ended = false; ok && !ended;) {
        yaml_document_t next;
        if (!yaml_parser_load(&r->parser, &next)) return fail_for_syntax(r);
        const yaml_node_t *root = yaml_document_get_root_node(&next);
        ended = !root;
        bool is_empty = !root || pl_yaml_is_null(root);
        if (!is_empty && !yaml_document_get_root_node(kept)) {
            *kept = next;
            continue;
        }
        if (!is_empty) ok = fail_at(r, next.start_mark, "a second document starts here; remove this `---`");
        yaml_document_delete(&next);
    }
    return ok;
}

bool pl_yaml_read(const char *path, yaml_document_t *document, pl_status *st) {
    reader r = {.path = path, .st = st};
    *document = (yaml_document_t){0};
    bool ok =
        (pl_file_read_bytes(path, PL_YAML_MOST_BYTES, &r.bytes, st) || pl_while(st, "reading --config")) &&
        check_events(&r) && load_document(&r, document);
    if (!ok) yaml_document_delete(document);
    yaml_parser_delete(&r.parser);
    pl_buffer_free(&r.bytes);
    return ok;
}

bool pl_yaml_is_null(const yaml_node_t *node) {
    if (node->type != YAML_SCALAR_NODE || node->data.scalar.style != YAML_PLAIN_SCALAR_STYLE) return false;
    const char *text = (const char *)node->data.scalar.value;
    return *text == '\0' || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0;
}
