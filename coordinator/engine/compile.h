/* compile.h: gives a tokenized call the rules of its replies, from the cache or by compiling them. It runs on
 * a compiler's thread, without the engine's lock, and the call is pinned. Every call goes to the light
 * compiler first, which has little memory and so is never busy for long. What is too much for it goes on to
 * the heavy one. */
#pragma once

#include "coordinator/engine/state.h"

typedef enum { PL_COMPILED, PL_TOO_HEAVY, PL_NOT_COMPILED } pl_compile_outcome;

/* `st` is set with PL_NOT_COMPILED. Only the light compiler gives PL_TOO_HEAVY. */
pl_compile_outcome pl_compile_call(pl_call *call, bool is_light, pl_status *st);

/* Beside a small queue, the heavy compiler takes turns with long prompts, and uses the same memory. */
static inline bool pl_heavy_compiler_takes_turns(size_t max_queued_bytes) {
    return max_queued_bytes < 32 * PL_MIB;
}

/* For the plan: the most memory that the compilers take, beyond what tokenizing does. */
size_t pl_compile_host_bytes(size_t max_queued_bytes, const pl_settings *settings);
