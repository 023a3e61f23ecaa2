/* node_load.c: gives a node's ranks their weights, at first and after each failure, and sees that what they
 * get is what was checked. */
#include "coordinator/loader/identity.h"
#include "coordinator/node/node.h"

void pl_node_begin_reading(pl_node *n) {
    pl_ledger_use(n->has_loaded ? NULL : &n->ledger);
}

/* A file that is being written looks damaged, so a change is the better explanation of that. */
bool pl_node_end_reading(pl_node *n, pl_status *st) {
    pl_ledger_use(NULL);
    pl_status change = {0};
    if (st->code == PL_INVALID && !pl_ledger_check(&n->ledger, &change)) *st = change;
    return st->code == PL_OK;
}

bool pl_node_widen_range(pl_node *n) {
    if (n->has_loaded || !pl_ranks_overflowed(n->ranks) || !pl_switch_to_bfloat16(&n->setup, &n->plan))
        return false;
    pl_log(PL_INFO, "some weights are too large for float16, so the load starts again in bfloat16");
    pl_node_drop_ranks(n, &(pl_status){0});
    return true;
}

static void name_commit(const pl_node *n) {
    const pl_source *s = &n->source;
    if (!*s->commit) return;
    pl_log(PL_INFO, "%s is at commit %s%s%s", n->options->model, s->commit,
           *s->older_commit ? ", and was at " : "", s->older_commit);
}

static bool stream_weights(pl_node *n, pl_status *st) {
    const pl_weights weights = {&n->source, &n->index, n->setup.staging};
    pl_status outcome = {0};
    if (!pl_ranks_load(n->ranks, &n->plan, &weights, &outcome) && pl_node_widen_range(n)) {
        outcome = (pl_status){0};
        if (pl_node_open_ranks(n, &n->plan, &outcome)) pl_ranks_load(n->ranks, &n->plan, &weights, &outcome);
    }
    pl_tensor_index_free(&n->index);
    return outcome.code == PL_OK || pl_fail(st, outcome.code, "%s", outcome.text);
}

bool pl_node_load(pl_node *n, pl_status *st) {
    name_commit(n);
    pl_node_begin_reading(n);
    stream_weights(n, st);
    if (!pl_node_end_reading(n, st) || !pl_ledger_check(&n->ledger, st)) return false;
    n->has_loaded = true;
    n->weights_digest = pl_ranks_weights_digest(n->ranks);
    pl_ledger_free(&n->ledger);
    pl_source_accept(&n->source);
    return true;
}

bool pl_node_verify(pl_node *n, pl_load_report *report, pl_status *st) {
    name_commit(n);
    if (!pl_node_open_ranks(n, &n->plan, st)) return false;
    pl_node_begin_reading(n);
    pl_ranks_verify(n->ranks, &(pl_weights){&n->source, &n->index, n->setup.staging}, report, st);
    if (!pl_node_end_reading(n, st) || !pl_ledger_check(&n->ledger, st)) return false;
    if (report->verdict.code == PL_OK) pl_source_accept(&n->source);
    return true;
}

static bool fail_on_other_weights(const pl_node *n, pl_status *st) {
    return pl_fail(st, PL_IO,
                   "the weights in %.700s have changed since the server started; start it again to serve the "
                   "new ones",
                   n->source.folder);
}

/* The engine reads the configuration meanwhile, so the index corrects a copy. */
static bool read_index_again(pl_node *n, pl_status *st) {
    pl_config config = n->stated_config;
    pl_tensor_index_free(&n->index);
    pl_node_begin_reading(n);
    pl_tensor_index_read(&n->source, &config, &n->index, st);
    return pl_node_end_reading(n, st) &&
           (pl_tensor_index_digest(&n->index) == n->index_digest || fail_on_other_weights(n, st));
}

/* The configuration, the tokenizer and the template are still in memory, so their files no longer matter. */
bool pl_node_reload(pl_node *n, pl_status *st) {
    if (!pl_node_open_ranks(n, &n->plan, st)) return false;
    if (!n->has_loaded) return read_index_again(n, st) && pl_node_load(n, st);
    if (read_index_again(n, st) && stream_weights(n, st))
        return pl_ranks_weights_digest(n->ranks) == n->weights_digest || fail_on_other_weights(n, st);
    return st->code == PL_INVALID && pl_while(st, "reading the weights again, for new ranks");
}
