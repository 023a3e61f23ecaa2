#include "common/base/json.h"

#include <stdlib.h>
#include <string.h>

static size_t non_finite_length(const char *text, size_t size) {
    static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
    for (size_t i = 0; i < PL_COUNT(words); i++)
        if (size >= strlen(words[i]) && memcmp(text, words[i], strlen(words[i])) == 0)
            return strlen(words[i]);
    return 0;
}

/* Copies the text with quotes around each bare NaN or Infinity. Returns false, copying nothing, if it has
 * none. */
static bool quote_non_finite(const char *text, size_t size, pl_buffer *out) {
    size_t copied = 0;
    bool in_string = false;
    for (size_t at = 0; at < size; at++) {
        if (text[at] == '"') in_string = !in_string;
        if (in_string && text[at] == '\\') at++;
        size_t length = in_string ? 0 : non_finite_length(text + at, size - at);
        if (length == 0) continue;
        pl_buffer_append(out, text + copied, at - copied);
        pl_buffer_printf(out, "\"%.*s\"", (int)length, text + at);
        copied = at + length;
        at = copied - 1;
    }
    if (copied > 0) pl_buffer_append(out, text + copied, size - copied);
    return copied > 0;
}

/* When jansson gets no memory it may blame the text, or drop a character and go on. So a load watches the
 * allocator, and refuses everything after a first failure. */
static _Thread_local enum { NOT_LOADING, LOADING, STARVED } load_state;

static void *allocate(size_t bytes) {
    void *memory = load_state == STARVED ? NULL : malloc(bytes);
    if (!memory && load_state == LOADING) load_state = STARVED;
    return memory;
}

__attribute__((constructor)) static void watch_allocator(void) {
    json_set_alloc_funcs(allocate, free);
}

json_t *pl_json_load(const char *text, size_t size, size_t flags, json_error_t *error, bool *out_of_memory) {
    load_state = LOADING;
    json_t *root = json_loadb(size ? text : "", size, flags | JSON_ALLOW_NUL | JSON_DECODE_ANY, error);
    *out_of_memory = load_state == STARVED;
    load_state = NOT_LOADING;
    if (!*out_of_memory) return root;
    json_decref(root);
    return NULL;
}

json_t *pl_json_parse_object(const char *text, size_t size, const char *name, pl_status *st) {
    json_error_t error;
    bool out_of_memory = false;
    json_t *root = pl_json_load(text, size, 0, &error, &out_of_memory);
    pl_buffer finite = {0};
    if (!root && !out_of_memory && quote_non_finite(text, size, &finite) && !finite.failed)
        root = pl_json_load(finite.data, finite.size, 0, &error, &out_of_memory);
    out_of_memory |= finite.failed;
    pl_buffer_free(&finite);
    if (json_is_object(root)) return root;

    if (out_of_memory)
        pl_fail_memory(st);
    else if (size == 0)
        pl_fail(st, PL_INVALID, "%s is empty; download it again", name);
    else if (!root)
        pl_fail(st, PL_INVALID, "%s, line %d: not valid JSON (%s); correct it, or download it again", name,
                error.line, error.text);
    else
        pl_fail(st, PL_INVALID, "%s does not hold a JSON object; check that it is the right file", name);
    json_decref(root);
    return NULL;
}

json_t *pl_json_read_object(const char *path, size_t max_bytes, pl_status *st) {
    pl_buffer text = {0};
    json_t *root = NULL;
    if (pl_file_read_text(path, max_bytes, &text, st))
        root = pl_json_parse_object(text.data, text.size, path, st);
    pl_buffer_free(&text);
    return root;
}

void pl_json_append(json_t **list, json_t *item) {
    if (json_array_append_new(*list, item) == 0) return;
    json_decref(*list);
    *list = NULL;
}
