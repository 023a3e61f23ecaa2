/* hosts.c: admits the followers, and gives each its number. */
#include "coordinator/cluster/hosts.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/buffer.h"
#include "common/base/wait.h"
#include "coordinator/checkpoint/digest.h"
#include "coordinator/cluster/messages.h"

/* The release's number is not enough, since builds between two releases differ too. Most changes that matter
 * to the messages change one of these sizes. Hosts also compare digests, so the sizes go through the same
 * hash. */
const char *pl_hosts_version(void) {
    static char version[48];
    const size_t sizes[] = {sizeof(pl_offer),
                            sizeof(pl_host_command),
                            sizeof(pl_host_reply),
                            sizeof(pl_heartbeat),
                            sizeof(pl_checkpoint_query),
                            sizeof(pl_status),
                            sizeof(pl_sampler),
                            sizeof(pl_row),
                            sizeof(pl_batch_header)};
    uint64_t layout = pl_digest(0, sizes, sizeof sizes);
    snprintf(version, sizeof version, PL_VERSION "+%08x", (uint32_t)layout);
    return version;
}

size_t pl_hosts_bytes(uint32_t count) {
    return sizeof(pl_hosts) + count * sizeof(pl_member);
}

pl_host_title pl_hosts_title(const pl_hosts *hosts, uint32_t host) {
    pl_host_title title;
    const char *name = hosts->members[host].name.text;
    snprintf(title.text, sizeof title.text, *name ? "host %u (%s)" : "host %u", host, name);
    return title;
}

pl_hosts *pl_hosts_open(const pl_hosts_config *config, pl_status *st) {
    pl_hosts *hosts = calloc(1, pl_hosts_bytes(config->count));
    if (!hosts) {
        pl_fail_memory(st);
        return NULL;
    }
    hosts->config = *config;
    for (uint32_t host = 0; config->expected && host < config->count; host++)
        hosts->members[host].name = config->expected[host];
    hosts->config.expected = NULL;
    hosts->net = pl_net_open(&config->net, st);
    if (hosts->net && pl_net_listen(hosts->net, config->address, &hosts->config.port, st)) return hosts;
    pl_hosts_close(hosts);
    return NULL;
}

static bool read_offer(const pl_link_message *message, pl_offer *offer) {
    return message->kind == PL_OFFER_MESSAGE && pl_link_message_read(message, offer, sizeof *offer) &&
           pl_offer_sanitise(offer);
}

static bool suits(const pl_member *member, const pl_offer *offer) {
    if (!member->is_planned) return true;
    bool same = offer->gpu_count == member->offer.gpu_count;
    for (uint32_t g = 0; same && g < offer->gpu_count; g++)
        same = strcmp(offer->gpus[g].name, member->offer.gpus[g].name) == 0;
    return same;
}

/* Returns the number that the host asks for. If it asks for none, it gets a vacant one: the one with its
 * name, or else the lowest that its GPUs suit, or else the lowest. Returns 0 if none is vacant. */
static uint32_t choose_number(const pl_hosts *hosts, const pl_offer *offer) {
    if (offer->node_rank) return offer->node_rank;
    uint32_t found = 0;
    for (uint32_t host = hosts->config.count - 1; host > 0; host--) {
        const pl_member *member = &hosts->members[host];
        if (member->link) continue;
        if (suits(member, offer) && strcmp(member->name.text, offer->name.text) == 0) return host;
        if (suits(member, offer) || !found || !suits(&hosts->members[found], offer)) found = host;
    }
    return found;
}

static void refuse(pl_link *link, pl_link_state state, const pl_status *why) {
    pl_log(PL_WARNING, "%s", why->text);
    pl_link_close(link, state, why);
}

static void admit(pl_hosts *hosts, pl_link *link, const pl_offer *offer) {
    uint32_t host = choose_number(hosts, offer);
    pl_status why = {0};
    if (host >= hosts->config.count) {
        pl_fail(&why, PL_INVALID, "%s has --node-rank %u, but the node's hosts are 0 to %u; check --nnodes",
                offer->name.text, host, hosts->config.count - 1);
        refuse(link, PL_LINK_DISMISSED, &why);
    } else if (host == 0 || hosts->members[host].link) {
        /* It may try again, since the holder may be its own earlier link, which has yet to time out. */
        pl_fail(&why, PL_UNAVAILABLE,
                "%s wants a place that is taken; give each host a --node-rank of its own", offer->name.text);
        refuse(link, PL_LINK_RECALLED, &why);
    } else if (!suits(&hosts->members[host], offer)) {
        pl_fail(&why, PL_INVALID,
                "%s has other GPUs than those that the plan has for %s; restart the whole node to plan again",
                offer->name.text, pl_hosts_title(hosts, host).text);
        refuse(link, PL_LINK_DISMISSED, &why);
    } else {
        pl_member *member = &hosts->members[host];
        member->link = link;
        member->name = offer->name;
        member->offer = *offer;
        pl_link_send(link, PL_ADMISSION_MESSAGE, &host, sizeof host);
        pl_log(PL_INFO, "%s has joined, with %u GPU%s", pl_hosts_title(hosts, host).text, offer->gpu_count,
               offer->gpu_count == 1 ? "" : "s");
    }
}

/* Returns false if the link must be tried again, because its offer has not come yet. */
static bool admit_if_offered(pl_hosts *hosts, pl_link *link) {
    static pl_offer offer; /* too large for the stack */
    pl_link_message message;
    pl_status why;
    if (pl_link_state_of(link, &why) != PL_LINK_OPEN) {
        pl_link_close(link, PL_LINK_RECALLED, &why);
    } else if (!pl_link_peek(link, &message)) {
        return false;
    } else if (read_offer(&message, &offer)) {
        pl_link_pop(link);
        admit(hosts, link, &offer);
    } else {
        pl_fail(&why, PL_INVALID, "a host's offer makes no sense; install one build on every host");
        refuse(link, PL_LINK_DISMISSED, &why);
    }
    return true;
}

static void drop_departed(pl_hosts *hosts) {
    for (uint32_t host = 1; host < hosts->config.count; host++) {
        pl_member *member = &hosts->members[host];
        pl_status why;
        if (!member->link || pl_link_state_of(member->link, &why) == PL_LINK_OPEN) continue;
        pl_log(PL_WARNING, "%s has left again: %s", pl_hosts_title(hosts, host).text, why.text);
        pl_link_close(member->link, PL_LINK_RECALLED, &why);
        member->link = NULL;
    }
}

static bool all_have_joined(const pl_hosts *hosts) {
    for (uint32_t host = 1; host < hosts->config.count; host++)
        if (!hosts->members[host].link) return false;
    return true;
}

static pl_buffer list_missing(const pl_hosts *hosts) {
    pl_buffer list = {0};
    for (uint32_t host = 1; host < hosts->config.count; host++)
        if (!hosts->members[host].link)
            pl_buffer_printf(&list, "%s%s", list.size ? ", " : "", pl_hosts_title(hosts, host).text);
    return list;
}

static bool is_cancelled(const pl_hosts *hosts) {
    return hosts->config.cancelled && *hosts->config.cancelled;
}

static bool fail_to_gather(const pl_hosts *hosts, pl_status *st) {
    if (is_cancelled(hosts)) return pl_fail(st, PL_CANCELLED, "the other hosts are no longer wanted");
    pl_buffer missing = list_missing(hosts);
    pl_status refusal = pl_net_last_refusal(hosts->net);
    pl_fail(st, PL_IO, "%.600s did not join on port %u within %u s; %s", pl_buffer_text(&missing),
            hosts->config.port, hosts->config.join_seconds,
            refusal.code != PL_OK
                ? refusal.text
                : "check that it has started and that no firewall blocks the port, or raise --join-timeout");
    pl_buffer_free(&missing);
    return false;
}

bool pl_hosts_gather(pl_hosts *hosts, pl_status *st) {
    drop_departed(hosts);
    if (all_have_joined(hosts)) return true;
    pl_buffer missing = list_missing(hosts);
    pl_log(PL_INFO, "waiting on port %u for %s", hosts->config.port, pl_buffer_text(&missing));
    pl_buffer_free(&missing);

    int64_t deadline_ns = pl_now_ns() + hosts->config.join_seconds * PL_SECOND_NS;
    pl_link *arrivals[PL_MAX_RANKS];
    uint32_t count = 0;
    for (;;) {
        while (count < PL_MAX_RANKS && (arrivals[count] = pl_net_accept(hosts->net))) count++;
        drop_departed(hosts);
        for (uint32_t i = count; i-- > 0;)
            if (admit_if_offered(hosts, arrivals[i])) arrivals[i] = arrivals[--count];
        drop_departed(hosts);
        if (all_have_joined(hosts) || pl_now_ns() >= deadline_ns || is_cancelled(hosts)) break;
        pl_net_wait(hosts->net, deadline_ns);
    }
    while (count > 0) pl_link_close(arrivals[--count], PL_LINK_RECALLED, &(pl_status){0});
    if (!all_have_joined(hosts)) return fail_to_gather(hosts, st);
    for (uint32_t host = 1; host < hosts->config.count; host++) hosts->members[host].is_planned = true;
    return true;
}

void pl_hosts_note_leaving(pl_hosts *hosts, uint32_t host) {
    pl_log(PL_INFO, "%s has been told to stop", pl_hosts_title(hosts, host).text);
    hosts->one_is_leaving = true;
    hosts->config.on_leave();
}

static void close_links(pl_hosts *hosts, pl_link_state state, const pl_status *why) {
    for (uint32_t host = 1; hosts && host < hosts->config.count; host++) {
        if (hosts->members[host].link) pl_link_close(hosts->members[host].link, state, why);
        hosts->members[host].link = NULL;
    }
}

void pl_hosts_recall(pl_hosts *hosts, const pl_status *cause) {
    close_links(hosts, PL_LINK_RECALLED, cause);
}

void pl_hosts_dismiss(pl_hosts *hosts, const pl_status *outcome) {
    close_links(hosts, PL_LINK_DISMISSED, outcome);
    for (pl_link *spare; hosts && (spare = pl_net_accept(hosts->net));)
        pl_link_close(spare, PL_LINK_DISMISSED, outcome);
}

void pl_hosts_close(pl_hosts *hosts) {
    if (hosts) pl_net_close(hosts->net);
    free(hosts);
}
