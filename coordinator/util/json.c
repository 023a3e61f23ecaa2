#include "coordinator/util/json.h"

#include <stdint.h>

#include "coordinator/util/json_tree.h"

static size_t line_at(const char *text, size_t offset) {
    size_t line = 1;
    for (size_t at = 0; at < offset; at++) line += text[at] == '\n';
    return line;
}

json_t *pl_json_parse_object(const char *text, size_t size, const char *name, pl_status *st) {
    pl_json_tree tree =
        pl_json_build(text, size, (pl_json_limits){.max_depth = PL_JSON_TREE_DEPTH, .max_bytes = SIZE_MAX});
    if (json_is_object(tree.root)) return tree.root;

    if (tree.outcome == PL_JSON_NO_MEMORY)
        pl_fail_memory(st);
    else if (size == 0)
        pl_fail(st, PL_INVALID, "%s is empty; download it again", name);
    else if (tree.outcome == PL_JSON_MALFORMED)
        pl_fail(st, PL_INVALID, "%s, line %zu: not valid JSON (%s); correct it, or download it again", name,
                line_at(text, tree.offset), tree.detail);
    else if (tree.outcome == PL_JSON_TOO_DEEP)
        pl_fail(st, PL_INVALID, "%s nests more than %d deep; check that it is the right file", name,
                PL_JSON_TREE_DEPTH);
    else
        pl_fail(st, PL_INVALID, "%s does not hold a JSON object; check that it is the right file", name);
    json_decref(tree.root);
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
