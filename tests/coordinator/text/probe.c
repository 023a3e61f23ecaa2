/* probe.c: lets the Python tests call the text library. Each line of input is a JSON request, and each line
 * of output its reply: {"result": ...}, or {"error": text, "exhausted": bool}. jansson refuses text that is
 * not UTF-8, so a reply with such text is {}. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "coordinator/text/custom_code.h"
#include "coordinator/text/decoder.h"
#include "coordinator/text/folder.h"
#include "coordinator/text/infill.h"
#include "coordinator/text/jinja/jinja.h"

#ifdef PL_CHECKED
#define SANITIZED true
#else
#define SANITIZED false
#endif

typedef struct {
    pl_tokenizer *tokenizer;
    pl_chat_template *chat_template;
    const json_t *request;
    bool bound; /* the template to the tokenizer */
    pl_buffer out;
    pl_taint_buffer rendered;
    pl_status st;
} probe;

static const json_t *field(const probe *p, const char *key) {
    return json_object_get(p->request, key);
}

static size_t limit(const probe *p, size_t otherwise) {
    return field(p, "limit") ? (size_t)json_integer_value(field(p, "limit")) : otherwise;
}

static json_t *output(const probe *p) {
    return json_stringn(pl_buffer_text(&p->out), p->out.size);
}

static json_t *rendered_text(const probe *p) {
    return json_stringn(pl_buffer_text(&p->rendered.text), p->rendered.text.size);
}

static json_t *output_ids(const probe *p) {
    json_t *ids = json_array();
    for (size_t i = 0; i < p->out.size / sizeof(int32_t); i++)
        json_array_append_new(ids, json_integer(((const int32_t *)p->out.data)[i]));
    return ids;
}

static size_t status_bytes(const char *label) {
    pl_buffer status = {0};
    PL_ASSERT(pl_file_read_text("/proc/self/status", PL_MIB, &status, &(pl_status){0}));
    const char *line = strstr(pl_buffer_text(&status), label);
    size_t bytes = line ? strtoul(line + strlen(label), NULL, 10) * PL_KIB : 0;
    pl_buffer_free(&status);
    return bytes;
}

/* Lowers the peak of resident memory to what is in use now, and returns that. */
static size_t reset_peak(void) {
    malloc_trim(0);
    FILE *control = fopen("/proc/self/clear_refs", "we");
    if (!control) return 0;
    fputs("5", control);
    return fclose(control) == 0 ? status_bytes("VmHWM:") : 0;
}

static pl_custom_code custom_code(const probe *p) {
    return pl_custom_code_of(json_string_value(field(p, "custom_code")),
                             json_string_value(field(p, "folder")));
}

static json_t *load_tokenizer(probe *p) {
    p->bound = false;
    pl_tokenizer_free(p->tokenizer);
    p->tokenizer = pl_custom_code_tokenizer(custom_code(p), json_string_value(field(p, "folder")), &p->st);
    if (!p->tokenizer) return NULL;
    return json_pack("{s:i, s:i}", "id_count", (int)pl_tokenizer_id_count(p->tokenizer), "end_token",
                     pl_tokenizer_end_token(p->tokenizer));
}

static json_t *encode(probe *p) {
    pl_slice text = pl_slice_of_json(field(p, "text"));
    if (!pl_tokenizer_encode(p->tokenizer, text.data, text.size, json_is_true(field(p, "special")),
                             limit(p, SIZE_MAX), &p->out, &p->st))
        return NULL;
    return output_ids(p);
}

/* What each token releases, and then what the end does. */
static json_t *decode(probe *p) {
    pl_decoder_options options = {.skip_special_tokens = json_is_true(field(p, "skip_special")),
                                  .continues = json_is_true(field(p, "continues"))};
    pl_decoder decoder = pl_decoder_start(p->tokenizer, options);
    const json_t *ids = field(p, "ids");
    json_t *deltas = json_array();
    for (size_t i = 0; i <= json_array_size(ids); i++) {
        pl_buffer_truncate(&p->out, 0);
        if (i < json_array_size(ids))
            pl_decoder_push(&decoder, (int32_t)json_integer_value(json_array_get(ids, i)), true, &p->out);
        else
            pl_decoder_finish(&decoder, &p->out);
        PL_ASSERT(json_array_append_new(deltas, output(p)) == 0);
    }
    return deltas;
}

static json_t *load_template(probe *p) {
    p->bound = false;
    pl_chat_template_free(p->chat_template);
    p->chat_template = pl_custom_code_template(custom_code(p), json_string_value(field(p, "folder")),
                                               json_string_value(field(p, "file")), &p->st);
    if (p->chat_template) pl_chat_template_set_variables(p->chat_template, (json_t *)field(p, "variables"));
    return json_null();
}

static json_t *thinking_limit(probe *p) {
    pl_chat conversation = pl_chat_from_json(p->request);
    return json_integer(pl_chat_template_thinking_limit(p->chat_template, &conversation));
}

static json_t *infill(probe *p) {
    pl_infill found = {0};
    json_t *result = NULL, *ends = json_array();
    if (pl_infill_find(&found, p->tokenizer, &p->st) && pl_infill_check(&found, &p->st) &&
        pl_infill_encode(&found, pl_slice_of_json(field(p, "prefix")), pl_slice_of_json(field(p, "suffix")),
                         json_is_true(field(p, "special")), &p->out, &p->st)) {
        for (size_t i = 0; i < found.end_token_count; i++)
            json_array_append_new(ends, json_integer(found.end_tokens[i]));
        result = json_pack("{ss so sO}", "name", found.name, "ids", output_ids(p), "ends", ends);
    }
    json_decref(ends);
    pl_infill_free(&found);
    return result;
}

static json_t *chat(probe *p) {
    pl_chat conversation = pl_chat_from_json(p->request);
    bool ok =
        pl_chat_template_render(p->chat_template, &conversation, limit(p, PL_MIB), &p->rendered, &p->st);
    return ok ? rendered_text(p) : NULL;
}

static json_t *encode_chat(probe *p) {
    p->bound = p->bound || pl_chat_template_bind(p->chat_template, p->tokenizer, &p->st);
    json_decref(chat(p));
    bool ok = p->st.code == PL_OK &&
              pl_chat_template_encode(p->chat_template, p->tokenizer, &p->rendered, false, &p->out, &p->st);
    pl_buffer_truncate(&p->rendered.text, 0);
    return ok ? output_ids(p) : NULL;
}

static json_t *render(probe *p) {
    pl_jinja *t = pl_jinja_compile(pl_slice_of_json(field(p, "source")), &p->st);
    bool ok = t && pl_jinja_render(t, field(p, "variables"), limit(p, PL_MIB), &p->rendered, &p->st);
    pl_jinja_free(t);
    return ok ? rendered_text(p) : NULL;
}

/* Encodes the text, or else loads the folder. Gives the bytes taken and the bytes planned, or null if this
 * build or system cannot tell. With "kept", both are what is still held once the folder has loaded. */
static json_t *measure(probe *p) {
    pl_slice text = pl_slice_of_json(field(p, "text"));
    size_t before = reset_peak();
    if (text.size)
        pl_tokenizer_encode(p->tokenizer, text.data, text.size, true, SIZE_MAX, &p->out, &p->st);
    else
        json_decref(load_tokenizer(p));
    if (p->st.code != PL_OK || before == 0 || SANITIZED) return json_null();
    if (json_is_true(field(p, "kept"))) {
        size_t ids = pl_tokenizer_id_count(p->tokenizer);
        return json_pack("[I, I]", (json_int_t)pl_sub(status_bytes("VmRSS:"), before),
                         (json_int_t)(pl_tokenizer_host_bytes(ids) - pl_tokenizer_freed_bytes(ids)));
    }
    size_t planned = text.size ? pl_tokenizer_encode_bytes(text.size, SIZE_MAX)
                               : pl_tokenizer_host_bytes(pl_tokenizer_id_count(p->tokenizer));
    return json_pack("[I, I]", (json_int_t)pl_sub(status_bytes("VmHWM:"), before), (json_int_t)planned);
}

static json_t *answer(probe *p) {
    static const struct {
        const char *name;
        json_t *(*run)(probe *);
    } operations[] = {{"load_tokenizer", load_tokenizer},
                      {"encode", encode},
                      {"decode", decode},
                      {"load_template", load_template},
                      {"chat", chat},
                      {"thinking_limit", thinking_limit},
                      {"infill", infill},
                      {"encode_chat", encode_chat},
                      {"render", render},
                      {"measure", measure}};
    json_t *result = NULL;
    for (size_t i = 0; i < PL_COUNT(operations); i++)
        if (pl_slice_is(pl_slice_of_json(field(p, "operation")), operations[i].name))
            result = operations[i].run(p);
    if (p->st.code == PL_OK) return json_pack("{s:o}", "result", result);
    PL_ASSERT(p->out.size + p->rendered.text.size == 0); /* a failure leaves its output as it was */
    return json_pack("{s:s, s:b}", "error", p->st.text, "exhausted", p->st.code == PL_EXHAUSTED);
}

int main(void) {
    probe p = {0};
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; (size = getline(&line, &capacity, stdin)) > 0;) {
        p.st = (pl_status){0};
        json_t *request = pl_json_parse_object(line, (size_t)size, "the request", &p.st);
        p.request = request;
        json_t *reply = answer(&p);
        char *text = json_dumps(reply, JSON_COMPACT);
        puts(text ? text : "{}");
        fflush(stdout);
        free(text);
        json_decref(reply);
        json_decref(request);
        pl_buffer_free(&p.out);
        pl_taint_buffer_free(&p.rendered);
    }
    free(line);
    pl_tokenizer_free(p.tokenizer);
    pl_chat_template_free(p.chat_template);
    return 0;
}
