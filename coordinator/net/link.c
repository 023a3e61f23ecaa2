/* link.c: one link's two queues of frames, its deadlines and its end. A link is freed once its owner and its
 * connection have both gone. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "coordinator/net/address.h"
#include "coordinator/net/inside.h"

#define PARTING_TICKS PL_TICKS_A_SECOND /* for the joiner to read the farewell, and hang up */
#define HEADER_BYTES (2 * sizeof(uint32_t))

typedef struct {
    uint32_t recalls; /* or else dismisses */
    pl_status why;
} farewell;

static pl_frame *make_frame(uint32_t kind, size_t bytes) {
    pl_frame *frame = bytes <= UINT32_MAX ? malloc(sizeof *frame + bytes) : NULL;
    if (frame) *frame = (pl_frame){.kind = kind, .bytes = (uint32_t)bytes};
    return frame;
}

static void push(pl_frame_queue *q, pl_frame *frame) {
    STAILQ_INSERT_TAIL(&q->frames, frame, in_queue);
    q->count++;
}

static void drop_oldest(pl_frame_queue *q) {
    pl_frame *frame = STAILQ_FIRST(&q->frames);
    STAILQ_REMOVE_HEAD(&q->frames, in_queue);
    q->count--;
    free(frame);
}

static void drop_all(pl_frame_queue *q) {
    while (q->count > 0) drop_oldest(q);
}

static void wake_thread(const pl_link *link) {
    eventfd_write(link->net->alarm, 1);
}

pl_link *pl_link_create(pl_net *net) {
    pl_link *link = malloc(sizeof *link);
    if (!link) return NULL;
    *link = (pl_link){.net = net, .connection.fd = -1};
    STAILQ_INIT(&link->outbox.frames);
    STAILQ_INIT(&link->inbox.frames);
    TAILQ_INSERT_TAIL(&net->links, link, in_net);
    return link;
}

void pl_link_destroy(pl_link *link) {
    TAILQ_REMOVE(&link->net->links, link, in_net);
    pl_connection_close(&link->connection);
    drop_all(&link->outbox);
    drop_all(&link->inbox);
    if (link->addresses) freeaddrinfo(link->addresses);
    free(link->arriving);
    free(link);
}

/* Sending. Whoever has a frame sends it, so a step does not wait for the net's thread to wake. */

static void send_what_fits(pl_link *link) {
    while (link->outbox.count > 0) {
        const pl_frame *frame = STAILQ_FIRST(&link->outbox.frames);
        if (pl_connection_send(&link->connection, (const char *)frame + offsetof(pl_frame, kind),
                               HEADER_BYTES + frame->bytes, &link->sent_bytes) == PL_WOULD_BLOCK)
            return;
        /* If it broke, reading tells why, after whatever the other end still said. */
        drop_oldest(&link->outbox);
        link->sent_bytes = 0;
    }
}

static bool add_to_outbox(pl_link *link, uint32_t kind, const void *data, size_t bytes) {
    pl_frame *frame = make_frame(kind, bytes);
    if (!frame) return false;
    if (bytes > 0) memcpy(frame->body, data, bytes);
    push(&link->outbox, frame);
    send_what_fits(link);
    if (link->outbox.count > 0) wake_thread(link);
    return true;
}

void pl_link_queue(pl_link *link, uint32_t kind, const void *data, size_t bytes) {
    if (link->outbox.count == PL_QUEUE_FRAMES) pl_link_lose(link, "it has stopped reading");
    if (!pl_link_has_ended(link) && !add_to_outbox(link, kind, data, bytes))
        pl_link_lose(link, "this host is out of memory");
}

/* The end */

static bool is_parting(const pl_link *link) {
    return link->state > PL_LINK_LOST && link->net->config.listens && link->secured;
}

void pl_link_end(pl_link *link, pl_link_state state, const pl_status *why) {
    if (pl_link_has_ended(link)) return;
    link->state = state;
    link->why = *why;
    link->quiet_ticks = 0;
    if (is_parting(link)) {
        farewell last = {.recalls = state == PL_LINK_RECALLED, .why.code = why->code};
        snprintf(last.why.text, sizeof last.why.text, "%s", why->text);
        add_to_outbox(link, PL_FAREWELL_KIND, &last, sizeof last);
    }
    if (link->claimed) eventfd_write(link->net->doorbell, 1);
    wake_thread(link);
}

void pl_link_lose(pl_link *link, const char *cause) {
    pl_status why = {0};
    pl_fail(&why, PL_UNAVAILABLE, "%s", cause);
    pl_link_end(link, PL_LINK_LOST, &why);
}

/* Closing with bytes unread would reset the connection, and could take the farewell with it. */
static void await_hang_up(pl_link *link) {
    char unwanted[4096];
    send_what_fits(link);
    ssize_t count = recv(link->connection.fd, unwanted, sizeof unwanted, 0);
    if (count == 0 || (count < 0 && errno != EAGAIN)) pl_connection_close(&link->connection);
}

/* One that has not proved itself may refuse a host, but cannot tell it that all is well. */
static void hear_farewell(pl_link *link, const pl_frame *frame) {
    farewell last;
    pl_status why = {0};
    if (!pl_link_message_read(&(pl_link_message){.data = frame->body, .bytes = frame->bytes}, &last,
                              sizeof last)) {
        pl_link_lose(link, "it sent something that is no frame");
        return;
    }
    if (last.why.code != PL_OK || !link->proved)
        pl_fail(&why, last.why.code == PL_INVALID ? PL_INVALID : PL_UNAVAILABLE, "%.*s",
                (int)sizeof last.why.text, last.why.text);
    pl_link_end(link, last.recalls ? PL_LINK_RECALLED : PL_LINK_DISMISSED, &why);
}

/* Receiving */

static bool can_receive(const pl_link *link) {
    return link->secured && !pl_link_has_ended(link) && link->inbox.count < PL_QUEUE_FRAMES;
}

/* A step is as large as the plan says, so a joiner takes any size from a listener that it knows. */
static size_t longest_frame(const pl_link *link) {
    if (link->net->config.listens) return link->proved ? PL_JOINERS_FRAME_BYTES : PL_OPENING_FRAME_BYTES;
    return link->proved ? UINT32_MAX : sizeof(farewell);
}

static pl_transit receive_frame(pl_link *link, pl_status *why) {
    if (!link->arriving) {
        pl_transit outcome =
            pl_connection_receive(&link->connection, link->header, HEADER_BYTES, &link->received_bytes, why);
        if (outcome != PL_DONE) return outcome;
        link->received_bytes = 0;
        bool fits = link->header[1] <= longest_frame(link);
        link->arriving = fits ? make_frame(link->header[0], link->header[1]) : NULL;
        if (!link->arriving) {
            pl_fail(why, PL_UNAVAILABLE, "it sent a frame of %u bytes, for which there is no room",
                    link->header[1]);
            return PL_BROKEN;
        }
    }
    return pl_connection_receive(&link->connection, link->arriving->body, link->arriving->bytes,
                                 &link->received_bytes, why);
}

static void take_frame(pl_link *link) {
    pl_frame *frame = link->arriving;
    link->arriving = NULL;
    link->received_bytes = 0;
    if (link->proved) link->quiet_ticks = 0;
    if (frame->kind == PL_FAREWELL_KIND && !link->net->config.listens) {
        hear_farewell(link, frame);
    } else if (!link->proved) {
        pl_opening_hear(link, frame);
    } else if (frame->kind != 0) {
        push(&link->inbox, frame);
        eventfd_write(link->net->doorbell, 1);
        return;
    }
    free(frame);
}

static void receive_some(pl_link *link) {
    for (int turn = 0; turn < PL_QUEUE_FRAMES && can_receive(link); turn++) {
        pl_status why = {0};
        pl_transit outcome = receive_frame(link, &why);
        if (outcome == PL_BROKEN) pl_link_end(link, PL_LINK_LOST, &why);
        if (outcome != PL_DONE) return;
        take_frame(link);
    }
}

/* For the net's thread */

void pl_link_dial_next(pl_link *link, const pl_status *obstacle) {
    pl_status why = *obstacle;
    pl_connection_close(&link->connection);
    link->quiet_ticks = 0;
    while (link->untried) {
        const struct addrinfo *address = link->untried;
        link->untried = address->ai_next;
        pl_status failure = {0};
        if (pl_connection_dial(&link->connection, &link->net->credentials, link->host, address, &failure))
            return;
        if (why.code == PL_OK) why = failure;
    }
    pl_link_end(link, PL_LINK_LOST, &why);
}

/* Nobody else touches a session until it is secured, so strangers' handshakes need not hold up a step. */
static void secure(pl_link *link) {
    pl_status why = {0};
    pthread_mutex_unlock(&link->net->lock);
    pl_transit outcome = pl_connection_secure(&link->connection, &why);
    pthread_mutex_lock(&link->net->lock);
    if (pl_link_has_ended(link) || outcome == PL_WOULD_BLOCK) return;
    if (outcome == PL_DONE) {
        link->secured = true;
        pl_opening_begin(link);
    } else if (why.code == PL_INVALID) {
        pl_link_end(link, PL_LINK_DISMISSED, &why);
    } else {
        pl_link_dial_next(link, &why);
    }
}

short pl_link_awaited_events(const pl_link *link) {
    if (!link->secured) return link->connection.writes_next ? POLLOUT : POLLIN;
    return (short)((can_receive(link) || is_parting(link) ? POLLIN : POLLRDHUP) |
                   (link->outbox.count > 0 ? POLLOUT : 0));
}

bool pl_link_has_work(const pl_link *link) {
    if (link->connection.fd < 0) return false;
    if (pl_link_has_ended(link)) return !is_parting(link);
    return can_receive(link) && gnutls_record_check_pending(link->connection.session) > 0;
}

void pl_link_advance(pl_link *link, short events) {
    if (is_parting(link)) {
        await_hang_up(link);
    } else if (pl_link_has_ended(link)) {
        pl_connection_close(&link->connection);
    } else if (!link->secured) {
        secure(link);
    } else if (!can_receive(link) && (events & ~POLLOUT)) {
        pl_link_lose(link, "its connection closed");
    } else {
        send_what_fits(link);
        receive_some(link);
    }
}

/* Ticks are counted, not timed, so that suspending a whole job does not look like silence. Until a link is
 * open nothing resets the count, so the whole opening has one deadline. */
void pl_link_tick(pl_link *link) {
    uint32_t seconds = link->net->config.silence_seconds;
    if (pl_link_has_ended(link)) {
        if (++link->quiet_ticks > PARTING_TICKS) pl_connection_close(&link->connection);
    } else if (link->inbox.count < PL_QUEUE_FRAMES && ++link->quiet_ticks > seconds * PL_TICKS_A_SECOND) {
        pl_status why = {0};
        pl_fail(&why, PL_UNAVAILABLE, "it has been silent for %u s (--host-timeout)", seconds);
        if (link->secured) {
            pl_link_end(link, PL_LINK_LOST, &why);
        } else {
            pl_link_dial_next(link, &why);
        }
    } else if (link->state == PL_LINK_OPEN && link->outbox.count == 0) {
        pl_link_queue(link, 0, NULL, 0);
    }
}

/* For the owner */

pl_link_state pl_link_state_of(pl_link *link, pl_status *why) {
    pthread_mutex_lock(&link->net->lock);
    pl_link_state state = link->state;
    *why = link->why;
    pthread_mutex_unlock(&link->net->lock);
    return state;
}

bool pl_link_find_interface(pl_link *link, char name[IF_NAMESIZE]) {
    return pl_address_find_interface(link->connection.peer, name);
}

void pl_link_send(pl_link *link, uint32_t kind, const void *data, size_t bytes) {
    pthread_mutex_lock(&link->net->lock);
    PL_ASSERT(link->state != PL_LINK_OPENING);
    pl_link_queue(link, kind, data, bytes);
    pthread_mutex_unlock(&link->net->lock);
}

bool pl_link_peek(pl_link *link, pl_link_message *oldest) {
    pthread_mutex_lock(&link->net->lock);
    const pl_frame *frame = STAILQ_FIRST(&link->inbox.frames);
    if (frame) *oldest = (pl_link_message){.kind = frame->kind, .data = frame->body, .bytes = frame->bytes};
    pthread_mutex_unlock(&link->net->lock);
    return frame != NULL;
}

void pl_link_pop(pl_link *link) {
    pthread_mutex_lock(&link->net->lock);
    if (link->inbox.count == PL_QUEUE_FRAMES) wake_thread(link);
    drop_oldest(&link->inbox);
    pthread_mutex_unlock(&link->net->lock);
}

bool pl_link_message_read(const pl_link_message *parcel, void *to, size_t bytes) {
    if (parcel->bytes == bytes) memcpy(to, parcel->data, bytes);
    return parcel->bytes == bytes;
}

void pl_link_close(pl_link *link, pl_link_state state, const pl_status *why) {
    pl_net *net = link->net;
    pthread_mutex_lock(&net->lock);
    link->claimed = false;
    pl_link_end(link, state, why);
    wake_thread(link);
    pthread_mutex_unlock(&net->lock);
}
