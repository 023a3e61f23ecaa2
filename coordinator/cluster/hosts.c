/* hosts.c: admits followers to their seats. */
#include "coordinator/cluster/hosts.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/buffer.h"
#include "common/base/random.h"
#include "common/base/wait.h"
#include "coordinator/cluster/messages.h"

/* The release's number is not enough, since builds between two releases differ too. Most changes that matter
 * to the messages change one of these sizes. */
const char *pl_hosts_version(void) {
    static char version[48];
    const size_t sizes[] = {
        sizeof(pl_offer),  sizeof(pl_host_command), sizeof(pl_host_reply), sizeof(pl_checkpoint_query),
        sizeof(pl_status), sizeof(pl_sampler),      sizeof(pl_row),        sizeof(pl_batch_header)};
    uint64_t layout = 0;
    for (size_t i = 0; i < PL_COUNT(sizes); i++) layout = pl_random_at(layout, sizes[i]);
    snprintf(version, sizeof version, PL_VERSION "+%08x", (uint32_t)layout);
    return version;
}

size_t pl_hosts_bytes(uint32_t count) {
    return sizeof(pl_hosts) + count * sizeof(pl_seat);
}

pl_host_title pl_hosts_title(const pl_hosts *h, uint32_t seat) {
    pl_host_title title;
    const char *name = h->seats[seat].name.text;
    snprintf(title.text, sizeof title.text, *name ? "host %u (%s)" : "host %u", seat, name);
    return title;
}

pl_hosts *pl_hosts_open(const pl_hosts_config *config, pl_status *st) {
    pl_hosts *h = calloc(1, pl_hosts_bytes(config->count));
    if (!h) {
        pl_fail_memory(st);
        return NULL;
    }
    h->config = *config;
    for (uint32_t seat = 0; config->expected && seat < config->count; seat++)
        h->seats[seat].name = config->expected[seat];
    h->config.expected = NULL;
    h->net = pl_net_open(&config->net, st);
    if (h->net && pl_net_listen(h->net, config->address, &h->config.port, st)) return h;
    pl_hosts_close(h);
    return NULL;
}

static bool read_offer(const pl_link_message *message, pl_offer *offer) {
    return message->kind == PL_OFFER_MESSAGE && pl_link_message_read(message, offer, sizeof *offer) &&
           pl_offer_sanitise(offer);
}

static bool suits(const pl_seat *seat, const pl_offer *offer) {
    if (!seat->is_planned) return true;
    bool same = offer->gpu_count == seat->offer.gpu_count;
    for (uint32_t g = 0; same && g < offer->gpu_count; g++)
        same = strcmp(offer->gpus[g].name, seat->offer.gpus[g].name) == 0;
    return same;
}

/* Returns the seat that the host asks for. If it asks for none, it gets an empty one: the one with its name,
 * or else the first that its GPUs suit, or else the first. Returns 0 if none is empty. */
static uint32_t seat_for(const pl_hosts *h, const pl_offer *offer) {
    if (offer->seat) return offer->seat;
    uint32_t found = 0;
    for (uint32_t s = h->config.count - 1; s > 0; s--) {
        const pl_seat *seat = &h->seats[s];
        if (seat->link) continue;
        if (suits(seat, offer) && strcmp(seat->name.text, offer->name.text) == 0) return s;
        if (suits(seat, offer) || !found || !suits(&h->seats[found], offer)) found = s;
    }
    return found;
}

static void refuse(pl_link *link, pl_link_state state, const pl_status *why) {
    pl_log(PL_WARNING, "%s", why->text);
    pl_link_close(link, state, why);
}

static void admit(pl_hosts *h, pl_link *link, const pl_offer *offer) {
    uint32_t s = seat_for(h, offer);
    pl_status why = {0};
    if (s >= h->config.count) {
        pl_fail(&why, PL_INVALID, "%s has --node-rank %u, but the node's hosts are 0 to %u; check --nnodes",
                offer->name.text, s, h->config.count - 1);
        refuse(link, PL_LINK_DISMISSED, &why);
    } else if (s == 0 || h->seats[s].link) {
        /* It is told to try again, since the holder may be an earlier link of its own that has not timed out.
         */
        pl_fail(&why, PL_UNAVAILABLE,
                "%s wants a place that is taken; give each host a --node-rank of its own", offer->name.text);
        refuse(link, PL_LINK_RECALLED, &why);
    } else if (!suits(&h->seats[s], offer)) {
        pl_fail(&why, PL_INVALID,
                "%s has other GPUs than those that the plan has for %s; restart the whole node to plan again",
                offer->name.text, pl_hosts_title(h, s).text);
        refuse(link, PL_LINK_DISMISSED, &why);
    } else {
        pl_seat *seat = &h->seats[s];
        seat->link = link;
        seat->name = offer->name;
        seat->offer = *offer;
        pl_link_send(link, PL_SEAT_MESSAGE, &s, sizeof s);
        pl_log(PL_INFO, "%s has joined, with %u GPU%s", pl_hosts_title(h, s).text, offer->gpu_count,
               offer->gpu_count == 1 ? "" : "s");
    }
}

/* Returns false if the link must be tried again, because its offer has not come yet. */
static bool admit_if_offered(pl_hosts *h, pl_link *link) {
    static pl_offer offer; /* too large for the stack */
    pl_link_message message;
    pl_status why;
    if (pl_link_state_of(link, &why) != PL_LINK_OPEN) {
        pl_link_close(link, PL_LINK_RECALLED, &why);
    } else if (!pl_link_peek(link, &message)) {
        return false;
    } else if (read_offer(&message, &offer)) {
        pl_link_pop(link);
        admit(h, link, &offer);
    } else {
        pl_fail(&why, PL_INVALID, "a host's offer makes no sense; install one build on every host");
        refuse(link, PL_LINK_DISMISSED, &why);
    }
    return true;
}

static void free_abandoned_seats(pl_hosts *h) {
    for (uint32_t s = 1; s < h->config.count; s++) {
        pl_seat *seat = &h->seats[s];
        pl_status why;
        if (!seat->link || pl_link_state_of(seat->link, &why) == PL_LINK_OPEN) continue;
        pl_log(PL_WARNING, "%s has left again: %s", pl_hosts_title(h, s).text, why.text);
        pl_link_close(seat->link, PL_LINK_RECALLED, &why);
        seat->link = NULL;
    }
}

static bool all_are_seated(const pl_hosts *h) {
    for (uint32_t s = 1; s < h->config.count; s++)
        if (!h->seats[s].link) return false;
    return true;
}

static pl_buffer list_missing(const pl_hosts *h) {
    pl_buffer list = {0};
    for (uint32_t s = 1; s < h->config.count; s++)
        if (!h->seats[s].link)
            pl_buffer_printf(&list, "%s%s", list.size ? ", " : "", pl_hosts_title(h, s).text);
    return list;
}

static bool is_cancelled(const pl_hosts *h) {
    return h->config.cancelled && *h->config.cancelled;
}

static bool fail_to_gather(const pl_hosts *h, pl_status *st) {
    if (is_cancelled(h)) return pl_fail(st, PL_CANCELLED, "the other hosts are no longer wanted");
    pl_buffer missing = list_missing(h);
    pl_status refusal = pl_net_last_refusal(h->net);
    pl_fail(st, PL_IO, "%.600s did not join on port %u within %u s; %s", pl_buffer_text(&missing),
            h->config.port, h->config.join_seconds,
            refusal.code != PL_OK
                ? refusal.text
                : "check that it has started and that no firewall blocks the port, or raise --join-timeout");
    pl_buffer_free(&missing);
    return false;
}

bool pl_hosts_gather(pl_hosts *h, pl_status *st) {
    free_abandoned_seats(h);
    if (all_are_seated(h)) return true;
    pl_buffer missing = list_missing(h);
    pl_log(PL_INFO, "waiting on port %u for %s", h->config.port, pl_buffer_text(&missing));
    pl_buffer_free(&missing);

    int64_t deadline_ns = pl_now_ns() + h->config.join_seconds * PL_SECOND_NS;
    pl_link *arrivals[PL_MAX_RANKS];
    uint32_t count = 0;
    for (;;) {
        while (count < PL_MAX_RANKS && (arrivals[count] = pl_net_accept(h->net))) count++;
        free_abandoned_seats(h);
        for (uint32_t i = count; i-- > 0;)
            if (admit_if_offered(h, arrivals[i])) arrivals[i] = arrivals[--count];
        free_abandoned_seats(h);
        if (all_are_seated(h) || pl_now_ns() >= deadline_ns || is_cancelled(h)) break;
        pl_net_wait(h->net, deadline_ns);
    }
    while (count > 0) pl_link_close(arrivals[--count], PL_LINK_RECALLED, &(pl_status){0});
    if (!all_are_seated(h)) return fail_to_gather(h, st);
    for (uint32_t s = 1; s < h->config.count; s++) h->seats[s].is_planned = true;
    return true;
}

void pl_hosts_note_leaving(pl_hosts *h, uint32_t seat) {
    pl_log(PL_INFO, "%s has been told to stop", pl_hosts_title(h, seat).text);
    h->one_is_leaving = true;
    h->config.on_leave();
}

static void empty_seats(pl_hosts *h, pl_link_state state, const pl_status *why) {
    for (uint32_t s = 1; h && s < h->config.count; s++) {
        if (h->seats[s].link) pl_link_close(h->seats[s].link, state, why);
        h->seats[s].link = NULL;
    }
}

void pl_hosts_recall(pl_hosts *h, const pl_status *cause) {
    empty_seats(h, PL_LINK_RECALLED, cause);
}

void pl_hosts_dismiss(pl_hosts *h, const pl_status *outcome) {
    empty_seats(h, PL_LINK_DISMISSED, outcome);
    for (pl_link *spare; h && (spare = pl_net_accept(h->net));)
        pl_link_close(spare, PL_LINK_DISMISSED, outcome);
}

void pl_hosts_close(pl_hosts *h) {
    if (h) pl_net_close(h->net);
    free(h);
}
