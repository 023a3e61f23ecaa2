/* follower.c: carries out the leader's messages. remote_ranks.c is the other end. The leader keeps the
 * deadlines of commands and steps. A follower keeps only those of its own loader and of stopped workers. */
#include "coordinator/cluster/follower.h"

#include "common/base/wait.h"
#include "common/step/slot.h"
#include "coordinator/cluster/messages.h"
#include "coordinator/cluster/nccl_interfaces.h"
#include "coordinator/loader/identity.h"
#include "coordinator/loader/loader.h"
#include "coordinator/ranks/ranks.h"
#include "coordinator/util/small_file.h"

typedef struct {
    const pl_follower_config *config;
    pl_net *net;
    pl_link *link;
    pl_status failure; /* the first cause; the static functions below fail into it */

    pl_plan plan;          /* only the settings and this host's ranks are filled in */
    pl_ranks *ranks;       /* NULL until the first command */
    pl_tensor_index index; /* of this host's copy of the checkpoint, if it has one */

    pl_host_reply reply;
    pl_heartbeat heartbeat;
    bool owes_reply, is_ready, is_leaving;
} follower;

static bool has_ended(pl_link *link) {
    return pl_link_state_is_final(pl_link_state_of(link, &(pl_status){0}));
}

static bool is_open(pl_link *link) {
    return pl_link_state_of(link, &(pl_status){0}) == PL_LINK_OPEN;
}

bool pl_follower_join(const pl_follower_config *config, pl_net *net, pl_link *link, int64_t deadline_ns) {
    pl_offer *offer = config->offer;
    pl_link_message message;
    for (bool offered = false; !pl_link_peek(link, &message); pl_net_wait(net, deadline_ns)) {
        if (has_ended(link) || pl_now_ns() >= deadline_ns) return false;
        if (offered || !is_open(link)) continue;
        pl_link_send(link, PL_OFFER_MESSAGE, offer, sizeof *offer);
        offered = true;
    }
    bool admitted = message.kind == PL_ADMISSION_MESSAGE &&
                    pl_link_message_read(&message, &offer->node_rank, sizeof offer->node_rank);
    pl_link_pop(link);
    return admitted;
}

static bool fail_on_bad_message(follower *f) {
    return pl_fail(&f->failure, PL_INTERNAL,
                   "the first host's message makes no sense; install one build on every host");
}

/* The supervisor's watcher */

/* Messages are left for follow(). That does not run during a load, so this must notice the link's end. */
static bool watch_link(void *context, pl_status *cause) {
    follower *f = context;
    pl_net_wait(f->net, 0);
    if (f->heartbeat.is_loading && !is_open(f->link))
        pl_blame(cause, PL_CANCELLED, "", "the load is no longer wanted");
    return false;
}

static void send_heartbeat(void *context, pl_stopped_worker stopped) {
    follower *f = context;
    bool has_changed = stopped.pid != f->heartbeat.stopped.pid;
    f->heartbeat.stopped = stopped;
    if (f->heartbeat.is_loading || has_changed)
        pl_link_send(f->link, PL_HEARTBEAT_MESSAGE, &f->heartbeat, sizeof f->heartbeat);
}

/* The checkpoint */

/* Nothing is downloaded, because weights that this host lacks come over NCCL. */
static bool find_weights(const char *path, pl_source *source) {
    return path && pl_file_exists(path) &&
           pl_source_find(path, PL_NEED_CONFIG, &(pl_source_options){0}, source, &(pl_status){0}) &&
           pl_source_has_weights(source);
}

static bool handle_query(follower *f, const pl_link_message *message) {
    static pl_source source; /* these two are too large for the stack */
    static pl_config config;
    pl_checkpoint_query query;
    if (!f->ranks || !pl_link_message_read(message, &query, sizeof query)) return fail_on_bad_message(f);
    query.path[sizeof query.path - 1] = '\0';
    f->owes_reply = true;
    f->reply.has_checkpoint = find_weights(f->config->model, &source) || find_weights(query.path, &source);
    if (!f->reply.has_checkpoint) return true;

    uint64_t identity = 0;
    pl_tensor_index_free(&f->index);
    if (!pl_config_read(&source, &config, &f->failure) ||
        !pl_tensor_index_read(&source, &config, &f->index, &f->failure) ||
        !pl_checkpoint_identify(&source, &f->index, &identity, &f->failure))
        return false;
    return identity == query.identity || pl_fail(&f->failure, PL_INVALID,
                                                 "the checkpoint in %.400s differs from the first host's; "
                                                 "copy it again, or use --load-via nccl",
                                                 source.folder);
}

/* Only the leader checks the numbers, since equal digests show that every host has read the same. */
static bool load_own_copy(follower *f, pl_staging staging) {
    if (!f->index.arrays) return fail_on_bad_message(f);
    const pl_load_config load = {.settings = &f->plan.settings, .index = &f->index, .staging = staging};
    pl_load_report report = {0};
    f->heartbeat.is_loading = true;
    bool loaded = pl_load_weights(pl_ranks_supervisor(f->ranks), &load, &report, &f->failure);
    f->heartbeat.is_loading = false;
    f->reply.digest = report.digest;
    return loaded;
}

/* Commands and steps */

static pl_rank_range ranks_of(const pl_host_command *c) {
    return (pl_rank_range){.first = c->host.first_rank, .end = c->host.first_rank + c->host.ranks};
}

static bool fits_this_host(const follower *f, const pl_host_command *c) {
    if (c->host.ranks == 0 || c->host.first_rank > PL_MAX_RANKS ||
        c->host.ranks > PL_MAX_RANKS - c->host.first_rank)
        return false;
    for (uint32_t rank = ranks_of(c).first; rank < ranks_of(c).end; rank++)
        if (c->ranks[rank].ordinal >= f->config->offer->gpu_count) return false;
    return true;
}

static void adopt_plan(follower *f, const pl_host_command *c) {
    f->plan.settings = c->command.assignment.settings;
    for (uint32_t rank = ranks_of(c).first; rank < ranks_of(c).end; rank++)
        f->plan.ranks[rank] = (pl_rank_plan){
            .shard = c->ranks[rank].shard, .threads = 1, .total_bytes = c->ranks[rank].block_bytes};
}

static bool spawn_ranks(follower *f, const pl_host_command *c) {
    pl_ranks_config config = {.worker_dir = f->config->worker_dir,
                              .startup_seconds = c->startup_seconds,
                              .stopped_seconds = c->stopped_seconds,
                              .boards = f->config->boards};
    for (uint32_t rank = ranks_of(c).first; rank < ranks_of(c).end; rank++) {
        config.ordinals[rank] = c->ranks[rank].ordinal;
        config.placements[rank] = pl_gpu_placement(&f->config->offer->locations[c->ranks[rank].ordinal]);
    }
    const pl_ranks_hooks hooks = {
        .watcher = {.context = f, .fd = pl_net_fd(f->net), .on_wake = watch_link, .on_tick = send_heartbeat}};
    const pl_nccl_interfaces interfaces = pl_nccl_interfaces_for(&f->link, 1);
    f->ranks = pl_ranks_create(&config, &f->plan, ranks_of(c), &hooks, &f->failure);
    return f->ranks && pl_ranks_spawn(f->ranks, interfaces.text, &f->failure);
}

static bool is_serving(const follower *f) {
    return f->ranks && pl_ranks_are_serving(f->ranks);
}

static bool handle_command(follower *f, const pl_link_message *message) {
    pl_host_command c;
    if (is_serving(f) || !pl_link_message_read(message, &c, sizeof c) || !fits_this_host(f, &c))
        return fail_on_bad_message(f);
    adopt_plan(f, &c);
    if (!f->ranks && !spawn_ranks(f, &c)) return false;
    f->owes_reply = true;
    if (c.command.kind == PL_SERVE) pl_tensor_index_free(&f->index);
    if (c.command.kind == PL_LOAD && !f->plan.settings.loads_via_nccl) return load_own_copy(f, c.staging);
    return pl_ranks_send(f->ranks, &c.command, &f->failure);
}

/* The ring may be full, since rank 0 can finish a step a moment before this host's ranks do. */
static bool handle_step(follower *f, const pl_link_message *message) {
    if (!is_serving(f)) return fail_on_bad_message(f);
    while (pl_ranks_take_finished(f->ranks)) continue;
    pl_batch *batch = pl_ranks_free_batch(f->ranks);
    if (!batch) return false;
    if (!pl_step_unpack(pl_step_limit(&f->plan.settings), message->data, message->bytes, batch))
        return fail_on_bad_message(f);
    pl_ranks_submit(f->ranks);
    return true;
}

/* As with a step, this host's ranks may not have finished the step before. */
static bool handle_masks(follower *f, const pl_link_message *message) {
    if (!is_serving(f) || !pl_ranks_are_owed_masks(f->ranks)) return fail_on_bad_message(f);
    while (pl_ranks_take_finished(f->ranks)) continue;
    pl_batch *batch = pl_ranks_batch_to_mask(f->ranks);
    if (!batch) return false;
    if (!pl_masks_unpack(message->data, message->bytes, batch->header.masks, &batch->masks))
        return fail_on_bad_message(f);
    pl_ranks_submit_masks(f->ranks);
    return true;
}

/* Returns false after a failure, and for a message that must be tried again later. */
static bool handle_message(follower *f, const pl_link_message *message) {
    switch (message->kind) {
    case PL_QUERY_MESSAGE: return handle_query(f, message);
    case PL_COMMAND_MESSAGE: return handle_command(f, message);
    case PL_STEP_MESSAGE: return handle_step(f, message);
    case PL_MASKS_MESSAGE: return handle_masks(f, message);
    default: return fail_on_bad_message(f);
    }
}

/* The loop */

static void reply_if_done(follower *f) {
    if (!f->owes_reply) return;
    const pl_supervisor *supervisor = pl_ranks_supervisor(f->ranks);
    if (pl_supervisor_is_owed_replies(supervisor)) return;

    pl_rank_range range = pl_supervisor_ranks(supervisor);
    if (is_serving(f) && !f->is_ready) {
        f->is_ready = true;
        f->config->on_ready();
        pl_log(PL_INFO, "ready: ranks %u to %u of %u are here", range.first, range.end - 1,
               f->plan.settings.ranks);
    }
    for (uint32_t rank = range.first; rank < range.end; rank++) {
        const pl_worker_reply *reply = pl_supervisor_reply(supervisor, rank);
        f->reply.free_bytes[rank] = reply->free_bytes;
        f->reply.checks_passed[rank] = reply->checks_passed;
        f->reply.recollections[rank] = reply->recollection;
    }
    pl_link_send(f->link, PL_REPLY_MESSAGE, &f->reply, sizeof f->reply);
    f->owes_reply = false;
}

static void leave_if_wanted(follower *f) {
    if (f->is_leaving || !f->config->wants_to_leave()) return;
    pl_log(PL_INFO, "stopping once the node has drained");
    pl_link_send(f->link, PL_LEAVING_MESSAGE, NULL, 0);
    f->is_leaving = true;
}

static bool wait_for_event(follower *f) {
    if (f->ranks) return pl_supervisor_wait(pl_ranks_supervisor(f->ranks), &f->failure);
    pl_net_wait(f->net, PL_FOREVER);
    return true;
}

static void follow(follower *f) {
    do {
        for (pl_link_message message; pl_link_peek(f->link, &message) && handle_message(f, &message);)
            pl_link_pop(f->link);
        if (f->failure.code != PL_OK) return;
        reply_if_done(f);
        leave_if_wanted(f);
    } while (!has_ended(f->link) && wait_for_event(f));
}

void pl_follower_run(const pl_follower_config *config, pl_net *net, pl_link *link) {
    follower f = {.config = config, .net = net, .link = link};
    follow(&f);
    if (f.failure.code == PL_OK) {
        pl_link_state_of(link, &f.failure); /* a failure elsewhere also ends the workers at once */
    } else if (!has_ended(link)) {
        pl_log(PL_WARNING, "%s", f.failure.text);
        pl_link_send(link, PL_FAILURE_MESSAGE, &f.failure, sizeof f.failure);
    }
    pl_ranks_close(f.ranks, &f.failure);
    pl_tensor_index_free(&f.index);
    while (!has_ended(link)) pl_net_wait(net, PL_FOREVER);
}
