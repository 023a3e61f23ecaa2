/* place.h: turns rows into a panel, by transposing squares of words in registers. */
#pragma once

#include "kernels/cpu/panels.h"
#include "kernels/cpu/simd/vec.h"

/* Each round moves the lowest bit of an element's index in the square to the top. */
INLINE void transpose(vec square[LANES]) {
    UNROLLED for (int left = LANES; left > 1; left /= 2) {
        vec next[LANES];
        UNROLLED for (size_t i = 0; i < LANES / 2; i++) {
            next[i] = evens(square[2 * i], square[2 * i + 1]);
            next[i + LANES / 2] = odds(square[2 * i], square[2 * i + 1]);
        }
        UNROLLED for (size_t i = 0; i < LANES; i++) square[i] = next[i];
    }
}

INLINE vec load_word_vector(const char *from, size_t word_bytes) {
    return word_bytes == 4 ? load(from) : (vec) __builtin_convertvector(load_halves(from), vec_u32);
}

INLINE void place_words(char *panel, const void *const rows[LANES], size_t word_bytes, size_t words) {
    const char *from[LANES], *any = NULL;
    vec_mask present = {0};
    size_t step_bytes = 0;
    for (size_t i = 0; i < LANES; i++) any = rows[i] ? rows[i] : any;
    for (size_t i = 0; i < LANES; i++) {
        from[i] = rows[i] ? rows[i] : any;
        present[i] = rows[i] ? -1 : 0;
        step_bytes += rows[i] ? LANES * word_bytes : 0;
    }
    /* The next rows usually follow the last, and memory gives them faster in order than side by side. */
    uintptr_t ahead = (uintptr_t)any + words * word_bytes;
    for (size_t word = 0; any && word < words; word += LANES) {
        vec square[LANES];
        UNROLLED for (size_t i = 0; i < LANES; i++) square[i] =
            load_word_vector(from[i] + word * word_bytes, word_bytes);
        for (size_t line = 0; line < step_bytes; line += 64, ahead += 64) ask_for_line((const void *)ahead);
        transpose(square);
        UNROLLED for (size_t i = 0; i < LANES; i++) {
            char *to = panel + (word + i) * PL_PANEL * word_bytes;
            vec merged = choose(present, square[i], load_word_vector(to, word_bytes));
            if (word_bytes == 4) store(to, merged);
            if (word_bytes == 2) store_halves(to, __builtin_convertvector((vec_u32)merged, vec_u16));
        }
    }
}

static void place_lanes(void *panel, pl_dtype dtype, const void *const rows[PL_PANEL], size_t cols) {
    for (size_t lane = 0; lane < PL_PANEL; lane += LANES) {
        if (dtype == PL_F16) {
            place_words((char *)panel + 2 * lane, rows + lane, 2, cols);
        } else {
            place_words((char *)panel + 4 * lane, rows + lane, 4, dtype == PL_BF16 ? cols / 2 : cols);
        }
    }
}
