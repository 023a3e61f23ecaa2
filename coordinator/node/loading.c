/* loading.c: streams the weights, and compares each later load with the first. */
#include "coordinator/node/loading.h"

#include <string.h>

#include "common/base/log.h"

static pl_weight_source weights_of(const pl_node *n) {
    return (pl_weight_source){
        .source = &n->files.source, .index = &n->files.index, .staging = n->planner.staging};
}

/* If the ranks have met weights too large for float16, and the plan may change to bfloat16, this changes it
 * and ends them. */
static bool switch_to_bfloat16(pl_node *n) {
    if (n->files.has_loaded || !pl_leader_last_load(n->leader)->overflowed ||
        !pl_planner_switch_to_bfloat16(&n->planner, &n->plan))
        return false;
    pl_log(PL_INFO, "some weights are too large for float16, so the load starts again in bfloat16");
    pl_node_drop_ranks(n, &(pl_status){0});
    return true;
}

static void log_commit(const pl_node *n) {
    const pl_source *s = &n->files.source;
    if (!*s->commit) return;
    pl_log(PL_INFO, "%s is at commit %s%s%s", n->config.model.name, s->commit,
           *s->older_commit ? ", and was at " : "", s->older_commit);
}

static bool stream_weights(pl_node *n, pl_status *st) {
    const pl_weight_source weights = weights_of(n);
    pl_status outcome = {0};
    if (pl_node_choose_kernels(n, &outcome) && !pl_leader_load(n->leader, &n->plan, &weights, &outcome) &&
        switch_to_bfloat16(n)) {
        outcome = (pl_status){0};
        if (pl_node_open_ranks(n, &n->plan, &outcome) && pl_node_choose_kernels(n, &outcome))
            pl_leader_load(n->leader, &n->plan, &weights, &outcome);
    }
    pl_tensor_index_free(&n->files.index);
    return outcome.code == PL_OK || pl_fail(st, outcome.code, "%s", outcome.text);
}

bool pl_node_load(pl_node *n, pl_status *st) {
    log_commit(n);
    pl_model_files_begin_reading(&n->files);
    stream_weights(n, st);
    if (!pl_model_files_end_reading(&n->files, st) || !pl_model_files_check_unchanged(&n->files, st))
        return false;
    n->weights_digest = pl_leader_last_load(n->leader)->digest;
    pl_model_files_accept(&n->files);
    return true;
}

static bool fail_on_other_weights(const pl_node *n, pl_status *st) {
    return pl_fail(st, PL_IO,
                   "the weights in %.700s have changed since the server started; start it again to serve the "
                   "new ones",
                   n->files.source.folder);
}

static bool read_same_index(pl_node *n, pl_status *st) {
    bool same = false;
    return pl_model_files_read_index_again(&n->files, &same, st) && (same || fail_on_other_weights(n, st));
}

/* The configuration, the tokenizer and the template are still in memory, so their files no longer matter. */
bool pl_node_reload(pl_node *n, pl_status *st) {
    if (!pl_node_open_ranks(n, &n->plan, st)) return false;
    if (!n->files.has_loaded) return read_same_index(n, st) && pl_node_load(n, st);
    if (read_same_index(n, st) && stream_weights(n, st))
        return pl_leader_last_load(n->leader)->digest == n->weights_digest || fail_on_other_weights(n, st);
    return st->code == PL_INVALID && pl_while(st, "reading the weights again, for new ranks");
}

static bool verify_once(pl_node *n, pl_load_report *report, pl_status *st) {
    *report = (pl_load_report){.flaws = report->flaws};
    memset(report->flaws, 0, n->files.index.array_count * sizeof *report->flaws);
    log_commit(n);
    if (!pl_node_open_ranks(n, &n->plan, st)) return false;
    const pl_weight_source weights = weights_of(n);
    pl_model_files_begin_reading(&n->files);
    pl_leader_verify(n->leader, &weights, report, st);
    if (!pl_model_files_end_reading(&n->files, st) || !pl_model_files_check_unchanged(&n->files, st))
        return false;
    if (report->verdict.code == PL_OK) pl_source_accept(&n->files.source);
    return true;
}

bool pl_node_verify(pl_node *n, pl_load_report *report, pl_status *st) {
    return verify_once(n, report, st) && (!switch_to_bfloat16(n) || verify_once(n, report, st));
}
