/* planning.c: plans again as more becomes known: from the configuration, from the tensors' headers, and
 * from the memory that warm ranks leave free. */
#include "coordinator/node/planning.h"

#include <string.h>

#include "common/base/log.h"
#include "coordinator/machine/slurm.h"
#include "coordinator/node/signals.h"
#include "coordinator/plan/plan_log.h"
#include "coordinator/plan/plan_text.h"

static bool survey(pl_node *n, pl_status *st) {
    return pl_hardware_survey(&n->config.planner.hardware, &n->hardware, st);
}

static bool init_planner(pl_node *n, pl_status *st) {
    return pl_planner_init(&n->planner, &n->config.planner, &n->files.config, &n->hardware, st);
}

static bool make_plan(pl_node *n, pl_plan *plan, pl_status *st) {
    return init_planner(n, st) && pl_planner_fit(&n->planner, plan, st);
}

static bool listen_for_hosts(pl_node *n, pl_status *st) {
    const pl_membership *m = &n->config.membership;
    if (m->hosts == 1 || n->hardware.hypothetical || n->hosts) return true;
    pl_host_name expected[PL_MAX_RANKS] = {0};
    for (uint32_t h = 0; m->slurm_host_list && h < m->hosts; h++)
        pl_slurm_host_name(m->slurm_host_list, h, expected[h].text, sizeof expected[h].text);
    const pl_hosts_config config = {.net = n->config.link,
                                    .address = *m->address ? m->address : NULL,
                                    .port = m->port,
                                    .count = m->hosts,
                                    .join_seconds = n->config.join_seconds,
                                    .expected = expected,
                                    .on_leave = pl_signals_request_stop,
                                    .cancelled = &n->cancelled};
    n->hosts = pl_hosts_open(&config, st);
    return n->hosts != NULL;
}

static bool add_other_hosts(pl_node *n, pl_status *st) {
    if (!n->hosts) return true;
    if (!pl_hosts_gather(n->hosts, st)) return false;
    for (uint32_t h = 1; h < n->hosts->config.count; h++)
        if (!pl_hardware_add_host(&n->hardware, &n->hosts->members[h].offer, st)) return false;
    return true;
}

static bool fetch_model(pl_node *n, pl_status *st) {
    if (pl_model_files_are_complete(&n->files)) return true;
    if (!pl_model_files_fetch(&n->files, st)) return false;
    n->hardware.memory = pl_memory_limit_read(""); /* a download may have taken hours */
    return true;
}

static bool has_live_gpus(const pl_node *n) {
    return n->hardware.device == PL_CUDA && !n->hardware.hypothetical;
}

/* Whether n->plan fits, or might once the GPUs' reserve is measured instead of estimated. To tell, it plans
 * with no reserve at all. `optimistic` is the plan that does fit. */
static bool could_fit(pl_node *n, pl_plan *optimistic, pl_status *st) {
    *optimistic = n->plan;
    if (optimistic->fits || !has_live_gpus(n) || pl_budget_was_set(&n->config.planner))
        return optimistic->fits;
    pl_fit_request request = n->planner.request;
    for (uint32_t r = 0; r < request.settings.ranks; r++) request.devices[r].reserve_bytes = 0;
    return pl_fit(&request, optimistic, st) && optimistic->fits;
}

/* Opens ranks for `best`, and plans again with the memory that they leave free. Then n->plan is the best plan
 * that those ranks can take, and `best` is the best of all. */
static bool open_and_measure(pl_node *n, pl_plan *best, pl_status *st) {
    size_t free_bytes[PL_MAX_RANKS];
    if (!pl_node_open_ranks(n, best, st) || !pl_leader_free_bytes(n->leader, free_bytes, st)) return false;
    memset(n->hardware.measured, 0, sizeof n->hardware.measured);
    for (uint32_t r = 0; r < best->settings.ranks; r++) {
        uint32_t gpu = n->planner.devices.ordinals[r];
        n->hardware.measured[gpu] = true;
        /* Every plan counts its own exchange, so that of the open ranks is not counted again. */
        n->hardware.free_bytes[gpu] = pl_add(free_bytes[r], best->ranks[r].exchange_bytes);
    }
    n->plan = *best;
    if (!make_plan(n, best, st)) return false;
    if (pl_leader_suits(n->leader, best)) {
        n->plan = *best;
    } else {
        pl_refit(&n->planner.request, &n->plan);
    }
    return true;
}

static bool is_better(const pl_plan *a, const pl_plan *b) {
    if (!a->fits || !b->fits) return a->fits;
    return a->settings.max_model_len > b->settings.max_model_len ||
           a->settings.offloaded_kv_layers < b->settings.offloaded_kv_layers ||
           pl_step_crowds_out_cache(b, a);
}

/* Ranks are warmed for one set of shards and one size of step. If the free memory calls for others, the ranks
 * start once more. */
static bool plan_on_live_gpus(pl_node *n, pl_plan *best, pl_status *st) {
    if (!open_and_measure(n, best, st)) return false;
    if (is_better(best, &n->plan)) {
        pl_log(PL_INFO, "starting the ranks again, to suit the memory that is free");
        if (!open_and_measure(n, best, st)) return false;
    }
    if (!n->plan.fits && !best->fits) n->plan = *best;
    return true;
}

static bool read_and_plan(pl_node *n, pl_need need, pl_status *st) {
    if (!pl_model_files_read_present(&n->files, need, st) || !add_other_hosts(n, st) ||
        !make_plan(n, &n->plan, st))
        return false;
    /* A model that cannot fit is refused before it is downloaded. */
    pl_plan optimistic;
    if (need != PL_NEED_CONFIG && could_fit(n, &optimistic, st) &&
        !(fetch_model(n, st) && make_plan(n, &n->plan, st)))
        return false;
    if (has_live_gpus(n) && could_fit(n, &optimistic, st) && !plan_on_live_gpus(n, &optimistic, st))
        return false;
    if (!n->plan.fits) pl_suggest(&n->planner, &n->config.flag_parser, &n->plan);
    return st->code == PL_OK && (!n->plan.fits || pl_model_files_read_text(&n->files, st));
}

bool pl_node_plan(pl_node *n, pl_need need, pl_status *st) {
    pl_model_files_forget(&n->files);
    if (!survey(n, st) || !listen_for_hosts(n, st)) return false;
    pl_model_files_begin_reading(&n->files);
    read_and_plan(n, need, st);
    if (!pl_model_files_end_reading(&n->files, st)) return false;
    if (need == PL_NEED_CONFIG) pl_source_accept(&n->files.source);
    return true;
}

bool pl_node_adopt_plan(pl_node *n, pl_status *st) {
    if (!n->plan.fits) {
        pl_plan_log_text(&n->planner, &n->plan);
        return pl_plan_fail_no_fit(&n->planner, &n->plan, st);
    }
    if (!n->leader && !pl_node_open_ranks(n, &n->plan, st)) return false;
    /* Only a rank knows its device in full, such as a CPU's instruction set. */
    for (uint32_t r = 0; r < n->plan.settings.ranks; r++)
        n->plan.ranks[r].device = pl_leader_plan(n->leader)->ranks[r].device;
    if (n->config.logs_plan && pl_log_settings().lowest <= PL_INFO) pl_plan_log_text(&n->planner, &n->plan);
    pl_plan_warn_of_ranks(&n->planner, &n->plan);
    return true;
}

bool pl_node_plan_to_discard(pl_node *n, pl_status *st) {
    if (!survey(n, st)) return false;
    pl_model_files_begin_reading(&n->files);
    if (pl_model_files_read_config(&n->files, st) && fetch_model(n, st))
        pl_model_files_read_text(&n->files, st);
    if (!pl_model_files_end_reading(&n->files, st) || !init_planner(n, st)) return false;
    pl_planner_plan_to_discard(&n->planner, &n->plan);
    return true;
}

bool pl_node_plan_without_files(pl_node *n, const pl_config *model, pl_status *st) {
    n->files.config = *model;
    return survey(n, st) && make_plan(n, &n->plan, st);
}
