/* random.h: randomness as a pure function of a key, the same on every rank and back end.
 * Nothing here is fit for secrets. */
#pragma once

#include <stdint.h>

#include "common/base/portable.h"

/* The SplitMix64 finaliser: a bijection in which every input bit moves every output bit. */
PL_INLINE uint64_t pl_mix64(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
    return x ^ (x >> 31);
}

/* Number `index` of the stream named by `key`. Its result may be the key of another stream. */
PL_INLINE uint64_t pl_random_at(uint64_t key, uint64_t index) {
    return pl_mix64(pl_mix64(key) + (index + 1) * 0x9E3779B97F4A7C15ULL);
}

/* Uniform, and strictly between 0 and 1, so that its logarithm and that of its complement are finite. */
PL_INLINE float pl_random_unit(uint64_t bits) {
    return ((float)(uint32_t)(bits >> 41) + 0.5F) * (1.0F / 8388608.0F);
}

/* A stream read in order, for tests and generated inputs: pl_random r = {.key = seed}. */
typedef struct {
    uint64_t key;
    uint64_t index;
} pl_random;

PL_INLINE uint64_t pl_random_next(pl_random *r) {
    return pl_random_at(r->key, r->index++);
}

PL_INLINE uint32_t pl_random_below(pl_random *r, uint32_t bound) {
    return (uint32_t)(((pl_random_next(r) >> 32) * bound) >> 32);
}
