/* fit.h: makes a plan. It chooses whatever the user left open so that the model fits, and never changes what
 * was asked for. It does no I/O, and the caller says what the devices and the host have. */
#pragma once

#include "common/base/size.h"
#include "common/layout/plan.h"

typedef struct {
    pl_device_info info;
    size_t budget_bytes;  /* SIZE_MAX on the CPU, where only the host's memory limits it */
    size_t reserve_bytes; /* apart from the exchange, which depends on the plan */
    uint32_t threads;
    uint32_t host; /* Hosts are numbered in the order of their devices. */
} pl_fit_device;

typedef struct {
    /* These give the model, the device, the types and the ranks. A max_rows, max_spans or max_model_len of 0
     * is left open. */
    pl_settings settings;
    size_t kv_tokens; /* 0: what the load can use and the memory allows */
    bool offload;
    pl_fit_device devices[PL_MAX_RANKS];

    size_t host_available_bytes[PL_MAX_RANKS]; /* SIZE_MAX: planning for another machine */
    /* What the processes hold on a host, apart from what the layout carves. */
    size_t (*process_bytes)(const void *context, const pl_settings *settings, const pl_host_plan *host);
    const void *context;
} pl_fit_request;

/* False only if the request contradicts itself or the model. A plan that does not fit describes the least
 * that the request allows. */
bool pl_fit(const pl_fit_request *request, pl_plan *plan, pl_status *st);

/* Fits again after budgets or reserves have changed, keeping what ranks were opened with: the shards, and
 * the rows and spans of a step. */
void pl_refit(const pl_fit_request *request, pl_plan *plan);

/* The tokens that the pools of sliding windows hold together; 0 if none has pages of its own. */
size_t pl_plan_window_tokens(const pl_plan *plan);

/* How many sequences of `tokens` run at once, and how long each of `sequences` at once can be. */
uint32_t pl_plan_concurrency(const pl_plan *plan, uint32_t tokens);
uint32_t pl_plan_longest_context(const pl_plan *plan, uint32_t sequences);

/* An estimate of how many times slower offload makes a decode step when the KV cache is full; 1 without. */
double pl_plan_slowdown(const pl_plan *plan);

/* The sizes at which a plan's capacity is reported: `least`, four times that and so on, ending with `most`.
 *     for (uint32_t n = 0; (n = pl_next_reported_size(n, least, most));) report(n); */
static inline uint32_t pl_next_reported_size(uint32_t last, uint32_t least, uint32_t most) {
    return last == most ? 0 : (uint32_t)PL_MIN(last ? 4 * (uint64_t)last : least, (uint64_t)most);
}
#define PL_LEAST_REPORTED_TOKENS 512

/* A large GPU's step was chosen for the whole card, of which other programs may turn out to hold much. */
bool pl_step_crowds_out_cache(const pl_plan *plan, const pl_plan *best);
