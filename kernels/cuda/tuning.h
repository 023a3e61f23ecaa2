/* tuning.h: the choices of tiles and splits. Each changes speed and the order of sums, and nothing else.
 * PLIMSOLL_GPU_TUNING=name=value,... overrides them, so that bench/gpu-check can sweep them on a card. */
#pragma once

#include <stdint.h>

#include "common/base/status.h"

#define PL_CUDA_MAX_ALGORITHMS 8

typedef struct {
    uint32_t stream_warps;    /* the most in a block that share a product's depth */
    uint32_t tile_splits;     /* the most blocks that share it */
    uint32_t attention_fill;  /* percent of the card's room for blocks that contexts are split to fill */
    uint32_t algorithms;      /* of cuBLASLt's, timed for each shape */
    uint32_t second_shot_kib; /* that a second shot of the custom all-reduce must save a rank from sending */
} pl_cuda_tuning;

bool pl_cuda_read_tuning(pl_cuda_tuning *tuning, pl_status *st);
