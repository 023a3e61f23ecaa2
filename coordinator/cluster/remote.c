/* remote.c: how the first host drives the ranks of the others. relay.c is the other end. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "coordinator/loader/identity.h"
#include "coordinator/ranks/group.h"

static uint32_t host_count(const pl_ranks *r) {
    return r->config.hosts ? r->plan.host_count : 1;
}

static pl_link *link_to(const pl_ranks *r, uint32_t host) {
    return r->config.hosts->seats[host].link;
}

static void set_asked(pl_ranks *r, uint32_t host, bool asked) {
    memset(r->asked + r->plan.hosts[host].first_rank, asked, r->plan.hosts[host].ranks);
}

static void ask_host(pl_ranks *r, uint32_t host, pl_parcel_kind kind, const void *body, size_t bytes) {
    pl_link_send(link_to(r, host), kind, body, bytes);
    set_asked(r, host, true);
    r->quiet_seconds = 0;
}

void pl_group_order(pl_ranks *r, const pl_command *command) {
    for (uint32_t h = 1; h < host_count(r); h++) {
        pl_order order = {.command = *command,
                          .staging = r->staging,
                          .startup_seconds = r->config.startup_seconds,
                          .stopped_seconds = r->config.stopped_seconds,
                          .host = r->plan.hosts[h]};
        order.command.assignment.settings = r->plan.settings;
        for (uint32_t rank = order.host.first_rank; rank < order.host.first_rank + order.host.ranks; rank++) {
            order.ranks[rank].shard = r->plan.ranks[rank].shard;
            order.ranks[rank].block_bytes = r->plan.ranks[rank].total_bytes;
            order.ranks[rank].ordinal = r->config.ordinals[rank] - r->config.first_gpus[h];
        }
        ask_host(r, h, PL_ORDER_PARCEL, &order, sizeof order);
    }
}

void pl_group_send_step(pl_ranks *r, const pl_batch *batch) {
    if (host_count(r) == 1) return;
    pl_buffer *step = &r->packed_step;
    pl_buffer_truncate(step, 0);
    pl_step_pack(batch, step);
    if (step->failed) pl_fail_memory(&r->failure);
    for (uint32_t h = 1; h < host_count(r) && !step->failed; h++)
        pl_link_send(link_to(r, h), PL_STEP_PARCEL, step->data, step->size);
}

static bool take_report(pl_ranks *r, uint32_t h, const pl_link_message *parcel) {
    const pl_host_plan *host = &r->plan.hosts[h];
    if (!r->asked[host->first_rank] || !pl_link_message_read(parcel, &r->reports[h], sizeof(pl_report)))
        return false;
    for (uint32_t rank = host->first_rank; rank < host->first_rank + host->ranks; rank++) {
        r->answers[rank].free_bytes = r->reports[h].free_bytes[rank];
        r->answers[rank].checks_passed = r->reports[h].checks_passed[rank];
    }
    set_asked(r, h, false);
    return true;
}

static bool take_failure(pl_ranks *r, uint32_t h, const pl_link_message *parcel, pl_status *cause) {
    pl_status theirs;
    if (!pl_link_message_read(parcel, &theirs, sizeof theirs) || theirs.code == PL_OK ||
        theirs.code > PL_INTERNAL)
        return false;
    theirs.text[sizeof theirs.text - 1] = '\0';
    pl_group_blame(cause, theirs.code, pl_hosts_title(r->config.hosts, h).text, theirs.text);
    return true;
}

static bool take_parcel(pl_ranks *r, uint32_t h, const pl_link_message *parcel, pl_status *cause) {
    switch (parcel->kind) {
    case PL_REPORT_PARCEL: return take_report(r, h, parcel);
    case PL_FAILURE_PARCEL: return take_failure(r, h, parcel, cause);
    case PL_PULSE_PARCEL:
        if (!pl_link_message_read(parcel, &r->pulses[h], sizeof(pl_pulse))) return false;
        if (r->pulses[h].reading) r->quiet_seconds = 0;
        return true;
    case PL_LEAVING_PARCEL:
        pl_log(PL_INFO, "%s has been told to stop", pl_hosts_title(r->config.hosts, h).text);
        r->config.hosts->one_is_leaving = true;
        r->config.hosts->config.on_leave();
        return true;
    default: return false;
    }
}

void pl_group_hear_hosts(pl_ranks *r, pl_status *cause) {
    for (uint32_t h = 1; h < host_count(r); h++) {
        pl_link *link = link_to(r, h);
        pl_status why;
        bool open = pl_link_state_of(link, &why) == PL_LINK_OPEN; /* first, so that its last words count */
        for (pl_link_message parcel; pl_link_peek(link, &parcel); pl_link_pop(link))
            if (!take_parcel(r, h, &parcel, cause))
                pl_group_blame(cause, PL_INTERNAL, pl_hosts_title(r->config.hosts, h).text,
                               "its message makes no sense; install one build on every host");
        if (open) continue;
        pl_status loss = {0};
        pl_fail(&loss, PL_UNAVAILABLE, "%s is lost: %s; check that host's log, and the network",
                pl_hosts_title(r->config.hosts, h).text, why.text);
        pl_group_blame(cause, loss.code, "", loss.text);
    }
}

bool pl_group_choose_path(pl_ranks *r, const pl_source *source, const pl_tensor_index *index) {
    pl_settings *s = &r->plan.settings;
    if (host_count(r) == 1 || s->loads_via_group) return true;
    pl_search search = {0};
    /* A file's own links are left alone, since the other parts of a GGUF lie beside its name. */
    const char *file = source->gguf ? strrchr(source->config_path, '/') : NULL;
    if (realpath(source->folder, search.path) && source->gguf) {
        size_t length = strlen(search.path);
        snprintf(search.path + length, sizeof search.path - length, "/%s",
                 file ? file + 1 : source->config_path);
    }
    if (!pl_checkpoint_identify(source, index, &search.identity, &r->failure)) return false;
    for (uint32_t h = 1; h < host_count(r); h++) ask_host(r, h, PL_SEARCH_PARCEL, &search, sizeof search);
    if (!pl_group_await_answers(r, "looking for the checkpoint")) return false;
    for (uint32_t h = 1; h < host_count(r) && !s->loads_via_group; h++) {
        s->loads_via_group = !r->reports[h].has_checkpoint;
        if (s->loads_via_group)
            pl_log(PL_INFO, "%s cannot see the checkpoint, so the weights go to every rank over NCCL",
                   pl_hosts_title(r->config.hosts, h).text);
    }
    return true;
}

bool pl_group_compare_weights(pl_ranks *r, uint64_t digest) {
    for (uint32_t h = 1; h < host_count(r) && !r->plan.settings.loads_via_group; h++)
        if (r->reports[h].digest != digest)
            return pl_fail(
                &r->failure, PL_INVALID,
                "%s: its checkpoint has the same shapes as the first host's, but other weights; copy "
                "it again, or use --load-via nccl",
                pl_hosts_title(r->config.hosts, h).text);
    return true;
}
