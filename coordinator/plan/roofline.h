/* roofline.h: counts the least work that a planned model needs, for comparing its speed with the machine's
 * ceilings. Decode must read every matrix and each stream's KV once a step, and read and write its recurrent
 * state, so memory bandwidth limits it. Prefill must do two operations for each weight and token, and those
 * of attention and recurrences, so its limit is the rate of arithmetic. */
#pragma once

#include "common/layout/plan.h"

/* The bytes that one step moves over all ranks, to decode `streams` sequences of `context` tokens each. */
double pl_decode_step_bytes(const pl_settings *s, uint32_t streams, double context);

/* The floating-point operations for each token of a prompt of `tokens`, on average. */
double pl_prefill_token_flops(const pl_settings *s, uint32_t tokens);
