/* assignment.h: everything that decides one rank's memory. The coordinator plans from it, and sends it to
 * the rank, which carves its block from it. */
#pragma once

#include "common/base/device.h"
#include "common/model/codings.h"
#include "common/model/shard.h"
#include "common/step/batch.h"
#include "common/tensor/dtype.h"

/* What all ranks have in common. */
typedef struct {
    pl_model model;
    pl_device_kind device;
    pl_dtype dtype, kv_dtype;
    pl_codings codings;
    pl_gpu_features gpu;
    uint32_t ranks;
    uint32_t max_rows;      /* tokens in a step */
    uint32_t max_spans;     /* sequences in a step */
    uint32_t max_model_len; /* prompt and output of one sequence */
    /* The pages of each of the model's pools. The sublayers of a pool that has none use the main pool, which
     * takes less memory where contexts are short. */
    uint32_t page_counts[PL_MAX_POOLS];
    /* How many layers keep their KV, and how many their matrices, on the host. Those are copied to the GPU
     * at each step. */
    uint32_t offloaded_kv_layers, offloaded_weight_layers;

    /* Room in the block for one chunk of the checkpoint, or 0. A GPU quantises from there, and rank 0's
     * broadcasts arrive there. */
    size_t landing_bytes;
    bool loads_via_nccl; /* only rank 0 reads the staging ring */
    bool discards;       /* for `verify`: weights are sliced but not kept, and no step can run */
} pl_settings;

static inline pl_batch_size pl_step_limit(const pl_settings *s) {
    return pl_batch_limit(s->max_rows, s->max_spans, s->max_model_len, pl_pools_in_use(s->page_counts));
}

/* Fp8 with block scales is multiplied in fp8 only if a rank's columns start with a block. The CPU's integer
 * products take a table's codes in whole groups only if they start with one. */
static inline void pl_shard_for(const pl_settings *s, const double *shares, pl_shard *shards) {
    uint32_t block = 0;
    for (size_t i = 0; i < PL_COUNT(s->codings.kinds); i++) {
        const pl_coding c = s->codings.kinds[i];
        if (s->gpu.fp8_products && c.form == PL_FLOAT8 && c.group == PL_FP8_BLOCK) block = PL_FP8_BLOCK;
        if (s->device == PL_CPU && s->dtype != PL_F32 && c.table) block = PL_MAX(block, c.group);
    }
    pl_shard_model(&s->model, s->ranks, shares, block, shards);
}

typedef struct {
    pl_settings settings;
    uint32_t rank;
    uint32_t threads; /* CPU only */
    pl_shard shard;
} pl_assignment;
