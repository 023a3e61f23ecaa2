/* guides.h: reads what Triton's back ends call guided decoding.
 *     TensorRT-LLM   the inputs guided_decoding_guide_type and guided_decoding_guide
 *     vLLM           structured_outputs, once guided_decoding, among the sampling parameters
 * The fields of constraint.h are read too, as they are in OpenAI's API. */
#pragma once

#include "coordinator/api/form.h"

/* Puts vLLM's options into the form that constraint.h reads. Call it before the form is opened. */
bool pl_v2_unpack_guides(json_t *options, pl_status *st);
void pl_v2_read_guide(pl_form *f, pl_constraint *out);
