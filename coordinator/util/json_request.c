#include "coordinator/util/json_request.h"

#include "common/base/size.h"

pl_json_tree pl_json_build_request(const char *text, size_t size, size_t max_bytes, const char *name,
                                   pl_status *st) {
    pl_json_tree tree = pl_json_build(
        text, size,
        (pl_json_limits){.max_depth = PL_JSON_REQUEST_DEPTH, .max_bytes = max_bytes, .unique_keys = true});
    switch (tree.outcome) {
    case PL_JSON_BUILT: break;
    case PL_JSON_MALFORMED:
        if (size == 0) {
            pl_fail(st, PL_INVALID, "%s is empty; send a JSON object", name);
        } else {
            pl_fail(st, PL_INVALID, "%s is not valid JSON in UTF-8: %s, at byte %zu", name, tree.detail,
                    tree.offset + 1);
        }
        break;
    case PL_JSON_REPEATED_KEY:
        pl_fail(st, PL_INVALID, "%s has a duplicate key, \"%s\"; give it once", name, tree.detail);
        break;
    case PL_JSON_TOO_DEEP:
        pl_fail(st, PL_INVALID, "%s nests more than %d deep; flatten it", name, PL_JSON_REQUEST_DEPTH);
        break;
    case PL_JSON_TOO_LARGE:
        pl_fail(st, PL_INVALID,
                "%s has too many values: it would take more than %s to read; send it in parts", name,
                pl_size_text(max_bytes).text);
        break;
    case PL_JSON_NO_MEMORY: pl_fail_memory(st); break;
    }
    return tree;
}

json_t *pl_json_parse_request(const char *text, size_t size, size_t max_bytes, const char *name,
                              pl_status *st) {
    return pl_json_build_request(text, size, max_bytes, name, st).root;
}
