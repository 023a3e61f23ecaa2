/* json_writer.c: JSON's punctuation, escapes and numbers. */
#include "coordinator/util/json_writer.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/status.h"
#include "common/base/utf8.h"
#include "coordinator/util/json_number.h"

static void put_char(pl_json_writer *w, char c) {
    pl_buffer_append(w->out, &c, 1);
}

void pl_json_end_key(pl_json_writer *w) {
    pl_buffer_append(w->out, "\": ", w->spaced ? 3 : 2);
    w->needs_comma = false;
}

/* Writes what comes before a value: a comma if another came before it, and its key. */
static void begin_value(pl_json_writer *w, const char *key) {
    if (w->needs_comma && w->depth > 0) pl_buffer_append(w->out, ", ", w->spaced ? 2 : 1);
    if (key) {
        PL_ASSERT(w->depth > 0 && !(w->arrays & 1));
        put_char(w, '"');
        pl_buffer_append_text(w->out, key);
        pl_json_end_key(w);
    }
    w->needs_comma = true;
}

/* Objects and arrays */

static void begin_level(pl_json_writer *w, const char *key, bool is_array) {
    PL_ASSERT(w->depth < PL_JSON_WRITER_DEPTH);
    begin_value(w, key);
    put_char(w, is_array ? '[' : '{');
    w->arrays = w->arrays << 1 | is_array;
    w->depth++;
    w->needs_comma = false;
}

static void end_level(pl_json_writer *w, bool is_array) {
    PL_ASSERT(w->depth > 0 && (w->arrays & 1) == is_array);
    put_char(w, is_array ? ']' : '}');
    w->arrays >>= 1;
    w->depth--;
    w->needs_comma = true;
}

void pl_json_begin_object(pl_json_writer *w, const char *key) {
    begin_level(w, key, false);
}

void pl_json_end_object(pl_json_writer *w) {
    end_level(w, false);
}

void pl_json_begin_array(pl_json_writer *w, const char *key) {
    begin_level(w, key, true);
}

void pl_json_end_array(pl_json_writer *w) {
    end_level(w, true);
}

/* Strings */

static void escape_valid_text(pl_buffer *out, pl_slice text) {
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

void pl_json_begin_string(pl_json_writer *w, const char *key) {
    begin_value(w, key);
    put_char(w, '"');
}

void pl_json_extend_string(pl_json_writer *w, pl_slice text) {
    while (text.size > 0) {
        size_t valid = pl_utf8_valid_size(text);
        escape_valid_text(w->out, pl_slice_between(text, 0, valid));
        if (valid == text.size) return;
        pl_buffer_append_text(w->out, PL_UTF8_REPLACEMENT);
        text = pl_slice_between(text, valid + 1, text.size);
    }
}

void pl_json_end_string(pl_json_writer *w) {
    put_char(w, '"');
}

void pl_json_put_string(pl_json_writer *w, const char *key, pl_slice text) {
    pl_json_begin_string(w, key);
    pl_json_extend_string(w, text);
    pl_json_end_string(w);
}

void pl_json_put_text(pl_json_writer *w, const char *key, const char *text) {
    if (text) {
        pl_json_put_string(w, key, pl_slice_of(text));
    } else {
        pl_json_put_null(w, key);
    }
}

/* Numbers and literals */

static void put_verbatim(pl_json_writer *w, const char *key, const char *json) {
    begin_value(w, key);
    pl_buffer_append_text(w->out, json);
}

void pl_json_put_null(pl_json_writer *w, const char *key) {
    put_verbatim(w, key, "null");
}

void pl_json_put_bool(pl_json_writer *w, const char *key, bool value) {
    put_verbatim(w, key, value ? "true" : "false");
}

/* Lists of token ids are long, and printf would take most of their time. */
void pl_json_put_integer(pl_json_writer *w, const char *key, int64_t value) {
    char text[24], *first = text + sizeof text - 1;
    *first = '\0';
    uint64_t rest = value < 0 ? 0 - (uint64_t)value : (uint64_t)value;
    do *--first = (char)('0' + rest % 10);
    while (rest /= 10);
    if (value < 0) *--first = '-';
    put_verbatim(w, key, first);
}

void pl_json_put_real(pl_json_writer *w, const char *key, double value, int digits) {
    char text[32];
    snprintf(text, sizeof text, "%.*g", digits, value);
    put_verbatim(w, key, isfinite(value) ? text : "null");
}

/* Trees. jansson's own writer knows neither wide numbers nor keys that hold NUL. */

/* A real keeps a point or an exponent, so that it is read back as a real. */
static void put_tree_real(pl_json_writer *w, double value) {
    char text[32];
    /* With the fewest digits that give the same double, a schema's 0.1 is still 0.1. */
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value) break;
    }
    put_verbatim(w, NULL, text);
    if (!strpbrk(text, ".e")) pl_buffer_append_text(w->out, ".0");
}

/* Each value has a writer of its own, so a tree may be as deep as its reader allowed. */
static void write_tree(pl_buffer *out, json_t *value) {
    pl_json_writer w = {.out = out};
    const char *key;
    size_t key_bytes;
    json_t *member;
    if (pl_json_wide_text(value)) {
        put_verbatim(&w, NULL, pl_json_wide_text(value));
        return;
    }
    switch (json_typeof(value)) {
    case JSON_NULL: pl_json_put_null(&w, NULL); break;
    case JSON_FALSE:
    case JSON_TRUE: pl_json_put_bool(&w, NULL, json_is_true(value)); break;
    case JSON_INTEGER: pl_json_put_integer(&w, NULL, json_integer_value(value)); break;
    case JSON_REAL: put_tree_real(&w, json_real_value(value)); break;
    case JSON_STRING:
        pl_json_put_string(&w, NULL, (pl_slice){json_string_value(value), json_string_length(value)});
        break;
    case JSON_ARRAY:
        pl_json_begin_array(&w, NULL);
        for (size_t i = 0; i < json_array_size(value); i++) {
            begin_value(&w, NULL);
            write_tree(out, json_array_get(value, i));
        }
        pl_json_end_array(&w);
        break;
    case JSON_OBJECT:
        pl_json_begin_object(&w, NULL);
        json_object_keylen_foreach(value, key, key_bytes, member) {
            pl_json_begin_string(&w, NULL);
            pl_json_extend_string(&w, (pl_slice){key, key_bytes});
            pl_json_end_key(&w);
            begin_value(&w, NULL);
            write_tree(out, member);
        }
        pl_json_end_object(&w);
        break;
    }
}

void pl_json_put_tree(pl_json_writer *w, const char *key, json_t *tree) {
    begin_value(w, key);
    if (tree) {
        write_tree(w->out, tree);
    } else {
        w->out->failed = true;
    }
    json_decref(tree);
}
