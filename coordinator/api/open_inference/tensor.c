/* tensor.c: the datatypes of tensors, and their elements to and from JSON. */
#include "coordinator/api/open_inference/tensor.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/utf8.h"
#include "common/tensor/dtype.h"
#include "coordinator/api/frontend.h"

#define OUTPUT_DIGITS 10

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "raw tensors are copied as they are");

typedef enum { TEXT, FLAG, UNSIGNED, SIGNED, FP16, BF16, FP32, FP64 } element_kind;

typedef struct {
    const char *name;
    element_kind kind;
    size_t bytes; /* of an element, or of the length before a string */
} datatype_row;

static const datatype_row datatypes[] = {
    {"BYTES", TEXT, 4},      {"BOOL", FLAG, 1},       {"UINT8", UNSIGNED, 1}, {"UINT16", UNSIGNED, 2},
    {"UINT32", UNSIGNED, 4}, {"UINT64", UNSIGNED, 8}, {"INT8", SIGNED, 1},    {"INT16", SIGNED, 2},
    {"INT32", SIGNED, 4},    {"INT64", SIGNED, 8},    {"FP16", FP16, 2},      {"BF16", BF16, 2},
    {"FP32", FP32, 4},       {"FP64", FP64, 8},
};

static const datatype_row *find_datatype(pl_slice name, pl_status *st) {
    for (size_t i = 0; i < PL_COUNT(datatypes); i++)
        if (pl_slice_is(name, datatypes[i].name)) return &datatypes[i];
    pl_fail(st, PL_INVALID, "\"%.*s\" is not a datatype; use BYTES, BOOL, INT32, FP32 or the like",
            PL_QUOTE(name));
    return NULL;
}

bool pl_v2_tensor_check_datatype(pl_slice datatype, pl_status *st) {
    return find_datatype(datatype, st) != NULL;
}

void pl_v2_tensor_append_text(pl_buffer *raw, pl_slice text) {
    pl_buffer_append(raw, &(uint32_t){(uint32_t)text.size}, sizeof(uint32_t));
    pl_buffer_append_slice(raw, text);
}

static uint64_t bits_at(const char *at, size_t bytes) {
    uint64_t bits = 0;
    memcpy(&bits, at, bytes);
    return bits;
}

pl_slice pl_v2_tensor_next_text(pl_slice *raw) {
    pl_slice text = {raw->data + 4, bits_at(raw->data, 4)};
    *raw = pl_slice_between(*raw, 4 + text.size, raw->size);
    return text;
}

static bool add(json_t *values, json_t *value, pl_status *st) {
    return json_array_append_new(values, value) == 0 || pl_fail_memory(st);
}

bool pl_v2_tensor_add_text(json_t *values, pl_slice text, pl_status *st) {
    size_t valid = pl_utf8_valid_size(text);
    if (valid < text.size)
        return pl_fail(st, PL_INVALID, "a string is not valid UTF-8 at byte %zu; convert it to UTF-8", valid);
    return add(values, json_stringn_nocheck(text.size ? text.data : "", text.size), st);
}

/* A float is read as the short decimal that it stands for, so that 0.001 is within a range that starts
 * there. */
bool pl_v2_tensor_add_real(json_t *values, double value, bool single_precision, pl_status *st) {
    if (!isfinite(value)) return pl_fail(st, PL_INVALID, "a number is %g, but must be finite", value);
    char digits[32];
    snprintf(digits, sizeof digits, "%.7g", value);
    double short_form = strtod(digits, NULL);
    return add(values, json_real(single_precision && (float)short_form == (float)value ? short_form : value),
               st);
}

static bool add_number(json_t *values, const datatype_row *type, const char *at, pl_status *st) {
    union {
        uint64_t bits;
        float single;
        double wide;
    } v = {bits_at(at, type->bytes)};
    uint64_t sign = type->kind == SIGNED ? (uint64_t)1 << (8 * type->bytes - 1) : 0;
    switch (type->kind) {
    case FLAG: return add(values, json_boolean(v.bits), st);
    case FP16: return pl_v2_tensor_add_real(values, pl_f16_to_f32((uint16_t)v.bits), false, st);
    case BF16: return pl_v2_tensor_add_real(values, pl_bf16_to_f32((uint16_t)v.bits), false, st);
    case FP32: return pl_v2_tensor_add_real(values, v.single, true, st);
    case FP64: return pl_v2_tensor_add_real(values, v.wide, false, st);
    default:
        /* This extends the sign of a signed type. A UINT64 keeps its bits, which is what a seed needs. */
        return add(values, json_integer((json_int_t)((v.bits ^ sign) - sign)), st);
    }
}

bool pl_v2_tensor_decode(pl_slice datatype, pl_slice raw, size_t most, json_t *values, pl_status *st) {
    const datatype_row *type = find_datatype(datatype, st);
    bool ok = type != NULL;
    while (ok && raw.size > 0) {
        if (json_array_size(values) == most)
            return pl_fail(st, PL_INVALID, "its data has more elements than its shape's %zu", most);
        if (raw.size < type->bytes || (type->kind == TEXT && bits_at(raw.data, 4) > raw.size - 4))
            return pl_fail(st, PL_INVALID, "its raw data ends within an element%s",
                           type->kind == TEXT ? "; put each string after its length, in 4 bytes" : "");
        ok = type->kind == TEXT ? pl_v2_tensor_add_text(values, pl_v2_tensor_next_text(&raw), st)
                                : add_number(values, type, raw.data, st);
        if (type->kind != TEXT) raw = pl_slice_between(raw, type->bytes, raw.size);
    }
    return ok;
}

size_t pl_v2_tensor_element_count(const pl_v2_tensor *t) {
    size_t count = 1;
    for (size_t i = 0; i < t->rank; i++) count *= (size_t)t->shape[i];
    return count;
}

/* Outputs are strings, FP32, or counts of 4 bytes. */
static void put_next_element(pl_json_writer *w, const char *key, const pl_v2_tensor *t, pl_slice *raw) {
    if (strcmp(t->datatype, "BYTES") == 0) {
        pl_json_put_string(w, key, pl_v2_tensor_next_text(raw));
        return;
    }
    union {
        uint32_t count;
        float single;
    } v = {(uint32_t)bits_at(raw->data, 4)};
    *raw = pl_slice_between(*raw, 4, raw->size);
    if (strcmp(t->datatype, "FP32") == 0) {
        pl_json_put_real(w, key, v.single, OUTPUT_DIGITS);
    } else {
        pl_json_put_integer(w, key, v.count);
    }
}

void pl_v2_tensor_put(pl_json_writer *w, const char *key, const pl_v2_tensor *t, bool unwraps_single) {
    pl_slice raw = pl_slice_of_buffer(&t->raw);
    if (unwraps_single && pl_v2_tensor_element_count(t) == 1) {
        put_next_element(w, key, t, &raw);
        return;
    }
    pl_json_begin_array(w, key);
    while (raw.size > 0) put_next_element(w, NULL, t, &raw);
    pl_json_end_array(w);
}
