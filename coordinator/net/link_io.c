#include "coordinator/net/link_io.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "coordinator/net/authentication.h"

#define LINGER_TICKS PL_TICKS_PER_SECOND /* for the joiner to read the close frame, and hang up */

/* Receiving */

static bool can_receive(const pl_link *link) {
    return link->secured && !pl_link_has_ended(link) && link->inbox.count < PL_QUEUE_FRAMES;
}

/* A step is as large as the plan says, so a joiner takes any size from an authenticated listener. */
static size_t longest_frame(const pl_link *link) {
    if (link->net->config.listens) return link->authenticated ? PL_JOINERS_FRAME_BYTES : PL_PROOF_FRAME_BYTES;
    return link->authenticated ? UINT32_MAX : sizeof(pl_link_close_body);
}

static pl_io_result receive_frame(pl_link *link, pl_status *why) {
    if (!link->arriving) {
        pl_io_result outcome = pl_connection_receive(&link->connection, &link->header, PL_LINK_HEADER_BYTES,
                                                     &link->received_bytes, why);
        if (outcome != PL_DONE) return outcome;
        link->received_bytes = 0;
        bool fits = link->header.bytes <= longest_frame(link);
        link->arriving = fits ? pl_link_frame_create(link->header.kind, link->header.bytes) : NULL;
        if (!link->arriving) {
            pl_fail(why, PL_UNAVAILABLE, "it sent a frame of %u bytes, for which there is no room",
                    link->header.bytes);
            return PL_BROKEN;
        }
    }
    return pl_connection_receive(&link->connection, link->arriving->body, link->arriving->bytes,
                                 &link->received_bytes, why);
}

/* A listener that is not authenticated may refuse a joiner, but may not tell it that the node has stopped
 * cleanly. */
static void receive_close(pl_link *link, const pl_link_frame *frame) {
    pl_link_close_body last;
    pl_status why = {0};
    if (!pl_link_message_read(&(pl_link_message){.data = frame->body, .bytes = frame->bytes}, &last,
                              sizeof last)) {
        pl_link_lose(link, "it sent something that is no frame");
        return;
    }
    if (last.why.code != PL_OK || !link->authenticated)
        pl_fail(&why, last.why.code == PL_INVALID ? PL_INVALID : PL_UNAVAILABLE, "%.*s",
                (int)sizeof last.why.text, last.why.text);
    pl_link_end(link, last.recalls ? PL_LINK_RECALLED : PL_LINK_DISMISSED, &why);
}

static void take_frame(pl_link *link) {
    pl_link_frame *frame = link->arriving;
    link->arriving = NULL;
    link->received_bytes = 0;
    if (link->authenticated) link->quiet_ticks = 0;
    if (frame->kind == PL_CLOSE_FRAME && !link->net->config.listens) {
        receive_close(link, frame);
    } else if (!link->authenticated) {
        pl_authentication_receive(link, frame);
    } else if (frame->kind != PL_CONTROL_FRAME) {
        pl_link_queue_push(&link->inbox, frame);
        eventfd_write(link->net->doorbell, 1);
        return;
    }
    free(frame);
}

static void receive_some(pl_link *link) {
    for (int turn = 0; turn < PL_QUEUE_FRAMES && can_receive(link); turn++) {
        pl_status why = {0};
        pl_io_result outcome = receive_frame(link, &why);
        if (outcome == PL_BROKEN) pl_link_end(link, PL_LINK_LOST, &why);
        if (outcome != PL_DONE) return;
        take_frame(link);
    }
}

/* Connecting */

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

/* No other thread touches a session until it is secured. So the lock is released meanwhile, and handshakes
 * that anyone can start do not hold up a step. */
static void secure(pl_link *link) {
    pl_status why = {0};
    pthread_mutex_unlock(&link->net->lock);
    pl_io_result outcome = pl_connection_secure(&link->connection, &why);
    pthread_mutex_lock(&link->net->lock);
    if (pl_link_has_ended(link) || outcome == PL_WOULD_BLOCK) return;
    if (outcome == PL_DONE) {
        link->secured = true;
        pl_authentication_begin(link);
    } else if (why.code == PL_INVALID) {
        pl_link_end(link, PL_LINK_DISMISSED, &why);
    } else {
        pl_link_dial_next(link, &why);
    }
}

/* Closing with unread bytes would reset the connection, and the joiner could lose the close frame. */
static void await_hang_up(pl_link *link) {
    char unwanted[4096];
    pl_link_flush(link);
    ssize_t count = recv(link->connection.fd, unwanted, sizeof unwanted, 0);
    if (count == 0 || (count < 0 && errno != EAGAIN)) pl_connection_close(&link->connection);
}

/* Events and ticks */

short pl_link_awaited_events(const pl_link *link) {
    if (!link->secured) return link->connection.writes_next ? POLLOUT : POLLIN;
    return (short)((can_receive(link) || pl_link_is_lingering(link) ? POLLIN : POLLRDHUP) |
                   (link->outbox.count > 0 ? POLLOUT : 0));
}

bool pl_link_has_work(const pl_link *link) {
    if (link->connection.fd < 0) return false;
    if (pl_link_has_ended(link)) return !pl_link_is_lingering(link);
    return can_receive(link) && gnutls_record_check_pending(link->connection.session) > 0;
}

void pl_link_advance(pl_link *link, short events) {
    if (pl_link_is_lingering(link)) {
        await_hang_up(link);
    } else if (pl_link_has_ended(link)) {
        pl_connection_close(&link->connection);
    } else if (!link->secured) {
        secure(link);
    } else if (!can_receive(link) && (events & ~POLLOUT)) {
        pl_link_lose(link, "its connection closed");
    } else {
        pl_link_flush(link);
        receive_some(link);
    }
}

/* Silence is measured in ticks and not by the clock, so that suspending a whole job does not look like
 * silence. Until a link is open nothing resets the count, so the handshake and the proofs share one
 * deadline. */
void pl_link_tick(pl_link *link) {
    uint32_t seconds = link->net->config.silence_seconds;
    if (pl_link_has_ended(link)) {
        if (++link->quiet_ticks > LINGER_TICKS) pl_connection_close(&link->connection);
    } else if (link->inbox.count < PL_QUEUE_FRAMES && ++link->quiet_ticks > seconds * PL_TICKS_PER_SECOND) {
        pl_status why = {0};
        pl_fail(&why, PL_UNAVAILABLE, "it has been silent for %u s (--host-timeout)", seconds);
        if (link->secured) {
            pl_link_end(link, PL_LINK_LOST, &why);
        } else {
            pl_link_dial_next(link, &why);
        }
    } else if (link->state == PL_LINK_OPEN && link->outbox.count == 0) {
        pl_link_send_frame(link, PL_CONTROL_FRAME, NULL, 0);
    }
}
