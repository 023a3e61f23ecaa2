#include "common/base/json_request.h"

#include "common/base/json.h"
#include "common/base/size.h"

/* What jansson allocates for each, with malloc's headers. A slot is in an array that doubles, or in a
 * table. */
enum {
    OBJECT_BYTES = 256,
    ARRAY_BYTES = 160,
    STRING_BYTES = 96,
    NUMBER_BYTES = 32,
    SLOT_BYTES = 24,
    KEY_BYTES = 48
};

typedef struct {
    size_t bytes, deepest;
} measure;

/* Returns the position of the closing quote, or `size`. */
static size_t string_end(const char *text, size_t size, size_t at) {
    for (at++; at < size && text[at] != '"'; at++) at += text[at] == '\\';
    return PL_MIN(at, size);
}

static measure measure_text(const char *text, size_t size) {
    measure m = {.bytes = 2 * (size_t)NUMBER_BYTES};
    size_t depth = 0, longest = 0, token_start = 0;
    for (size_t at = 0; at < size; at++) {
        switch (text[at]) {
        case '{':
        case '[':
            m.bytes += text[at] == '{' ? OBJECT_BYTES : ARRAY_BYTES;
            depth++;
            m.deepest = PL_MAX(m.deepest, depth);
            break;
        case '}':
        case ']': depth -= depth > 0; break;
        case ',':
            m.bytes += NUMBER_BYTES + SLOT_BYTES;
            token_start = at;
            break;
        case ':': m.bytes += KEY_BYTES; break;
        case '"':
            token_start = at;
            at = string_end(text, size, at);
            m.bytes += STRING_BYTES + at - token_start;
            break;
        default: break;
        }
        longest = PL_MAX(longest, at - token_start);
    }
    m.bytes += 3 * longest; /* the lexer's buffer, while it doubles */
    return m;
}

size_t pl_json_parsed_bytes(const char *text, size_t size) {
    return measure_text(text, size).bytes;
}

json_t *pl_json_parse_request(const char *text, size_t size, size_t max_bytes, const char *name,
                              pl_status *st) {
    measure m = measure_text(text, size);
    if (m.deepest > PL_JSON_MAX_DEPTH) {
        pl_fail(st, PL_INVALID, "%s nests %zu deep, but the limit is %d; flatten it", name, m.deepest,
                PL_JSON_MAX_DEPTH);
        return NULL;
    }
    if (m.bytes > max_bytes) {
        pl_fail(st, PL_INVALID,
                "%s has too many values: it would take %s to read, and may take %s; send it in parts", name,
                pl_size_text(m.bytes).text, pl_size_text(max_bytes).text);
        return NULL;
    }
    json_error_t error;
    bool out_of_memory = false;
    json_t *root = pl_json_load(text, size, JSON_REJECT_DUPLICATES, &error, &out_of_memory);
    if (root) return root;
    if (out_of_memory) {
        pl_fail_memory(st);
    } else if (size == 0) {
        pl_fail(st, PL_INVALID, "%s is empty; send a JSON object", name);
    } else {
        pl_fail(st, PL_INVALID, "%s is not valid JSON in UTF-8: %s, at byte %d", name, error.text,
                error.position);
    }
    return NULL;
}
