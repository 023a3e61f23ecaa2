/* dialects.h: what a request means to the server that it was written for. The three servers share many names,
 * but not their defaults: the same `temperature` samples in vLLM, and changes nothing in the other two. */
#pragma once

#include "coordinator/api/form.h"
#include "coordinator/api/open_inference/inputs.h"

typedef enum { PL_VLLM_DIALECT, PL_TENSORRT_DIALECT, PL_MLSERVER_DIALECT } pl_v2_dialect;

pl_v2_dialect pl_v2_dialect_of_name(const char *model); /* It knows the names in those servers' examples. */
/* `options` holds the request's inputs and parameters together. */
pl_v2_dialect pl_v2_dialect_of_request(const pl_v2_inputs *in, const json_t *options);
bool pl_v2_is_pipeline_input(pl_slice name);                  /* MLServer takes prompts in such an input. */
const char *pl_v2_find_pipeline_input(const json_t *options); /* the name of the one that is there, or NULL */

/* Everything that decides which tokens are made. The names of all three servers are read in each dialect. */
pl_request pl_v2_read_options(pl_v2_dialect dialect, pl_engine *engine, pl_form *f);
