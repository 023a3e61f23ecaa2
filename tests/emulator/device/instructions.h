/* instructions.h: the instructions that involve more than one thread or more than one moment, as NVIDIA's
 * PTX manual describes them. Only a kernel's thread may call these. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/portable.h"

PL_BEGIN_C

void pl_emu_sync_warp(uint32_t mask);
uint64_t pl_emu_shuffle(uint32_t mask, uint64_t value,
                        uint32_t source_lane); /* all ones from an absent lane */
uint32_t pl_emu_ballot(uint32_t mask, bool vote);

/* mma.m16n8k16 and ldmatrix.x4. The whole warp must come to the same `line`. */
void pl_emu_mma(bool bfloat16, float c[4], const uint32_t a[4], uint32_t b0, uint32_t b1, int line);
void pl_emu_mma_fp8(float c[4], const uint32_t a[4], uint32_t b0, uint32_t b1, int line); /* m16n8k32 */
void pl_emu_load_matrices(uint32_t m[4], const void *shared_row, bool transposed, int line);

uint32_t pl_emu_add_pairs(bool bfloat16, uint32_t a, uint32_t b);
uint32_t pl_emu_fma_pairs(bool bfloat16, uint32_t a, uint32_t b, uint32_t c);

/* cp.async. The destination turns to NaN at once, and the bytes land only at the wait. */
void pl_emu_copy_async(void *shared, const void *global, size_t bytes, bool wanted, bool of_weights);
void pl_emu_copy_commit(void);
void pl_emu_copy_wait(uint32_t pending_groups);
void pl_emu_forget_copies(void); /* those that an earlier thread in this place never waited for */

/* 16 bytes that another process shares. Only each half is whole. */
void pl_emu_post(void *global, const void *value);
void pl_emu_peek(void *value, const void *global);

void pl_emu_load_read_only(void *to, const void *global, size_t bytes);
__attribute__((noreturn)) void pl_emu_trap(void);

PL_END_C
