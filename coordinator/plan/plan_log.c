/* plan_log.c: logs a plan's text, and the warnings about it. */
#include "coordinator/plan/plan_log.h"

#include <string.h>

#include "common/base/log.h"
#include "common/choice/candidates.h"
#include "coordinator/plan/caches.h"
#include "coordinator/plan/plan_text.h"

void pl_plan_log_text(const pl_planner *p, const pl_plan *plan) {
    pl_buffer text = {0};
    pl_plan_write_text(p, plan, &text);
    if (pl_log_settings().format == PL_TEXT_LOG) {
        pl_buffer_append_text(&text, "\n");
        pl_log_raw(pl_buffer_text(&text));
    } else if (text.data) {
        char *rest = NULL;
        for (char *line = strtok_r(text.data, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
            pl_log(PL_INFO, "%s", line);
    }
    pl_buffer_free(&text);
}

void pl_plan_warn_of_ranks(const pl_planner *p, const pl_plan *plan) {
    const pl_planner_config *config = p->config;
    const pl_settings *s = &plan->settings;
    uint32_t threads = p->devices.threads, cores = p->hardware->topology.usable_threads;
    if (!config->max_model_len && s->max_model_len < s->model.max_positions)
        pl_log(PL_WARNING,
               "the context is %u tokens, not the model's %u, to fit %s; --max-model-len insists on a length",
               s->max_model_len, s->model.max_positions, config->kv_tokens ? "--kv-tokens" : "in memory");
    if (config->max_num_seqs > pl_most_sequences(s))
        pl_log(PL_WARNING,
               "at most %u of the %u sequences of --max-num-seqs run at once, since each needs %s for its "
               "recurrent state; a lower --kv-tokens or --max-model-len may leave room for more",
               pl_most_sequences(s), config->max_num_seqs,
               pl_size_text(pl_pool_page_bytes(plan, PL_STATE_POOL)).text);
    if (config->dtype == PL_DTYPE_AUTO && p->model->stored_dtype == PL_BF16 && s->dtype == PL_F16)
        pl_log(PL_WARNING, "the weights become float16, since bfloat16 needs compute capability 8.0");
    if (config->kernels.forced & PL_CUDA_BIT(PL_CUDA_CUSTOM_ALL_REDUCE) && plan->host_count > 1)
        pl_log(PL_WARNING, "every all-reduce goes through NCCL, since --custom-all-reduce is for one host");
    if (s->device == PL_CPU && config->offload)
        pl_log(PL_WARNING, "--offload has nothing to move on the CPU");
    if (s->device == PL_CPU && threads > cores)
        pl_log(PL_WARNING, "%u threads will take turns on %u cores, which is slow; lower --tp or --threads",
               threads, cores);
    if (config->threads && threads > config->threads)
        pl_log(PL_WARNING, "each of %u ranks needs a thread, so --threads %u is exceeded", s->ranks,
               config->threads);
    for (uint32_t r = 0; r < s->ranks && s->device == PL_CUDA; r++) {
        size_t asked = p->devices.asked_bytes[r];
        if (asked != SIZE_MAX && plan->ranks[r].budget_bytes < asked)
            pl_log(PL_WARNING, "rank %u's budget is %s, not %s, since its GPU has no more free", r,
                   pl_size_text(plan->ranks[r].budget_bytes).text, pl_size_text(asked).text);
    }
}

void pl_plan_warn_of_client_limits(const pl_planner *p) {
    const pl_client_limits *limits = &p->limits;
    if (limits->scale < PL_FULL_SCALE)
        pl_log(PL_WARNING,
               "to fit in memory, the queue holds %u requests in %s, and a request may have %s; "
               "--max-queued-requests, --max-queued-bytes and --max-request-bytes insist on a size",
               limits->max_queued_requests, pl_size_text(limits->max_queued_bytes).text,
               pl_size_text(limits->max_request_bytes).text);
    if (limits->short_of_descriptors)
        pl_log(PL_WARNING,
               "HTTP takes %u connections and gRPC %u, since the limit on open files is %zu; raise ulimit -n "
               "to %u",
               limits->max_connections[PL_MAIN_PORT], limits->max_connections[PL_GRPC_PORT],
               p->descriptor_limit, limits->wanted_descriptors);
}
