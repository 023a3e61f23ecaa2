/* passage.c: one connection's bytes, between its client and gRPC. Each direction has one buffer, and takes no
 * more until that has gone on, so whoever is slow holds up only this connection. */
#include "coordinator/api/grpc/passage.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#define OUTPUT_BYTES (8 * PL_KIB)
/* For each direction of the pair. Linux doubles it, and lets a write pass that by half. */
#define PAIR_SEND_BYTES (8 * PL_KIB)
#define PAIR_BYTES (PAIR_SEND_BYTES * 2 * 3 + 4 * PL_KIB)
#define HANG_UPS (EPOLLRDHUP | EPOLLHUP | EPOLLERR)

struct pl_passage_bytes {
    size_t input_start, input_cleared, input_end; /* gRPC may have those up to `input_cleared` */
    size_t output_start, output_end;
    uint8_t input[PL_FRAME_HEADER_BYTES + PL_WIRE_READ_BYTES]; /* part of a header may be left from before */
    uint8_t output[OUTPUT_BYTES];
};

size_t pl_passage_host_bytes(bool tls) {
    return sizeof(pl_passage) + sizeof(pl_passage_bytes) + sizeof(pl_peer) + PAIR_BYTES +
           (tls ? PL_TLS_CONNECTION_BYTES : 0);
}

static void enter_stage(pl_passage *p, pl_passage_stage stage) {
    p->stage = stage;
    p->stage_ns = pl_now_ns();
}

/* Watching */

/* No events means not at all, since epoll would still report a hang-up. A rank that is being spawned may hold
 * a socket for a moment, so closing one would not do that either. */
static bool watch(pl_side *side, uint32_t events) {
    if (events == side->watched) return true;
    pl_passage *p = side->passage;
    int operation = events == 0 ? EPOLL_CTL_DEL : side->watched == 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;
    struct epoll_event event = {.events = events, .data.ptr = side};
    if (epoll_ctl(p->set->epoll, operation, side == &p->inner_side ? p->inner : p->wire.socket, &event) != 0)
        return false;
    side->watched = events;
    return true;
}

/* Once for each step, so that a connection which awaits its turn does not wake the gate. */
static void watch_greeting(pl_passage *p, uint32_t events) {
    p->outer_side.watched &= EPOLLONESHOT; /* the last event has disarmed the rest */
    if (!watch(&p->outer_side, events | EPOLLRDHUP | EPOLLONESHOT)) pl_passage_close(p);
}

static void set_awaiting_turn(pl_passage *p, bool awaits) {
    int change = awaits - p->awaits_turn;
    p->set->awaiting_count += change;
    p->set->awaiting_from[p->source] += change;
    p->awaits_turn = awaits;
}

/* Closing */

/* gRPC ends the connection's calls once it reads the end. Whatever it still writes is discarded. */
static void let_go_of_peer(pl_passage *p) {
    if (!p->peer) return;
    pl_peer_retire(p->peer, false, &(uint32_t){0});
    pl_peer_release(p->peer);
    p->peer = NULL;
    if (p->inner >= 0) shutdown(p->inner, SHUT_WR);
}

static void close_inner(pl_passage *p) {
    if (p->inner < 0) return;
    watch(&p->inner_side, 0);
    close(p->inner);
    p->inner = -1;
}

static void finish_closing(pl_passage *p) {
    close_inner(p);
    LIST_REMOVE(p, in_set);
    LIST_INSERT_HEAD(&p->set->gone, p, in_set);
    p->set->closing_count--;
    enter_stage(p, PL_GONE);
}

void pl_passage_close(pl_passage *p) {
    if (p->stage >= PL_CLOSING) return;
    pl_passage_set *set = p->set;
    pl_frontend *frontend = set->ledger->frontend;
    set_awaiting_turn(p, false);
    let_go_of_peer(p);
    watch(&p->outer_side, 0);
    /* The last answers of a server that stops may still reach a slow client. */
    if (!frontend->stopping) pl_wire_forget_unsent(&p->wire);
    pl_wire_close(&p->wire);
    free(p->bytes);
    p->bytes = NULL;

    LIST_REMOVE(p, in_set);
    LIST_INSERT_HEAD(&set->closing, p, in_set);
    frontend->ports[PL_GRPC_PORT].connections = --set->open_count;
    set->closing_count++;
    enter_stage(p, PL_CLOSING);
    if (p->inner < 0 || !watch(&p->inner_side, EPOLLIN)) finish_closing(p);
}

void pl_passage_abandon(pl_passage *p) {
    pl_passage_close(p);
    if (p->stage == PL_CLOSING) finish_closing(p);
}

void pl_passages_reap(pl_passage_set *set) {
    for (pl_passage *p = LIST_FIRST(&set->gone), *next; p; p = next) {
        next = LIST_NEXT(p, in_set);
        free(p);
    }
    LIST_INIT(&set->gone);
}

/* Closing a socket that has bytes unread would reset it, and could take the last frames from the client. */
static void part(pl_passage *p) {
    let_go_of_peer(p);
    pl_wire_end_writing(&p->wire);
    enter_stage(p, PL_PARTING);
    if (!watch(&p->outer_side, EPOLLIN) || (p->inner >= 0 && !watch(&p->inner_side, EPOLLIN)))
        pl_passage_close(p);
}

bool pl_passage_dismiss(pl_passage *p) {
    if (p->stage == PL_GREETING) pl_passage_close(p);
    if (p->stage != PL_RELAYING) return true;
    uint32_t last_stream = 0;
    if (!pl_peer_retire(p->peer, true, &last_stream)) return false;
    uint8_t goaway[PL_GOAWAY_BYTES];
    size_t size = p->peer->blocked ? 0 : pl_frames_goaway(&p->outbound, last_stream, goaway);
    if (size > 0 && pl_wire_write(&p->wire, goaway, size) == (ssize_t)size) {
        part(p);
    } else {
        pl_passage_close(p);
    }
    return true;
}

/* False at the end. */
static bool discard(int socket) {
    uint8_t bytes[PL_WIRE_READ_BYTES];
    ssize_t count = recv(socket, bytes, sizeof bytes, 0);
    return count > 0 || (count < 0 && errno == EAGAIN);
}

static void serve_leftovers(pl_passage *p, const pl_side *side) {
    if (side == &p->outer_side) {
        if (p->stage == PL_PARTING && !discard(p->wire.socket)) pl_passage_close(p);
    } else if (p->inner >= 0 && !discard(p->inner)) {
        p->stage == PL_CLOSING ? finish_closing(p) : close_inner(p);
    }
}

/* Relaying. Each function returns false if the connection must be closed. */

static bool has_output(const pl_passage *p) {
    return p->bytes->output_start < p->bytes->output_end;
}

static bool has_cleared_input(const pl_passage *p) {
    return p->bytes->input_start < p->bytes->input_cleared || p->inbound.added_bytes > 0;
}

static bool write_to_client(pl_passage *p) {
    pl_passage_bytes *b = p->bytes;
    while (has_output(p)) {
        ssize_t count = pl_wire_write(&p->wire, b->output + b->output_start, b->output_end - b->output_start);
        p->peer->blocked = count == PL_WIRE_BLOCKED;
        if (count < 0) return p->peer->blocked;
        b->output_start += (size_t)count;
    }
    p->peer->unanswered = 0;
    p->moved_ns = pl_now_ns();
    return true;
}

static bool read_from_grpc(pl_passage *p) {
    pl_passage_bytes *b = p->bytes;
    ssize_t count = recv(p->inner, b->output, sizeof b->output, 0);
    if (count <= 0) {
        if (count == 0 || errno != EAGAIN) close_inner(p);
        return true;
    }
    b->output_start = 0;
    b->output_end = (size_t)count;
    p->moved_ns = pl_now_ns();
    pl_frames_follow(&p->outbound, p->peer, b->output, b->output_end);
    return write_to_client(p);
}

static bool wants_input(const pl_passage *p) {
    return !has_cleared_input(p) && !p->inbound.held;
}

static bool read_from_client(pl_passage *p) {
    pl_passage_bytes *b = p->bytes;
    size_t left = b->input_end - b->input_start;
    PL_ASSERT(left < PL_FRAME_HEADER_BYTES);
    memmove(b->input, b->input + b->input_start, left);
    ssize_t count = pl_wire_read(&p->wire, b->input + left);
    b->input_start = b->input_cleared = 0;
    b->input_end = left + (size_t)PL_MAX(count, 0);
    return count != PL_WIRE_BROKEN;
}

/* If gRPC has closed its end, these bytes are dropped, and what it last wrote still goes to the client. */
static void send_cleared(pl_passage *p) {
    pl_passage_bytes *b = p->bytes;
    pl_inbound_frames *in = &p->inbound;
    size_t cleared = b->input_cleared - b->input_start;
    struct iovec pieces[] = {
        {.iov_base = b->input + b->input_start, .iov_len = cleared},
        {.iov_base = in->added + sizeof in->added - in->added_bytes, .iov_len = in->added_bytes}};
    ssize_t count = sendmsg(p->inner, &(struct msghdr){.msg_iov = pieces, .msg_iovlen = 2}, MSG_NOSIGNAL);
    size_t sent = count >= 0 ? (size_t)count : errno == EAGAIN ? 0 : cleared + in->added_bytes;
    b->input_start += PL_MIN(sent, cleared);
    in->added_bytes -= pl_sub(sent, cleared);
}

static bool write_to_grpc(pl_passage *p) {
    pl_passage_bytes *b = p->bytes;
    if (!p->outbound.begun) {
        p->inbound.held = true; /* until gRPC has written the settings that the gate acknowledges */
        return true;
    }
    if (has_cleared_input(p)) send_cleared(p);
    while (!has_cleared_input(p)) {
        b->input_cleared +=
            pl_frames_clear(&p->inbound, p->peer, b->input + b->input_start, b->input_end - b->input_start);
        if (p->inbound.broken) return false;
        if (!has_cleared_input(p)) break;
        send_cleared(p);
    }
    return true;
}

static bool watch_both_sides(pl_passage *p) {
    uint32_t outer = EPOLLRDHUP | (wants_input(p) ? EPOLLIN : 0) | (has_output(p) ? EPOLLOUT : 0);
    uint32_t inner = (has_output(p) ? 0 : EPOLLIN) | (has_cleared_input(p) ? EPOLLOUT : 0);
    return watch(&p->outer_side, outer) && watch(&p->inner_side, inner);
}

void pl_passage_resume(pl_passage *p) {
    if (p->inner < 0) {
        part(p);
    } else if (p->peer->dropped || !write_to_grpc(p) || !watch_both_sides(p)) {
        pl_passage_close(p);
    }
}

/* One read for each event, so that connections take turns. */
static void relay(pl_passage *p, const pl_side *side, uint32_t events) {
    bool ok = true;
    if (side == &p->inner_side) {
        ok = has_output(p) || read_from_grpc(p);
    } else if (events & HANG_UPS) {
        ok = false;
    } else {
        if (events & EPOLLOUT) ok = write_to_client(p);
        if (ok && (events & EPOLLIN) && wants_input(p)) ok = read_from_client(p);
    }
    ok ? pl_passage_resume(p) : pl_passage_close(p);
}

/* Greeting */

static bool open_pair(pl_passage *p) {
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) != 0) return false;
    p->inner = pair[0];
    bool bounded = true;
    for (size_t i = 0; i < PL_COUNT(pair); i++)
        bounded &= setsockopt(pair[i], SOL_SOCKET, SO_SNDBUF, &(int){PAIR_SEND_BYTES}, sizeof(int)) == 0;
    if (bounded && p->set->handover.take(p->set->handover.context, pair[1])) return true;
    close(pair[1]);
    return false;
}

static void start_relaying(pl_passage *p) {
    p->bytes = calloc(1, sizeof *p->bytes);
    p->peer = p->bytes ? pl_peer_create(p->set->ledger, pl_wire_certificate(&p->wire), p) : NULL;
    if (!p->peer || !open_pair(p)) {
        pl_passage_close(p);
        return;
    }
    enter_stage(p, PL_RELAYING);
    p->peer->used_ns = p->moved_ns = p->stage_ns;
    relay(p, &p->outer_side, EPOLLIN);
}

void pl_passage_shake_hands(pl_passage *p) {
    set_awaiting_turn(p, false);
    int outcome = pl_wire_shake_hands(&p->wire);
    if (outcome == PL_WIRE_UNTRUSTED)
        p->set->ledger->frontend->ports[PL_GRPC_PORT].refusals[PL_REFUSED_ACCESS]++;
    if (outcome == PL_WIRE_BLOCKED) {
        watch_greeting(p, pl_wire_waits_to_write(&p->wire) ? EPOLLOUT : EPOLLIN);
    } else {
        outcome == 0 ? start_relaying(p) : pl_passage_close(p);
    }
}

void pl_passage_serve(pl_side *side, uint32_t events) {
    pl_passage *p = side->passage;
    if (p->stage == PL_RELAYING) {
        relay(p, side, events);
    } else if (p->stage != PL_GREETING) {
        serve_leftovers(p, side);
    } else if (events & HANG_UPS) {
        pl_passage_close(p);
    } else {
        p->wire.session ? set_awaiting_turn(p, true) : start_relaying(p);
    }
}

void pl_passage_open(pl_passage_set *set, int socket, uint8_t source) {
    pl_passage *p = malloc(sizeof *p);
    if (!p) {
        close(socket);
        return;
    }
    *p = (pl_passage){.set = set,
                      .opened_ns = pl_now_ns(),
                      .source = source,
                      .inner = -1,
                      .outer_side = {.passage = p},
                      .inner_side = {.passage = p}};
    LIST_INSERT_HEAD(&set->open, p, in_set);
    set->ledger->frontend->ports[PL_GRPC_PORT].connections = ++set->open_count;
    /* The client speaks first, so a silent one costs gRPC nothing. */
    pl_wire_open(&p->wire, socket, &set->tls) ? watch_greeting(p, EPOLLIN) : pl_passage_close(p);
}
