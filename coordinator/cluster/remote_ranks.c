/* remote_ranks.c: sends commands and steps to the followers, and checks what they send back. */
#include "coordinator/cluster/remote_ranks.h"

#include "common/base/wait.h"
#include "common/step/slot.h"

/* NCCL may tell our ranks that a peer is gone this long before the peer's host tells us why. */
#define FAILURE_LATENCY_NS (500 * PL_MILLISECOND_NS)

/* This counts the leader, so the followers are the hosts from 1 to one below it. */
static uint32_t host_count(const pl_remote_ranks *remote) {
    return remote->hosts ? remote->plan->host_count : 1;
}

static pl_link *link_to(const pl_remote_ranks *remote, uint32_t host) {
    return remote->hosts->members[host].link;
}

static const pl_remote_host *follower_with(const pl_remote_ranks *remote, uint32_t rank) {
    for (uint32_t host = 1; host < host_count(remote); host++) {
        const pl_host_plan *share = &remote->plan->hosts[host];
        if (rank >= share->first_rank && rank < share->first_rank + share->ranks)
            return &remote->followers[host];
    }
    return NULL;
}

pl_nccl_interfaces pl_remote_ranks_interfaces(const pl_remote_ranks *remote) {
    pl_link *links[PL_MAX_RANKS] = {0};
    for (uint32_t host = 1; host < host_count(remote); host++) links[host - 1] = link_to(remote, host);
    return pl_nccl_interfaces_for(links, host_count(remote) - 1);
}

void pl_remote_ranks_free(pl_remote_ranks *remote) {
    pl_buffer_free(&remote->packed);
}

/* Sending */

static void send_request(pl_remote_ranks *remote, uint32_t host, pl_host_message_kind kind, const void *body,
                         size_t bytes) {
    pl_link_send(link_to(remote, host), kind, body, bytes);
    remote->followers[host].owes_reply = true;
}

void pl_remote_ranks_send(pl_remote_ranks *remote, const pl_command *command) {
    const pl_plan *plan = remote->plan;
    for (uint32_t host = 1; host < host_count(remote); host++) {
        const pl_host_plan *share = &plan->hosts[host];
        pl_host_command message = {.command = *command,
                                   .staging = remote->staging,
                                   .startup_seconds = remote->config->startup_seconds,
                                   .stopped_seconds = remote->config->stopped_seconds,
                                   .host = *share};
        message.command.assignment.settings = plan->settings;
        for (uint32_t rank = share->first_rank; rank < share->first_rank + share->ranks; rank++) {
            message.ranks[rank].shard = plan->ranks[rank].shard;
            message.ranks[rank].block_bytes = plan->ranks[rank].total_bytes;
            message.ranks[rank].ordinal = remote->config->ordinals[rank];
        }
        send_request(remote, host, PL_COMMAND_MESSAGE, &message, sizeof message);
    }
}

void pl_remote_ranks_query(pl_remote_ranks *remote, const pl_checkpoint_query *query) {
    for (uint32_t host = 1; host < host_count(remote); host++)
        send_request(remote, host, PL_QUERY_MESSAGE, query, sizeof *query);
}

static void send_packed(pl_remote_ranks *remote, pl_host_message_kind kind) {
    pl_buffer *packed = &remote->packed;
    if (packed->failed) {
        pl_fail_memory(&remote->send_failure);
        return;
    }
    for (uint32_t host = 1; host < host_count(remote); host++)
        pl_link_send(link_to(remote, host), kind, packed->data, packed->size);
    pl_buffer_truncate(packed, 0);
}

static void send_step(void *context, const pl_batch *batch) {
    pl_remote_ranks *remote = context;
    pl_step_pack(batch, &remote->packed);
    send_packed(remote, PL_STEP_MESSAGE);
}

static void send_masks(void *context, const pl_batch *batch) {
    pl_remote_ranks *remote = context;
    pl_masks_pack(&batch->masks, batch->header.masks, &remote->packed);
    send_packed(remote, PL_MASKS_MESSAGE);
}

/* Receiving. Each handler returns false if its message makes no sense. */

/* What the messages of one wake add up to. */
typedef struct {
    pl_status *cause;
    bool progressed;
} wake_outcome;

static bool handle_reply(pl_remote_host *follower, const pl_link_message *message) {
    if (!follower->owes_reply || !pl_link_message_read(message, &follower->reply, sizeof follower->reply))
        return false;
    follower->owes_reply = false;
    return true;
}

static bool handle_heartbeat(pl_remote_host *follower, const pl_link_message *message,
                             wake_outcome *outcome) {
    pl_heartbeat heartbeat;
    if (!pl_link_message_read(message, &heartbeat, sizeof heartbeat)) return false;
    follower->stopped = heartbeat.stopped;
    if (heartbeat.is_loading) outcome->progressed = true;
    return true;
}

static bool handle_failure(const pl_hosts *hosts, uint32_t host, const pl_link_message *message,
                           wake_outcome *outcome) {
    pl_status failure;
    if (!pl_link_message_read(message, &failure, sizeof failure) || failure.code == PL_OK ||
        failure.code > PL_INTERNAL)
        return false;
    failure.text[sizeof failure.text - 1] = '\0';
    pl_blame(outcome->cause, failure.code, pl_hosts_title(hosts, host).text, failure.text);
    return true;
}

static bool handle_message(pl_remote_ranks *remote, uint32_t host, const pl_link_message *message,
                           wake_outcome *outcome) {
    switch (message->kind) {
    case PL_REPLY_MESSAGE: return handle_reply(&remote->followers[host], message);
    case PL_HEARTBEAT_MESSAGE: return handle_heartbeat(&remote->followers[host], message, outcome);
    case PL_FAILURE_MESSAGE: return handle_failure(remote->hosts, host, message, outcome);
    case PL_LEAVING_MESSAGE: pl_hosts_note_leaving(remote->hosts, host); return true;
    default: return false;
    }
}

static void receive_from(pl_remote_ranks *remote, uint32_t host, wake_outcome *outcome) {
    pl_link *link = link_to(remote, host);
    /* The state is read before the messages, so that a follower's last message is never missed. */
    pl_status why;
    bool was_open = pl_link_state_of(link, &why) == PL_LINK_OPEN;
    for (pl_link_message message; pl_link_peek(link, &message); pl_link_pop(link))
        if (!handle_message(remote, host, &message, outcome))
            pl_blame(outcome->cause, PL_INTERNAL, pl_hosts_title(remote->hosts, host).text,
                     "its message makes no sense; install one build on every host");
    if (was_open) return;
    pl_status loss = {0};
    pl_fail(&loss, PL_UNAVAILABLE, "%s is lost: %s; check that host's log, and the network",
            pl_hosts_title(remote->hosts, host).text, why.text);
    pl_blame(outcome->cause, loss.code, "", loss.text);
}

static bool receive(void *context, pl_status *cause) {
    pl_remote_ranks *remote = context;
    /* A step that was never sent came before anything that the ranks have noticed since. */
    if (remote->send_failure.code != PL_OK) *cause = remote->send_failure;
    pl_net_wait(remote->hosts->net, 0);
    wake_outcome outcome = {.cause = cause};
    for (uint32_t host = 1; host < host_count(remote); host++) receive_from(remote, host, &outcome);
    return outcome.progressed;
}

/* What has been received */

static bool owes_reply(const void *context, uint32_t rank) {
    const pl_remote_host *follower = follower_with(context, rank);
    return follower && follower->owes_reply;
}

static pl_stopped_worker find_stopped(const void *context) {
    const pl_remote_ranks *remote = context;
    for (uint32_t host = 1; host < host_count(remote); host++)
        if (remote->followers[host].stopped.pid) return remote->followers[host].stopped;
    return (pl_stopped_worker){0};
}

pl_ranks_hooks pl_remote_ranks_hooks(pl_remote_ranks *remote) {
    if (!remote->hosts) return (pl_ranks_hooks){0};
    return (pl_ranks_hooks){.watcher = {.context = remote,
                                        .fd = pl_net_fd(remote->hosts->net),
                                        .on_wake = receive,
                                        .owes_reply = owes_reply,
                                        .find_stopped = find_stopped,
                                        .latency_ns = FAILURE_LATENCY_NS},
                            .on_submit = send_step,
                            .on_submit_masks = send_masks};
}

const pl_host_reply *pl_remote_ranks_reply(const pl_remote_ranks *remote, uint32_t rank) {
    const pl_remote_host *follower = follower_with(remote, rank);
    return follower ? &follower->reply : NULL;
}

bool pl_remote_ranks_have_checkpoint(const pl_remote_ranks *remote) {
    for (uint32_t host = 1; host < host_count(remote); host++) {
        if (remote->followers[host].reply.has_checkpoint) continue;
        pl_log(PL_INFO, "%s cannot see the checkpoint, so the weights go to every rank over NCCL",
               pl_hosts_title(remote->hosts, host).text);
        return false;
    }
    return true;
}

bool pl_remote_ranks_check_digest(const pl_remote_ranks *remote, uint64_t digest, pl_status *st) {
    for (uint32_t host = 1; host < host_count(remote); host++)
        if (remote->followers[host].reply.digest != digest)
            return pl_fail(st, PL_INVALID,
                           "%s: its checkpoint has the same shapes as the first host's, but other weights; "
                           "copy it again, or use --load-via nccl",
                           pl_hosts_title(remote->hosts, host).text);
    return true;
}
