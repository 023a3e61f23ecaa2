/* tensor.h: Open Inference's tensors in their raw form: little-endian, with each string after its length in
 * four bytes. Inputs become JSON lists, so that every transport's options are read alike. */
#pragma once

#include <jansson.h>

#include "coordinator/engine/engine.h"

#define PL_MAX_TENSOR_RANK 3

typedef struct {
    const char *name, *datatype;
    const char *content_type; /* MLServer's, or NULL */
    int64_t shape[PL_MAX_TENSOR_RANK];
    size_t rank;
    pl_buffer raw;
    unsigned kind; /* pl_output_kind */
} pl_out_tensor;

void pl_tensor_append_text(pl_buffer *raw, pl_text text);
pl_text pl_tensor_next_text(pl_text *raw); /* `raw` must start with a whole string, and loses it */

bool pl_tensor_check_datatype(pl_text datatype, pl_status *st);
/* Appends the elements to `values`. More than `most` of them is an error. */
bool pl_tensor_decode(pl_text datatype, pl_text raw, size_t most, json_t *values, pl_status *st);
/* These two append one element. Text must be UTF-8, and a number finite. */
bool pl_tensor_add_text(json_t *values, pl_text text, pl_status *st);
bool pl_tensor_add_real(json_t *values, double value, bool single_precision, pl_status *st);

/* Writes an output's elements as JSON, with commas between them. */
void pl_tensor_put_elements(pl_buffer *out, const pl_out_tensor *t);
size_t pl_tensor_element_count(const pl_out_tensor *t);
