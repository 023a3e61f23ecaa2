/* config_file.c: applies the keys of a YAML document to the flags that they name. It never goes deeper than
 * the items of a key's list or object, so a nested key cannot be taken for a flag, and an alias cannot lead
 * in a circle. */
#include "coordinator/options/config_file.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "coordinator/options/flag_lookup.h"
#include "coordinator/options/flag_value.h"
#include "coordinator/options/yaml_file.h"
#include "coordinator/util/json_request.h"
#include "coordinator/util/json_writer.h"

/* Text grows by at most half as UTF-16 and escapes are decoded, so only aliases can fill this. */
#define STRING_BYTES (2 * PL_YAML_MOST_BYTES)

#define EXPECTED_KEY "expected `key: value`, as in `max-model-len: 4096`"

typedef struct {
    yaml_document_t document;
    pl_options *options;
    pl_options dropped;      /* takes the options of other commands */
    size_t string_bytes;     /* how much of options->config_strings is in use */
    const pl_flag *previous; /* the flag of the key before this one, or NULL */
    size_t line;             /* the line that an error is about, from 0 */
    pl_status *st;
} reader;

/* One key, while its values are applied. */
typedef struct {
    const pl_flag *flag;
    bool is_negated; /* The key is no-NAME. */
    char spelling[64];
    pl_options *target;
    uint32_t value_count;
} entry;

static pl_slice text_of(const yaml_node_t *scalar) {
    return (pl_slice){.data = (const char *)scalar->data.scalar.value, .size = scalar->data.scalar.length};
}

static bool has_keys(const yaml_node_t *node) {
    return node->type == YAML_MAPPING_NODE && node->data.mapping.pairs.start < node->data.mapping.pairs.top;
}

/* YAML lets an integer be written as 32_768. */
static void drop_digit_separators(char *text) {
    if (!isdigit((unsigned char)*text) || text[strspn(text, "0123456789_")] != '\0') return;
    char *kept = text;
    for (; *text; text++)
        if (*text != '_') *kept++ = *text;
    *kept = '\0';
}

/* Returns a copy that outlives the document, or NULL. */
static char *copy_text(reader *r, const entry *e, pl_slice text) {
    if (memchr(text.data, '\0', text.size)) {
        pl_fail(r->st, PL_INVALID, "%s holds a NUL character; take it out", e->spelling);
        return NULL;
    }
    if (text.size >= STRING_BYTES - r->string_bytes) {
        pl_fail(r->st, PL_INVALID, "aliases expand the values to over %s; check that this is the right file",
                pl_size_text(STRING_BYTES).text);
        return NULL;
    }
    char *copy = memcpy(r->options->config_strings + r->string_bytes, text.data, text.size);
    copy[text.size] = '\0';
    r->string_bytes += text.size + 1;
    return copy;
}

static const char *copy_value(reader *r, const entry *e, const yaml_node_t *scalar) {
    pl_slice text = text_of(scalar);
    /* A value after | or > ends with a newline, which is no part of a path, a key or a number. */
    yaml_scalar_style_t style = scalar->data.scalar.style;
    if ((style == YAML_LITERAL_SCALAR_STYLE || style == YAML_FOLDED_SCALAR_STYLE) && !e->flag->is_verbatim)
        while (pl_slice_ends_with(text, pl_slice_of("\n"))) text.size--;
    char *copy = copy_text(r, e, text);
    if (copy && e->flag->kind != PL_FLAG_TEXT && e->flag->kind != PL_FLAG_NAMES) drop_digit_separators(copy);
    return copy;
}

/* Without quotes, a scalar may be null, a switch or a number. Any other is a string. */
static void put_scalar(pl_json_writer *w, const yaml_node_t *scalar) {
    pl_slice text = text_of(scalar);
    bool is_plain = scalar->data.scalar.style == YAML_PLAIN_SCALAR_STYLE, on = false;
    json_t *number =
        is_plain ? pl_json_parse_request(text.data, text.size, PL_KIB, "", &(pl_status){0}) : NULL;
    if (pl_yaml_is_null(scalar)) {
        pl_json_put_null(w, NULL);
    } else if (json_is_number(number)) {
        pl_json_put_tree(w, NULL, json_incref(number));
    } else if (is_plain && pl_flag_read_switch(text.data, "", &on, &(pl_status){0})) {
        pl_json_put_bool(w, NULL, on);
    } else {
        pl_json_put_string(w, NULL, text);
    }
    json_decref(number);
}

/* As in vLLM, a flag that takes a JSON object may have it as nested keys. */
static bool apply_object(reader *r, entry *e, const yaml_node_t *mapping) {
    pl_buffer json = {0};
    pl_json_writer w = {.out = &json};
    pl_json_begin_object(&w, NULL);
    const yaml_node_pair_t *pair = mapping->data.mapping.pairs.start;
    for (; pair < mapping->data.mapping.pairs.top && json.size < STRING_BYTES; pair++) {
        const yaml_node_t *key = yaml_document_get_node(&r->document, pair->key);
        const yaml_node_t *value = yaml_document_get_node(&r->document, pair->value);
        if (key->type != YAML_SCALAR_NODE || value->type != YAML_SCALAR_NODE) {
            pl_fail(r->st, PL_INVALID, "%s takes only one level of keys; write deeper ones as JSON in quotes",
                    e->spelling);
            break;
        }
        pl_json_begin_string(&w, NULL);
        pl_json_extend_string(&w, text_of(key));
        pl_json_end_key(&w);
        put_scalar(&w, value);
    }
    pl_json_end_object(&w);
    if (json.failed) pl_fail_memory(r->st);
    const char *text = r->st->code == PL_OK ? copy_text(r, e, pl_slice_of_buffer(&json)) : NULL;
    pl_buffer_free(&json);
    e->value_count++;
    return text && pl_flag_set(e->target, e->flag, text, e->spelling, r->st);
}

/* YAML joins an indented line to the value above it, unless the line has a colon and a space. If it was meant
 * as an option, that option would be lost, and an error about the value could quote an API key. */
static bool check_for_joined_option(reader *r, const entry *e, const yaml_node_t *scalar) {
    if (scalar->data.scalar.style != YAML_PLAIN_SCALAR_STYLE ||
        scalar->start_mark.line == scalar->end_mark.line || e->flag->is_verbatim)
        return true;
    for (const char *at = strpbrk(text_of(scalar).data, " \n"); at; at = strpbrk(at + 1, " \n")) {
        const char *word = at + 1 + strspn(at + 1, "-");
        size_t length = strcspn(word, ":= \n");
        const pl_flag *flag = pl_flag_find((pl_slice){.data = word, .size = length});
        bool is_assigned = word[length] == ':' || word[length] == '=';
        if (flag && (is_assigned || flag->is_secret || flag->guards_access))
            return pl_fail(r->st, PL_INVALID,
                           "the value of %s runs on into an indented line that names %s; write `%s: VALUE` "
                           "without indentation",
                           e->spelling, flag->name, flag->name);
    }
    return true;
}

/* As in vLLM, `no-NAME: true` turns the switch off, and `no-NAME: false` does nothing. */
static bool apply_negation(reader *r, const entry *e, const char *text) {
    bool negates = false;
    return pl_flag_read_switch(text, e->spelling, &negates, r->st) &&
           (!negates || pl_flag_set(e->target, e->flag, "false", e->spelling, r->st));
}

/* Applies a key's value, or one item of its list. */
static bool apply_value(reader *r, entry *e, const yaml_node_t *node) {
    if (node->type != YAML_SCALAR_NODE) {
        if (e->flag->remedy) return pl_flag_fail_foreign(e->flag, e->spelling, r->st);
        return pl_fail(r->st, PL_INVALID,
                       "%s takes no nested %s; give it a plain value, and start each option on a line of its "
                       "own without indentation",
                       e->spelling, node->type == YAML_MAPPING_NODE ? "keys" : "lists");
    }
    const char *text = copy_value(r, e, node);
    if (!text || !check_for_joined_option(r, e, node)) return false;
    if (e->value_count++ > 0) return pl_flag_add(e->target, e->flag, text, e->spelling, r->st);
    return e->is_negated ? apply_negation(r, e, text)
                         : pl_flag_set(e->target, e->flag, text, e->spelling, r->st);
}

static bool apply_values(reader *r, entry *e, const yaml_node_t *node) {
    if (pl_yaml_is_null(node) || (node->type == YAML_MAPPING_NODE && !has_keys(node))) return true;
    if (node->type == YAML_MAPPING_NODE && e->flag->takes_object) return apply_object(r, e, node);
    if (node->type != YAML_SEQUENCE_NODE) return apply_value(r, e, node);
    for (const yaml_node_item_t *id = node->data.sequence.items.start; id < node->data.sequence.items.top;
         id++) {
        const yaml_node_t *item = yaml_document_get_node(&r->document, *id);
        r->line = item->start_mark.line;
        /* An item that says `null` is left out. A dash with nothing after it is a slip, and is refused. */
        if (pl_yaml_is_null(item) && text_of(item).size > 0) continue;
        if (!apply_value(r, e, item)) return false;
    }
    return true;
}

static bool find_flag(reader *r, const yaml_node_t *key, entry *e) {
    if (key->type != YAML_SCALAR_NODE) return pl_fail(r->st, PL_INVALID, EXPECTED_KEY);
    pl_slice name = text_of(key);
    if (pl_slice_is(name, "<<"))
        return pl_fail(r->st, PL_INVALID,
                       "the merge key << is not supported; write its options in its place");
    snprintf(e->spelling, sizeof e->spelling, "'%.60s'", name.data);
    name = pl_slice_between(name, strspn(name.data, "-"), name.size);
    e->flag = pl_flag_find(name);
    e->is_negated = !e->flag;
    if (e->is_negated) e->flag = pl_flag_find_negated(name);
    if (!e->flag) return pl_flag_fail_unknown(name, e->spelling, r->previous, r->st);
    if (e->flag->offset == offsetof(pl_options, config))
        return pl_fail(r->st, PL_INVALID, "one file cannot name another; join the two");
    e->target = e->flag->commands & r->options->command ? r->options : &r->dropped;
    return true;
}

/* A later key overrides an earlier one for the same flag, even if it has no value. */
static bool apply_entry(reader *r, const yaml_node_t *key, const yaml_node_t *value) {
    entry e = {0};
    r->line = key->start_mark.line;
    if (!find_flag(r, key, &e)) return false;
    PL_ASSERT(e.flag);
    if (!apply_values(r, &e, value)) return false;
    r->previous = e.flag;
    if (e.value_count > 0 || e.is_negated) return true;
    /* A template that had no key to fill in leaves `api-key:` or `api-key: []` behind. */
    r->line = key->start_mark.line;
    if (e.flag->guards_access && e.target == r->options) return pl_flag_fail_empty(e.spelling, r->st);
    pl_flag_reset(e.target, e.flag);
    return true;
}

static bool check_root(reader *r, const yaml_node_t *root) {
    r->line = root->start_mark.line;
    if (root->type == YAML_SEQUENCE_NODE)
        return pl_fail(r->st, PL_INVALID, "a list's item follows no `key:` line; " EXPECTED_KEY);
    if (root->type == YAML_SCALAR_NODE && pl_flag_secret_at(text_of(root).data))
        return pl_flag_fail_unknown(text_of(root), "", NULL, r->st);
    if (root->type == YAML_SCALAR_NODE)
        return pl_fail(r->st, PL_INVALID, EXPECTED_KEY ", with a space after the colon");
    if (has_keys(root) && root->data.mapping.style == YAML_FLOW_MAPPING_STYLE)
        return pl_fail(r->st, PL_INVALID, EXPECTED_KEY ", on a line for each option and without braces");
    return true;
}

static bool apply_document(reader *r) {
    const yaml_node_t *root = yaml_document_get_root_node(&r->document);
    if (!root) return true;
    if (!check_root(r, root)) return false;
    for (const yaml_node_pair_t *pair = root->data.mapping.pairs.start; pair < root->data.mapping.pairs.top;
         pair++)
        if (!apply_entry(r, yaml_document_get_node(&r->document, pair->key),
                         yaml_document_get_node(&r->document, pair->value)))
            return false;
    return true;
}

bool pl_options_apply_file(pl_options *o, const char *path, pl_status *st) {
    PL_ASSERT(!o->config_strings);
    o->config_strings = malloc(STRING_BYTES); /* Only the pages that values fill become resident. */
    if (!o->config_strings) return pl_fail_memory(st);
    pl_status cause = {0};
    reader r = {.options = o, .st = &cause};
    if (!pl_yaml_read(path, &r.document, st)) return false;
    bool ok = apply_document(&r);
    yaml_document_delete(&r.document);
    return ok || pl_fail(st, cause.code, "%s, line %zu: %s", path, r.line + 1, cause.text);
}
