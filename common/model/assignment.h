/* assignment.h: everything that decides one rank's memory. The coordinator plans from it, and sends it to
 * the rank, which carves its block from it. */
#pragma once

#include "common/base/device.h"
#include "common/model/codings.h"
#include "common/model/shard.h"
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
    uint32_t page_count;    /* KV pages, each with room in every layer that keeps all of its tokens */
    /* Those of the windowed layers. With 0 they keep all too, which takes less where contexts are short. */
    uint32_t window_page_count;
    /* Layers whose KV, and whose matrices, live on the host and visit the GPU at each step. */
    uint32_t offloaded_kv_layers, offloaded_weight_layers;

    /* The most of a checkpoint that a rank holds in its block at once, if it must: a GPU recodes from there,
     * and the collectives deliver there. */
    size_t landing_bytes;
    bool loads_via_group; /* only rank 0 reads the staging ring */
    bool discards;        /* for `verify`: weights are placed over one another, and no step can run */
} pl_settings;

typedef struct {
    pl_settings settings;
    uint32_t rank;
    uint32_t threads; /* CPU only */
    pl_shard shard;
} pl_assignment;
