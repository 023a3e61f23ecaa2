/* planner_config.h: what the planner is asked for. It is plain data, which borrows only its strings. A count,
 * size or fraction of 0 is left for the planner to choose. */
#pragma once

#include "coordinator/checkpoint/checkpoint.h"
#include "coordinator/plan/client_limits.h"
#include "coordinator/plan/hardware.h"

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): there are only a few, so fields go by meaning */
typedef struct {
    const char *model_name;
    pl_hardware_config hardware;

    uint32_t ranks, threads;
    uint32_t device_id_count, device_ids[PL_MAX_RANKS];
    uint32_t budget_count; /* A single budget applies to every rank. */
    size_t budget_bytes[PL_MAX_RANKS];
    double gpu_memory_utilization;

    pl_dtype dtype, kv_dtype;
    pl_quantize_mode quantize;
    pl_method_kind quantization;
    uint32_t kv_tokens, max_model_len, max_num_seqs, max_num_batched_tokens;
    bool offload;

    size_t staging_bytes;
    uint32_t readers;
    bool loads_via_nccl;

    bool enforce_eager, fp8_activations;
    pl_kernel_policy kernels;
    bool disable_custom_all_reduce; /* so that it needs no memory either */
    bool assumes_fp8_weights;       /* Their kernels are turned on for any model, so that they get checked. */

    bool serves_clients; /* The plan then counts connections, messages and the log's queue. */
    pl_clients_config clients;
} pl_planner_config;

/* Whether a rank's budget is what the user set, and not simply whatever is free. */
static inline bool pl_budget_was_set(const pl_planner_config *config) {
    return config->budget_count > 0 || config->gpu_memory_utilization > 0;
}
