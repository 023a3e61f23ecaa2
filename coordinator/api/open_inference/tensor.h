/* tensor.h: Open Inference's tensors in their raw form: little-endian, with each string after its length in
 * four bytes. Inputs become JSON lists, so that every transport's options are read alike. */
#pragma once

#include <jansson.h>

#include "coordinator/engine/engine.h"
#include "coordinator/util/json_writer.h"

#define PL_MAX_TENSOR_RANK 3

typedef struct {
    const char *name, *datatype;
    const char *content_type; /* MLServer's, or NULL */
    int64_t shape[PL_MAX_TENSOR_RANK];
    size_t rank;
    pl_buffer raw;
    unsigned kind; /* pl_v2_output_kind */
} pl_v2_tensor;

void pl_v2_tensor_append_text(pl_buffer *raw, pl_slice text);
pl_slice pl_v2_tensor_next_text(pl_slice *raw); /* Takes one off `raw`, which must hold all of it. */

bool pl_v2_tensor_check_datatype(pl_slice datatype, pl_status *st);
/* Appends the elements to `values`. More than `most` of them is an error. */
bool pl_v2_tensor_decode(pl_slice datatype, pl_slice raw, size_t most, json_t *values, pl_status *st);
/* These two append one element. Text must be UTF-8, and a number finite. */
bool pl_v2_tensor_add_text(json_t *values, pl_slice text, pl_status *st);
bool pl_v2_tensor_add_real(json_t *values, double value, bool single_precision, pl_status *st);

/* Writes an output's elements as a flat list. With `unwraps_single`, a single one stands by itself. */
void pl_v2_tensor_put(pl_json_writer *w, const char *key, const pl_v2_tensor *t, bool unwraps_single);
size_t pl_v2_tensor_element_count(const pl_v2_tensor *t);
