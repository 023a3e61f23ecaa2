/* operations.c: tries the candidates for each operation of a step, in three kinds of pass.
 *   1. The survey runs the baseline, and lists the sites that have offers.
 *   2. A check runs the baseline up to one call, so that the call has the same inputs each time, wherever
 *      they are kept. There it runs one option, and stops.
 *   3. Timing runs every call with a clock around it, and each site takes its next option in the next pass.
 *      So a call finds its inputs in the cache and its weights not, as it does in service.
 * Passes have collectives, so all ranks make the same number and end them at the same stage. */
#include <stdlib.h>

#include "common/base/log.h"
#include "kernels/cuda/choice/trials.h"
#include "kernels/cuda/host/choices.h"
#include "kernels/cuda/host/operations.h"

#define NONE UINT32_MAX
enum { FIRST_COLLECTIVE_STAGE = 1 };

typedef struct {
    pl_cuda_contest contest;
    uint32_t stage, call;
    uint32_t reader; /* the call whose result shows what this one hid, or `call` itself */
    float reader_bound;
    bool writes_cache;
    size_t result_bytes; /* of both */
    uint32_t first_turn; /* where one call has several sites, they are timed one after another */
    bool was_timed;      /* in the pass at hand */
} entry;

typedef struct {
    pl_cuda_referee *referee;
    pl_device *device;
    entry entries[PL_CUDA_CLOCKS];
    uint32_t count;
    uint32_t offered, stages;

    /* The pass at hand */
    pl_cuda_call call;   /* its index is NONE between calls */
    uint32_t last_stage; /* of a check */
    entry *checked;      /* NULL on a rank that only keeps the others company */
    uint32_t option;     /* of the one that is checked, or the turn that is timed */
    bool was_asked;
} trial;

/* A forced dependent launch stays on, and is itself tried on whole steps. */
static pl_cuda_option baseline_for(const trial *t, const pl_cuda_site *site) {
    bool early = site->operation == PL_CUDA_STEP && site->offered &
                                                        t->device->queue.shape.gpu.kernels.forced &
                                                        PL_CUDA_BIT(PL_CUDA_DEPENDENT_LAUNCH);
    return (pl_cuda_option){.candidate = early ? PL_CUDA_DEPENDENT_LAUNCH : PL_CUDA_BASELINE};
}

static bool is_asked(const trial *t, const entry *e, const pl_cuda_site *site) {
    return e->call == t->call.index && pl_cuda_compare_sites(&e->contest.site, site) == 0;
}

/* The survey */

static bool begin_survey(void *context, const pl_cuda_call *call) {
    trial *t = context;
    t->call = *call;
    t->stages = call->stage + 1;
    for (entry *e = t->entries; e < t->entries + t->count; e++) {
        if (e->reader != NONE || (e->writes_cache && !call->reads_cache)) continue;
        e->reader = call->index;
        e->result_bytes += pl_cuda_result_bytes(&call->result);
    }
    return true;
}

/* In the first collective, only one rank has anything to add to each row. */
static bool is_new(const trial *t, const pl_cuda_site *site) {
    if (t->call.index == NONE || t->call.stage == FIRST_COLLECTIVE_STAGE) return false;
    for (const entry *e = t->entries; e < t->entries + t->count; e++)
        if (pl_cuda_compare_sites(&e->contest.site, site) == 0) return false;
    return !pl_cuda_is_decided(t->device, site);
}

static pl_cuda_option list_site(void *context, const pl_cuda_site *site) {
    trial *t = context;
    const pl_cuda_call *call = &t->call;
    t->offered |= site->offered;
    if (t->count == PL_COUNT(t->entries) || !is_new(t, site)) return baseline_for(t, site);
    t->entries[t->count] =
        (entry){.contest = pl_cuda_contest_for(t->device, site),
                .stage = call->stage,
                .call = call->index,
                .reader = call->reader_bound > 0 ? NONE : call->index,
                .reader_bound = call->reader_bound,
                .writes_cache = call->writes_cache,
                .result_bytes = pl_cuda_result_bytes(&call->result) + pl_cuda_result_bytes(&call->residual)};
    t->count += t->entries[t->count].contest.count > 1;
    return baseline_for(t, site);
}

static void end_call(void *context, const pl_cuda_call *call) {
    (void)call;
    ((trial *)context)->call.index = NONE;
}

static void run_pass(trial *t, pl_cuda_watcher watcher) {
    watcher.context = t;
    t->call.index = NONE;
    pl_cuda_run_pass(t->device, t->referee->model, &watcher);
}

static void survey(trial *t) {
    run_pass(t, (pl_cuda_watcher){.before = begin_survey, .ask = list_site, .after = end_call});
}

/* Checks */

static bool begin_checked_call(void *context, const pl_cuda_call *call) {
    trial *t = context;
    const entry *e = t->checked;
    if (call->stage > t->last_stage || (call->stage == t->last_stage && (!e || call->index > e->reader)))
        return false;
    t->call = *call;
    if (e && (call->index == e->call || call->index == e->reader) && call->overwrites)
        pl_cuda_poison(t->referee, &call->result);
    return true;
}

static pl_cuda_option answer_check(void *context, const pl_cuda_site *site) {
    trial *t = context;
    if (!t->checked || !is_asked(t, t->checked, site)) return baseline_for(t, site);
    t->was_asked = true;
    return t->checked->contest.options[t->option];
}

static void observe(trial *t, const pl_cuda_result *result) {
    (t->option == 0 ? pl_cuda_keep : pl_cuda_match)(t->referee, result);
}

static void end_checked_call(void *context, const pl_cuda_call *call) {
    trial *t = context;
    const entry *e = t->checked;
    end_call(t, call);
    if (!e || (call->index != e->call && call->index != e->reader)) return;
    pl_cuda_result result = call->result;
    if (call->index != e->call) result.bound = e->reader_bound;
    observe(t, &result);
    if (!pl_candidates[e->contest.options[t->option].candidate].scatters_residual)
        observe(t, &call->residual);
}

/* Returns false if nothing could be compared. */
static bool run_check(trial *t) {
    pl_device *d = t->device;
    const pl_cuda_contest *contest = t->checked ? &t->checked->contest : NULL;
    pl_cuda_candidate candidate = contest ? contest->options[t->option].candidate : PL_CUDA_BASELINE;
    t->was_asked = false;
    pl_cuda_note(d, PL_CUDA_BIT(candidate) & PL_CUDA_EVERY_CANDIDATE, true);
    pl_cuda_begin_comparison(t->referee);
    run_pass(t, (pl_cuda_watcher){.before = begin_checked_call,
                                  .ask = answer_check,
                                  .after = end_checked_call,
                                  .wants_every_result = true});
    bool compared =
        candidate == PL_CUDA_BASELINE || pl_cuda_end_comparison(t->referee, candidate, &contest->site);
    pl_cuda_note(d, 0, false);
    return compared && t->was_asked;
}

static entry *next_in_stage(trial *t, entry *from) {
    for (entry *e = from; e < t->entries + t->count; e++)
        if (e->stage == t->last_stage && e->contest.count > 1) return e;
    return NULL;
}

static void give_up(entry *e, const char *reason) {
    pl_log(PL_DEBUG, "no candidate is tried for the %s with %u rows, since %s",
           pl_describe_site(&e->contest.site).text, e->contest.site.rows, reason);
    e->contest.count = 1;
}

/* Ranks meet before each pass, so that one which hangs keeps the others waiting with no candidate noted. */
static void check_stage(trial *t, uint32_t stage) {
    bool is_collective = stage % 2;
    t->last_stage = stage;
    t->checked = next_in_stage(t, t->entries);
    t->option = 0;
    while (pl_cuda_most_of_ranks(t->referee, t->checked != NULL)) {
        bool proves_nothing = !run_check(t);
        if (is_collective) proves_nothing = pl_cuda_most_of_ranks(t->referee, proves_nothing);
        if (!t->checked) continue;
        if (proves_nothing) give_up(t->checked, "the baseline left nothing to compare with");
        if (++t->option < t->checked->contest.count) continue;
        t->checked = next_in_stage(t, t->checked + 1);
        t->option = 0;
    }
}

/* Timing */

static bool has_turn(const entry *e, uint32_t turn) {
    return e->contest.count > 1 && turn >= e->first_turn && turn - e->first_turn < e->contest.count;
}

/* A call that is not timed must still run if a later one reads its result. */
static bool begin_timed_call(void *context, const pl_cuda_call *call) {
    trial *t = context;
    t->call = *call;
    bool is_needed = call->stage + 1 < t->stages;
    for (uint32_t i = 0; i < t->count; i++) {
        entry *e = &t->entries[i];
        if (e->call != call->index || !has_turn(e, t->option)) continue;
        pl_cuda_start_clock(t->referee, i);
        is_needed = e->was_timed = true;
    }
    return is_needed;
}

static pl_cuda_option answer_turn(void *context, const pl_cuda_site *site) {
    const trial *t = context;
    for (const entry *e = t->entries; e < t->entries + t->count; e++)
        if (has_turn(e, t->option) && is_asked(t, e, site))
            return e->contest.options[t->option - e->first_turn];
    return baseline_for(t, site);
}

static void end_timed_call(void *context, const pl_cuda_call *call) {
    trial *t = context;
    for (uint32_t i = 0; i < t->count; i++)
        if (t->entries[i].call == call->index && t->entries[i].was_timed) pl_cuda_stop_clock(t->referee, i);
    end_call(t, call);
}

static void time_turn(trial *t, uint32_t turn, uint32_t round) {
    uint32_t suspects = 0;
    for (entry *e = t->entries; e < t->entries + t->count; e++) {
        e->was_timed = false;
        if (has_turn(e, turn)) suspects |= PL_CUDA_BIT(e->contest.options[turn - e->first_turn].candidate);
    }
    t->option = turn;
    pl_cuda_note(t->device, suspects & PL_CUDA_EVERY_CANDIDATE, true);
    pl_cuda_cool_down(t->referee);
    run_pass(t, (pl_cuda_watcher){.before = begin_timed_call, .ask = answer_turn, .after = end_timed_call});
    pl_cuda_op_finish(t->device, &(pl_status){0});
    pl_cuda_note(t->device, 0, false);
    for (uint32_t i = 0; i < t->count; i++) {
        entry *e = &t->entries[i];
        if (e->was_timed)
            e->contest.microseconds[turn - e->first_turn][round] = pl_cuda_read_clock(t->referee, i);
    }
}

static void time_and_decide(trial *t, uint32_t rounds) {
    uint32_t turns = 0;
    for (entry *e = t->entries; e < t->entries + t->count; e++) {
        if (e > t->entries && e[-1].call == e->call) e->first_turn = e[-1].first_turn + e[-1].contest.count;
        if (e->contest.count > 1) turns = PL_MAX(turns, e->first_turn + e->contest.count);
    }
    turns = pl_cuda_most_of_ranks(t->referee, turns);
    for (uint32_t pass = 0; pass < rounds * turns && pl_cuda_healthy(t->device); pass++)
        time_turn(t, pass % turns, pass / turns);
    for (entry *e = t->entries; e < t->entries + t->count; e++)
        if (e->contest.count > 1) pl_cuda_decide(t->referee, &e->contest, rounds);
}

static trial *new_trial(pl_cuda_referee *r) {
    trial *t = calloc(1, sizeof *t);
    if (!t) {
        pl_fail_memory(&r->device->failure);
        return NULL;
    }
    t->referee = r;
    t->device = r->device;
    return t;
}

static uint32_t end_trial(trial *t) {
    uint32_t offered = t->offered;
    free(t);
    return offered;
}

uint32_t pl_cuda_try_operations(pl_cuda_referee *r, uint32_t rounds) {
    trial *t = new_trial(r);
    if (!t) return 0;
    survey(t);
    for (entry *e = t->entries; e < t->entries + t->count; e++)
        if (e->result_bytes > r->kept_bytes) give_up(e, "the plan leaves no room for its result");
    for (uint32_t stage = FIRST_COLLECTIVE_STAGE + 1; stage < t->stages; stage++) check_stage(t, stage);
    if (t->device->queue.shape.gpu.kernels.timed) time_and_decide(t, rounds);
    return end_trial(t);
}

static void survey_for_capture(void *context) {
    survey(context);
}

uint32_t pl_cuda_survey_operations(pl_cuda_referee *r) {
    trial *t = new_trial(r);
    if (!t) return 0;
    if (t->device->queue.shape.gpu.graphs) {
        pl_cuda_capture(t->device, survey_for_capture, t, NULL);
    } else {
        survey(t);
    }
    return end_trial(t);
}
