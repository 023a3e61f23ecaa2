/* probes.h: loops that do nothing but read memory, or nothing but multiply and add. */
#pragma once

#include "kernels/cpu/simd.h"
#include "kernels/cpu/simd/vec.h"

INLINE float read_streams(const char *from, size_t bytes, size_t streams, size_t ahead_bytes) {
    const size_t line_bytes = 64;
    const size_t stream_bytes = bytes / streams;
    vec_u32 seen = {0};
    for (size_t offset = 0; offset < stream_bytes; offset += line_bytes) {
        UNROLLED for (size_t s = 0; s < streams; s++) {
            const char *line = from + s * stream_bytes + offset;
            if (ahead_bytes) ask_for_line(line + ahead_bytes);
            UNROLLED for (size_t i = 0; i < line_bytes; i += sizeof(vec)) seen |= (vec_u32)load(line + i);
        }
    }
    return sum_of_lanes((vec)seen);
}

static float read_memory(const void *from, size_t bytes, uint32_t streams, size_t ahead_bytes) {
    switch (streams) {
    case 1: return read_streams(from, bytes, 1, ahead_bytes);
    case 4: return read_streams(from, bytes, 4, ahead_bytes);
    case 8: return read_streams(from, bytes, 8, ahead_bytes);
    case 16: return read_streams(from, bytes, 16, ahead_bytes);
    default: return read_streams(from, bytes, 32, ahead_bytes);
    }
}

static double burn(uint32_t rounds) {
    enum { CHAINS = REGISTERS - 4 };
    volatile float unknown = 0.5F; /* so that the compiler can neither foresee nor drop the work */
    vec factor = splat(unknown);
    vec chains[CHAINS];
    UNROLLED for (int i = 0; i < CHAINS; i++) chains[i] = splat(unknown);
    for (uint32_t round = 0; round < rounds; round++) {
        UNROLLED for (int i = 0; i < CHAINS; i++) chains[i] = multiply_add(chains[i], factor, factor);
    }
    UNROLLED for (int i = 1; i < CHAINS; i++) chains[0] += chains[i];
    unknown = sum_of_lanes(chains[0]);
    return 2.0 * LANES * CHAINS * rounds;
}
