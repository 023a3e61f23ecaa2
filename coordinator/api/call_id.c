#include "coordinator/api/call_id.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

#include "common/base/random.h"
#include "common/base/wait.h"

uint64_t pl_call_id_seed(void) {
    uint64_t seed = 0;
    return getrandom(&seed, sizeof seed, 0) == sizeof seed ? seed : (uint64_t)pl_now_ns();
}

/* The mixing is one to one, so the calls of an answer never share an id. */
pl_call_id pl_make_call_id(const char *prefix, uint64_t seed, uint32_t choice, uint32_t call) {
    uint64_t bits = pl_random_at(seed, (uint64_t)choice << 32 | call);
    pl_call_id id;
    snprintf(id.text, sizeof id.text, "%.15s%016" PRIx64 "%08" PRIx32, prefix, bits, (uint32_t)seed);
    return id;
}
