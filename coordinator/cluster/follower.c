#include "coordinator/cluster/follower.h"

#include "coordinator/loader/identity.h"
#include "coordinator/ranks/group.h"
#include "coordinator/util/small_file.h"

typedef struct {
    const pl_follower_config *config;
    pl_ranks *ranks;
    pl_tensor_index index;
    pl_report report;
    bool owes_report, is_ready, told_of_leaving;
} relay;

static bool has_ended(pl_link *link) {
    return pl_link_state_of(link, &(pl_status){0}) > PL_LINK_OPEN;
}

bool pl_follower_take_seat(const pl_follower_config *config, pl_net *net, pl_link *link,
                           int64_t deadline_ns) {
    pl_offer *offer = config->offer;
    pl_link_message parcel;
    for (bool offered = false; !pl_link_peek(link, &parcel); pl_net_wait(net, deadline_ns)) {
        if (has_ended(link) || pl_now_ns() >= deadline_ns) return false;
        if (offered || pl_link_state_of(link, &(pl_status){0}) != PL_LINK_OPEN) continue;
        pl_link_send(link, PL_OFFER_PARCEL, offer, sizeof *offer);
        offered = true;
    }
    bool seated =
        parcel.kind == PL_SEAT_PARCEL && pl_link_message_read(&parcel, &offer->seat, sizeof offer->seat);
    pl_link_pop(link);
    return seated;
}

static bool fail_on_nonsense(pl_ranks *r) {
    return pl_fail(&r->failure, PL_INTERNAL,
                   "the first host's message makes no sense; install one build on every host");
}

/* Nothing is downloaded: what this host lacks comes over NCCL. */
static bool find_weights(const char *path, pl_source *source) {
    return path && pl_file_exists(path) &&
           pl_source_find(path, PL_NEED_CONFIG, &(pl_source_options){0}, source, &(pl_status){0}) &&
           pl_source_has_weights(source);
}

static bool search(relay *y, const pl_link_message *parcel) {
    pl_ranks *r = y->ranks;
    static pl_search wanted;
    static pl_source source;
    static pl_config config;
    if (!pl_link_message_read(parcel, &wanted, sizeof wanted)) return fail_on_nonsense(r);
    wanted.path[sizeof wanted.path - 1] = '\0';
    y->owes_report = true;
    y->report.has_checkpoint = find_weights(y->config->model, &source) || find_weights(wanted.path, &source);
    if (!y->report.has_checkpoint) return true;
    uint64_t identity = 0;
    pl_tensor_index_free(&y->index);
    return pl_config_read(&source, &config, &r->failure) &&
           pl_tensor_index_read(&source, &config, &y->index, &r->failure) &&
           pl_checkpoint_identify(&source, &y->index, &identity, &r->failure) &&
           (identity == wanted.identity || pl_fail(&r->failure, PL_INVALID,
                                                   "the checkpoint in %.400s differs from the first host's; "
                                                   "copy it again, or use --load-via nccl",
                                                   source.folder));
}

static bool adopt_plan(relay *y, const pl_order *order) {
    pl_ranks *r = y->ranks;
    const pl_host_plan *host = &order->host;
    r->plan.settings = order->command.assignment.settings;
    r->staging = order->staging;
    r->config.startup_seconds = order->startup_seconds;
    r->config.stopped_seconds = order->stopped_seconds;
    if (host->ranks == 0 || host->first_rank > PL_MAX_RANKS || host->ranks > PL_MAX_RANKS - host->first_rank)
        return fail_on_nonsense(r);
    for (uint32_t rank = host->first_rank; rank < host->first_rank + host->ranks; rank++) {
        uint32_t ordinal = order->ranks[rank].ordinal;
        if (ordinal >= y->config->offer->gpu_count) return fail_on_nonsense(r);
        r->plan.ranks[rank] = (pl_rank_plan){
            .shard = order->ranks[rank].shard, .threads = 1, .total_bytes = order->ranks[rank].block_bytes};
        r->config.ordinals[rank] = ordinal;
        r->config.placements[rank] = pl_gpu_placement(&y->config->offer->places[ordinal]);
    }
    return r->end > 0 || pl_group_spawn_all(r, host);
}

static bool load_own_copy(relay *y) {
    pl_ranks *r = y->ranks;
    if (!y->index.arrays) return fail_on_nonsense(r);
    pl_load_report load = {0};
    r->pulse.reading = true;
    bool loaded = pl_group_stream_weights(r, &y->index, &load);
    r->pulse.reading = false;
    y->report.digest = load.digest;
    return loaded;
}

static bool obey(relay *y, const pl_link_message *parcel) {
    pl_ranks *r = y->ranks;
    static pl_order order;
    if (r->steps.memory.base || !pl_link_message_read(parcel, &order, sizeof order))
        return fail_on_nonsense(r);
    if (!adopt_plan(y, &order)) return false;
    y->owes_report = true;
    if (order.command.kind == PL_SERVE) pl_tensor_index_free(&y->index);
    if (order.command.kind == PL_LOAD && !r->plan.settings.loads_via_group) return load_own_copy(y);
    return pl_group_command(r, &order.command);
}

/* False if it must wait: rank 0 may be done with a step a moment before this host's ranks are. */
static bool pass_step_on(pl_ranks *r, const pl_link_message *parcel) {
    if (!r->steps.memory.base) return fail_on_nonsense(r);
    while (pl_ranks_take_finished(r)) continue;
    pl_batch *batch = pl_ranks_free_batch(r);
    if (!batch) return false;
    if (!pl_step_unpack(&r->plan.settings, parcel->data, parcel->bytes, batch)) return fail_on_nonsense(r);
    pl_ranks_submit(r);
    return true;
}

static bool take_parcel(relay *y, const pl_link_message *parcel) {
    switch (parcel->kind) {
    case PL_SEARCH_PARCEL: return search(y, parcel);
    case PL_ORDER_PARCEL: return obey(y, parcel);
    case PL_STEP_PARCEL: return pass_step_on(y->ranks, parcel);
    default: return fail_on_nonsense(y->ranks);
    }
}

static void report(relay *y) {
    pl_ranks *r = y->ranks;
    if (r->steps.memory.base && !y->is_ready) {
        y->is_ready = true;
        y->config->on_ready();
        pl_log(PL_INFO, "ready: ranks %u to %u of %u are here", r->first, r->end - 1, r->plan.settings.ranks);
    }
    for (uint32_t rank = r->first; rank < r->end; rank++) {
        y->report.free_bytes[rank] = r->answers[rank].free_bytes;
        y->report.checks_passed[rank] = r->answers[rank].checks_passed;
    }
    pl_link_send(r->upstream, PL_REPORT_PARCEL, &y->report, sizeof y->report);
    y->owes_report = false;
}

/* The first host keeps the deadlines, and this end only those of its own loader and of stopped workers. */
static void follow(relay *y) {
    pl_ranks *r = y->ranks;
    do {
        for (pl_link_message parcel; pl_link_peek(r->upstream, &parcel) && take_parcel(y, &parcel);)
            pl_link_pop(r->upstream);
        if (r->failure.code != PL_OK) return;
        if (y->owes_report && !pl_group_is_waiting(r)) report(y);
        if (!y->told_of_leaving && y->config->wants_to_leave()) {
            pl_log(PL_INFO, "stopping once the node has drained");
            pl_link_send(r->upstream, PL_LEAVING_PARCEL, NULL, 0);
            y->told_of_leaving = true;
        }
    } while (!has_ended(r->upstream) && pl_group_listen(r, true));
}

void pl_follower_run(const pl_follower_config *config, pl_net *net, pl_link *link) {
    pl_status failure = {0};
    relay y = {config,
               .ranks = pl_group_create(&(pl_ranks_config){.worker_dir = config->worker_dir}, net, &failure)};
    if (y.ranks) {
        y.ranks->upstream = link;
        follow(&y);
        failure = y.ranks->failure;
    }
    if (failure.code != PL_OK && !has_ended(link)) {
        pl_log(PL_WARNING, "%s", failure.text);
        pl_link_send(link, PL_FAILURE_PARCEL, &failure, sizeof failure);
    }
    if (y.ranks && failure.code == PL_OK) pl_link_state_of(link, &y.ranks->failure); /* no grace after one */
    pl_ranks_close(y.ranks);
    pl_tensor_index_free(&y.index);
    while (!has_ended(link)) pl_net_wait(net, PL_FOREVER);
}
