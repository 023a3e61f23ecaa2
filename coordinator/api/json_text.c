#include "coordinator/api/json_text.h"

#include <stdio.h>

#include "common/base/size.h"
#include "common/base/utf8.h"
#include "coordinator/text/folder.h"
#include "coordinator/util/json_number.h"

static void put_valid(pl_buffer *out, pl_text text) {
    static const char special[] = "\"\\\n\r\t", letters[] = "\"\\nrt";
    size_t start = 0;
    for (size_t at = 0; at < text.size; at++) {
        uint8_t byte = (uint8_t)text.data[at];
        if (byte >= 0x20 && byte != '"' && byte != '\\') continue;
        pl_buffer_append(out, text.data + start, at - start);
        const char *known = byte ? strchr(special, byte) : NULL;
        if (known) {
            pl_buffer_append(out, (char[]){'\\', letters[known - special]}, 2);
        } else {
            pl_buffer_printf(out, "\\u%04x", byte);
        }
        start = at + 1;
    }
    pl_buffer_append(out, text.data + start, text.size - start);
}

void pl_put_escaped(pl_buffer *out, pl_text text) {
    while (text.size > 0) {
        size_t valid = pl_utf8_valid_size(text);
        put_valid(out, (pl_text){text.data, valid});
        if (valid == text.size) return;
        pl_buffer_append_text(out, PL_UTF8_REPLACEMENT);
        text = pl_slice_between(text, valid + 1, text.size);
    }
}

void pl_put_string(pl_buffer *out, pl_text text) {
    pl_buffer_append_text(out, "\"");
    pl_put_escaped(out, text);
    pl_buffer_append_text(out, "\"");
}

static void put_real(pl_buffer *out, double real) {
    char digits[32];
    snprintf(digits, sizeof digits, "%.17g", real);
    pl_buffer_printf(out, "%s%s", digits, strpbrk(digits, ".e") ? "" : ".0");
}

/* jansson's own writer knows neither wide numbers nor keys that hold NUL. */
static void put_value(pl_buffer *out, json_t *value) {
    size_t count = 0, size;
    const char *key;
    json_t *member;
    if (pl_json_wide_text(value)) {
        pl_buffer_append_text(out, pl_json_wide_text(value));
        return;
    }
    switch (json_typeof(value)) {
    case JSON_NULL: pl_buffer_append_text(out, "null"); break;
    case JSON_FALSE: pl_buffer_append_text(out, "false"); break;
    case JSON_TRUE: pl_buffer_append_text(out, "true"); break;
    case JSON_INTEGER: pl_buffer_printf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value)); break;
    case JSON_REAL: put_real(out, json_real_value(value)); break;
    case JSON_STRING: pl_put_string(out, pl_slice_of_json(value)); break;
    case JSON_ARRAY:
        pl_buffer_append_text(out, "[");
        for (size_t i = 0; i < json_array_size(value); i++) {
            pl_put_separator(out, &count);
            put_value(out, json_array_get(value, i));
        }
        pl_buffer_append_text(out, "]");
        break;
    case JSON_OBJECT:
        pl_buffer_append_text(out, "{");
        json_object_keylen_foreach(value, key, size, member) {
            pl_put_separator(out, &count);
            pl_put_string(out, (pl_text){key, size});
            pl_buffer_append_text(out, ":");
            put_value(out, member);
        }
        pl_buffer_append_text(out, "}");
        break;
    }
}

void pl_put_tree(pl_buffer *out, json_t *tree) {
    if (tree) {
        put_value(out, tree);
    } else {
        out->failed = true;
    }
    json_decref(tree);
}

void pl_put_separator(pl_buffer *out, size_t *count) {
    if ((*count)++ > 0) pl_buffer_append_text(out, ",");
}

void pl_put_token(pl_buffer *out, pl_engine *e, int32_t token, bool as_id) {
    pl_text bytes = pl_engine_token_bytes(e, token);
    if (as_id || bytes.size == 0) {
        pl_buffer_printf(out, "\"token_id:%d\"", token);
    } else if (pl_utf8_valid_size(bytes) == bytes.size) {
        pl_put_string(out, bytes);
    } else {
        pl_buffer_append_text(out, "\"bytes:");
        for (size_t i = 0; i < bytes.size; i++) pl_buffer_printf(out, "\\\\x%02x", (uint8_t)bytes.data[i]);
        pl_buffer_append_text(out, "\"");
    }
}

static void put_ranked(pl_buffer *out, pl_engine *e, int32_t token, float logprob, uint32_t rank) {
    pl_buffer_printf(out, "\"%d\":{\"logprob\":%.9g,\"rank\":%u,\"decoded_token\":", token, (double)logprob,
                     rank);
    pl_put_token(out, e, token, false);
    pl_buffer_append_text(out, "}");
}

void pl_put_ranked_logprobs(pl_buffer *out, pl_engine *e, const pl_score *score, uint32_t alternatives) {
    if (score->rank == 0) {
        pl_buffer_append_text(out, "null");
        return;
    }
    pl_buffer_append_text(out, "{");
    put_ranked(out, e, score->token, score->logprob, score->rank);
    for (uint32_t i = 0; i < alternatives; i++) {
        if (score->top_tokens[i] == score->token) continue;
        pl_buffer_append_text(out, ",");
        put_ranked(out, e, score->top_tokens[i], score->top_logprobs[i], i + 1);
    }
    pl_buffer_append_text(out, "}");
}
