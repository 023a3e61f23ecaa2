#include "coordinator/api/grpc/tunnel.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#define OUTPUT_BYTES (8 * PL_KIB)
/* The send buffer of each half of the pair. Linux doubles it, and lets a write exceed that by half. */
#define PAIR_SEND_BYTES (8 * PL_KIB)
#define PAIR_BYTES (PAIR_SEND_BYTES * 2 * 3 + 4 * PL_KIB)
#define HANG_UPS (EPOLLRDHUP | EPOLLHUP | EPOLLERR)

struct pl_tunnel_buffers {
    size_t input_start, input_approved, input_end; /* those up to `input_approved` may go to gRPC */
    size_t output_start, output_end;
    /* Part of a frame's header may be left from the read before. */
    uint8_t input[PL_FRAME_HEADER_BYTES + PL_DOWNSTREAM_READ_BYTES];
    uint8_t output[OUTPUT_BYTES];
};

size_t pl_tunnel_host_bytes(bool tls) {
    return sizeof(pl_tunnel) + sizeof(pl_tunnel_buffers) + sizeof(pl_peer) + PAIR_BYTES +
           (tls ? PL_TLS_CONNECTION_BYTES : 0);
}

static void enter_stage(pl_tunnel *t, pl_tunnel_stage stage) {
    t->stage = stage;
    t->stage_ns = pl_now_ns();
}

/* Watching */

/* A socket that wants no events is removed from the epoll, which would otherwise still report a hang-up.
 * Closing it would not be enough, since a rank that is being spawned may hold a copy for a moment. */
static bool watch(pl_tunnel_end *end, uint32_t events) {
    if (events == end->watched) return true;
    pl_tunnel *t = end->tunnel;
    int operation = events == 0 ? EPOLL_CTL_DEL : end->watched == 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;
    struct epoll_event event = {.events = events, .data.ptr = end};
    if (epoll_ctl(t->set->epoll, operation, end == &t->upstream_end ? t->upstream : t->downstream.socket,
                  &event) != 0)
        return false;
    end->watched = events;
    return true;
}

/* The watch is one-shot, so that a handshake which is ready but has not been run does not keep waking the
 * loop. */
static void watch_handshake(pl_tunnel *t, uint32_t events) {
    t->downstream_end.watched &= EPOLLONESHOT; /* the last event has disarmed the rest */
    if (!watch(&t->downstream_end, events | EPOLLRDHUP | EPOLLONESHOT)) pl_tunnel_close(t);
}

static void set_handshake_ready(pl_tunnel *t, bool ready) {
    int change = ready - t->handshake_ready;
    t->set->ready_count += change;
    t->set->ready_by_source[t->source] += change;
    t->handshake_ready = ready;
}

/* Closing */

/* gRPC ends the connection's calls once it reads the end. Whatever it still writes is discarded. */
static void release_peer(pl_tunnel *t) {
    if (!t->peer) return;
    pl_peer_retire(t->peer, false, &(uint32_t){0});
    pl_peer_release(t->peer);
    t->peer = NULL;
    if (t->upstream >= 0) shutdown(t->upstream, SHUT_WR);
}

static void close_upstream(pl_tunnel *t) {
    if (t->upstream < 0) return;
    watch(&t->upstream_end, 0);
    close(t->upstream);
    t->upstream = -1;
}

static void finish_closing(pl_tunnel *t) {
    close_upstream(t);
    LIST_REMOVE(t, in_set);
    LIST_INSERT_HEAD(&t->set->closed, t, in_set);
    t->set->closing_count--;
    enter_stage(t, PL_TUNNEL_CLOSED);
}

void pl_tunnel_close(pl_tunnel *t) {
    if (pl_tunnel_is_closed(t)) return;
    pl_tunnel_set *set = t->set;
    pl_frontend *frontend = set->accounting->frontend;
    set_handshake_ready(t, false);
    release_peer(t);
    watch(&t->downstream_end, 0);
    /* While the server is stopping, the kernel is left to deliver the last replies to a slow client. */
    if (!frontend->stopping) pl_downstream_discard_unsent(&t->downstream);
    pl_downstream_close(&t->downstream);
    free(t->buffers);
    t->buffers = NULL;

    LIST_REMOVE(t, in_set);
    LIST_INSERT_HEAD(&set->closing, t, in_set);
    frontend->ports[PL_GRPC_PORT].connections = --set->open_count;
    set->closing_count++;
    enter_stage(t, PL_TUNNEL_CLOSING);
    if (t->upstream < 0 || !watch(&t->upstream_end, EPOLLIN)) finish_closing(t);
}

void pl_tunnel_abandon(pl_tunnel *t) {
    pl_tunnel_close(t);
    if (t->stage == PL_TUNNEL_CLOSING) finish_closing(t);
}

void pl_tunnels_reap(pl_tunnel_set *set) {
    for (pl_tunnel *t = LIST_FIRST(&set->closed), *next; t; t = next) {
        next = LIST_NEXT(t, in_set);
        free(t);
    }
    LIST_INIT(&set->closed);
}

/* Closing a socket that has unread bytes would reset it, and the client could lose the last frames. So only
 * the sending side is shut down, and the client's bytes are discarded until it hangs up. */
static void start_lingering(pl_tunnel *t) {
    release_peer(t);
    pl_downstream_end_writing(&t->downstream);
    enter_stage(t, PL_TUNNEL_LINGERING);
    if (!watch(&t->downstream_end, EPOLLIN) || (t->upstream >= 0 && !watch(&t->upstream_end, EPOLLIN)))
        pl_tunnel_close(t);
}

bool pl_tunnel_send_goaway(pl_tunnel *t) {
    if (t->stage == PL_TUNNEL_HANDSHAKING) pl_tunnel_close(t);
    if (t->stage != PL_TUNNEL_RELAYING) return true;
    uint32_t last_stream = 0;
    if (!pl_peer_retire(t->peer, true, &last_stream)) return false;
    uint8_t goaway[PL_GOAWAY_BYTES];
    size_t size = t->peer->blocked ? 0 : pl_frames_goaway(&t->outbound, last_stream, goaway);
    if (size > 0 && pl_downstream_write(&t->downstream, goaway, size) == (ssize_t)size) {
        start_lingering(t);
    } else {
        pl_tunnel_close(t);
    }
    return true;
}

/* Returns false once the other end has closed. */
static bool discard(int socket) {
    uint8_t bytes[PL_DOWNSTREAM_READ_BYTES];
    ssize_t count = recv(socket, bytes, sizeof bytes, 0);
    return count > 0 || (count < 0 && errno == EAGAIN);
}

static void discard_leftovers(pl_tunnel *t, const pl_tunnel_end *end) {
    if (end == &t->downstream_end) {
        if (t->stage == PL_TUNNEL_LINGERING && !discard(t->downstream.socket)) pl_tunnel_close(t);
    } else if (t->upstream >= 0 && !discard(t->upstream)) {
        close_upstream(t);
        if (t->stage == PL_TUNNEL_CLOSING) finish_closing(t);
    }
}

/* Relaying. Each function returns false if the connection must be closed. */

static bool has_output(const pl_tunnel *t) {
    return t->buffers->output_start < t->buffers->output_end;
}

static bool has_approved_input(const pl_tunnel *t) {
    return t->buffers->input_start < t->buffers->input_approved || t->inbound.added_bytes > 0;
}

static bool write_to_client(pl_tunnel *t) {
    pl_tunnel_buffers *b = t->buffers;
    while (has_output(t)) {
        ssize_t count =
            pl_downstream_write(&t->downstream, b->output + b->output_start, b->output_end - b->output_start);
        t->peer->blocked = count == PL_DOWNSTREAM_BLOCKED;
        if (count < 0) return t->peer->blocked;
        b->output_start += (size_t)count;
    }
    t->peer->unanswered = 0;
    t->moved_ns = pl_now_ns();
    return true;
}

static bool read_from_grpc(pl_tunnel *t) {
    pl_tunnel_buffers *b = t->buffers;
    ssize_t count = recv(t->upstream, b->output, sizeof b->output, 0);
    if (count <= 0) {
        if (count == 0 || errno != EAGAIN) close_upstream(t);
        return true;
    }
    b->output_start = 0;
    b->output_end = (size_t)count;
    t->moved_ns = pl_now_ns();
    pl_frames_follow(&t->outbound, t->peer, b->output, b->output_end);
    return write_to_client(t);
}

static bool wants_input(const pl_tunnel *t) {
    return !has_approved_input(t) && !t->inbound.held;
}

static bool read_from_client(pl_tunnel *t) {
    pl_tunnel_buffers *b = t->buffers;
    size_t left = b->input_end - b->input_start;
    PL_ASSERT(left < PL_FRAME_HEADER_BYTES);
    memmove(b->input, b->input + b->input_start, left);
    ssize_t count = pl_downstream_read(&t->downstream, b->input + left);
    b->input_start = b->input_approved = 0;
    b->input_end = left + (size_t)PL_MAX(count, 0);
    return count != PL_DOWNSTREAM_BROKEN;
}

/* If gRPC has closed its end, these bytes are dropped, and what it last wrote still goes to the client. */
static void send_approved(pl_tunnel *t) {
    pl_tunnel_buffers *b = t->buffers;
    pl_inbound_frames *in = &t->inbound;
    size_t approved = b->input_approved - b->input_start;
    struct iovec pieces[] = {
        {.iov_base = b->input + b->input_start, .iov_len = approved},
        {.iov_base = in->added + sizeof in->added - in->added_bytes, .iov_len = in->added_bytes}};
    ssize_t count = sendmsg(t->upstream, &(struct msghdr){.msg_iov = pieces, .msg_iovlen = 2}, MSG_NOSIGNAL);
    size_t sent = count >= 0 ? (size_t)count : errno == EAGAIN ? 0 : approved + in->added_bytes;
    b->input_start += PL_MIN(sent, approved);
    in->added_bytes -= pl_sub(sent, approved);
}

static bool write_to_grpc(pl_tunnel *t) {
    pl_tunnel_buffers *b = t->buffers;
    if (!t->outbound.begun) {
        t->inbound.held = true; /* until gRPC has written the SETTINGS that the proxy acknowledges */
        return true;
    }
    if (has_approved_input(t)) send_approved(t);
    while (!has_approved_input(t)) {
        b->input_approved +=
            pl_frames_inspect(&t->inbound, t->peer, b->input + b->input_start, b->input_end - b->input_start);
        if (t->inbound.broken) return false;
        if (!has_approved_input(t)) break;
        send_approved(t);
    }
    return true;
}

static bool watch_both_ends(pl_tunnel *t) {
    uint32_t downstream = EPOLLRDHUP | (wants_input(t) ? EPOLLIN : 0) | (has_output(t) ? EPOLLOUT : 0);
    uint32_t upstream = (has_output(t) ? 0 : EPOLLIN) | (has_approved_input(t) ? EPOLLOUT : 0);
    return watch(&t->downstream_end, downstream) && watch(&t->upstream_end, upstream);
}

void pl_tunnel_resume(pl_tunnel *t) {
    if (t->upstream < 0) {
        start_lingering(t);
    } else if (t->peer->dropped || !write_to_grpc(t) || !watch_both_ends(t)) {
        pl_tunnel_close(t);
    }
}

/* One read for each event, so that connections take turns. */
static void relay(pl_tunnel *t, const pl_tunnel_end *end, uint32_t events) {
    bool ok = true;
    if (end == &t->upstream_end) {
        ok = has_output(t) || read_from_grpc(t);
    } else if (events & HANG_UPS) {
        ok = false;
    } else {
        if (events & EPOLLOUT) ok = write_to_client(t);
        if (ok && (events & EPOLLIN) && wants_input(t)) ok = read_from_client(t);
    }
    if (ok) {
        pl_tunnel_resume(t);
    } else {
        pl_tunnel_close(t);
    }
}

/* The handshake */

static bool open_pair(pl_tunnel *t) {
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) != 0) return false;
    t->upstream = pair[0];
    bool bounded = true;
    for (size_t i = 0; i < PL_COUNT(pair); i++)
        bounded &= setsockopt(pair[i], SOL_SOCKET, SO_SNDBUF, &(int){PAIR_SEND_BYTES}, sizeof(int)) == 0;
    if (bounded && t->set->handover.take(t->set->handover.context, pair[1])) return true;
    close(pair[1]);
    return false;
}

static void start_relaying(pl_tunnel *t) {
    t->buffers = calloc(1, sizeof *t->buffers);
    t->peer =
        t->buffers ? pl_peer_create(t->set->accounting, pl_downstream_certificate(&t->downstream), t) : NULL;
    if (!t->peer || !open_pair(t)) {
        pl_tunnel_close(t);
        return;
    }
    enter_stage(t, PL_TUNNEL_RELAYING);
    t->peer->used_ns = t->moved_ns = t->stage_ns;
    relay(t, &t->downstream_end, EPOLLIN);
}

void pl_tunnel_handshake(pl_tunnel *t) {
    set_handshake_ready(t, false);
    int outcome = pl_downstream_handshake(&t->downstream);
    if (outcome == PL_DOWNSTREAM_UNTRUSTED)
        t->set->accounting->frontend->ports[PL_GRPC_PORT].refusals[PL_REFUSED_ACCESS]++;
    if (outcome == PL_DOWNSTREAM_BLOCKED) {
        watch_handshake(t, pl_downstream_waits_to_write(&t->downstream) ? EPOLLOUT : EPOLLIN);
    } else if (outcome == 0) {
        start_relaying(t);
    } else {
        pl_tunnel_close(t);
    }
}

void pl_tunnel_serve(pl_tunnel_end *end, uint32_t events) {
    pl_tunnel *t = end->tunnel;
    if (t->stage == PL_TUNNEL_RELAYING) {
        relay(t, end, events);
    } else if (t->stage != PL_TUNNEL_HANDSHAKING) {
        discard_leftovers(t, end);
    } else if (events & HANG_UPS) {
        pl_tunnel_close(t);
    } else if (t->downstream.session) {
        set_handshake_ready(t, true);
    } else {
        start_relaying(t);
    }
}

void pl_tunnel_open(pl_tunnel_set *set, int socket, uint32_t source) {
    pl_tunnel *t = malloc(sizeof *t);
    if (!t) {
        close(socket);
        return;
    }
    *t = (pl_tunnel){.set = set,
                     .opened_ns = pl_now_ns(),
                     .source = source,
                     .upstream = -1,
                     .downstream_end = {.tunnel = t},
                     .upstream_end = {.tunnel = t}};
    LIST_INSERT_HEAD(&set->open, t, in_set);
    set->accounting->frontend->ports[PL_GRPC_PORT].connections = ++set->open_count;
    /* The client speaks first, so a silent one costs gRPC nothing. */
    if (pl_downstream_open(&t->downstream, socket, &set->tls)) {
        watch_handshake(t, EPOLLIN);
    } else {
        pl_tunnel_close(t);
    }
}
