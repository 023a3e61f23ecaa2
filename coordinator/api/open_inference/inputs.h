/* inputs.h: an Open Inference request, gathered from whichever transport carried it.
 *     pl_v2_inputs in = pl_v2_inputs_open(st);
 *     pl_v2_inputs_begin(&in, name, shape, rank, st);  ... append in.count elements to in.values ...
 *     pl_v2_inputs_end(&in, content_type, st);
 *     pl_inference_start(&inference, frontend, &in, ...);
 *     pl_v2_inputs_free(&in); */
#pragma once

#include "coordinator/api/open_inference/tensor.h"
#include "coordinator/engine/engine.h"

#define PL_MAX_INPUT_ELEMENTS ((size_t)2 * PL_MAX_PROMPTS) /* over all of a request's tensors */
#define PL_MAX_REQUEST_ID_BYTES 256

typedef struct {
    const char *model;    /* the served name that was asked for */
    pl_tenant tenant;     /* who asks */
    json_t *tensors;      /* name: a flat list, or a value that MLServer or /generate gives by itself */
    json_t *parameters;   /* name: a value */
    json_t *outputs;      /* a list of names */
    bool batched;         /* The prompt has a batch dimension. */
    bool many_replies;    /* The transport can carry more than one reply. */
    bool mlserver_stream; /* To MLServer's clients, this route or method means a stream. */

    /* The tensor that is being read. */
    pl_slice name;
    json_t *values;
    size_t count, rows, total_count;
} pl_v2_inputs;

pl_v2_inputs pl_v2_inputs_open(pl_status *st);
void pl_v2_inputs_free(pl_v2_inputs *in);

/* Sets `values` and `count`, the number of elements that the caller is to append. */
bool pl_v2_inputs_begin(pl_v2_inputs *in, pl_slice name, const int64_t *shape, size_t rank, pl_status *st);
/* Call it after a failure too, which then names the tensor. `content_type` is MLServer's, and may be
 * empty. */
bool pl_v2_inputs_end(pl_v2_inputs *in, pl_slice content_type, pl_status *st);

/* Sets a member whose name came from a client. It takes the reference. */
bool pl_v2_inputs_set(json_t *object, pl_slice name, json_t *value, pl_status *st);

/* Removes an option that holds an object, or the JSON text of one, and returns that object's reference. It is
 * NULL after a failure, and if the option is absent, null or empty. */
json_t *pl_v2_take_nested(json_t *options, const char *name, pl_status *st);
