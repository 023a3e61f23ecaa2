/* gate.c: listens, and runs the loop that every connection's bytes pass through. */
#include "coordinator/api/grpc/gate.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/base/log.h"
#include "coordinator/api/grpc/passage.h"
#include "coordinator/net/address.h"

#define EVENTS_IN_A_TURN 64
#define TICK_MS 100

struct pl_gate {
    pl_frontend *frontend;
    pl_passage_set passages; /* an event carries the ledger, the address of `listener`, or a passage's side */
    int listener;
    uint32_t backlog;
    bool listening; /* epoll watches the listener */
    bool resting;   /* after an error, until the next tick */
    pthread_t thread;
    _Atomic int64_t closed_ns, stopped_ns; /* 0 until then */
    int64_t ending_ns;                     /* when the loop saw that the drain was over, or 0 */
};

size_t pl_gate_connection_bytes(const pl_frontend_config *config) {
    return pl_passage_host_bytes(config->tls);
}

/* Accepting */

static bool watch(pl_gate *gate, int fd, void *source) {
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = source};
    return epoll_ctl(gate->passages.epoll, EPOLL_CTL_ADD, fd, &event) == 0;
}

/* The limit on connections may be lowered after the start. */
static bool fit_backlog(pl_gate *gate) {
    uint32_t backlog = pl_port_backlog(gate->frontend->config.max_connections[PL_GRPC_PORT]);
    if (backlog != gate->backlog && listen(gate->listener, (int)backlog) != 0) return false;
    gate->backlog = backlog;
    return true;
}

/* The client that waits would wake the loop again at once, so the listener is left alone for a tick. */
static void rest_listener(pl_gate *gate, int error) {
    if (!atomic_exchange(&gate->frontend->ports[PL_GRPC_PORT].dead, true))
        pl_log(PL_ERROR, "the gRPC port takes no connections: %s", strerror(error));
    gate->resting = true;
}

static void update_listening(pl_gate *gate) {
    bool wanted = !gate->resting && !gate->closed_ns && pl_roster_has_room(&gate->passages);
    if (wanted == gate->listening) return;
    if (wanted && !watch(gate, gate->listener, &gate->listener)) {
        rest_listener(gate, errno);
        return;
    }
    if (!wanted) epoll_ctl(gate->passages.epoll, EPOLL_CTL_DEL, gate->listener, NULL);
    gate->listening = wanted;
}

/* Other errors are those of the one connection. */
static bool is_listeners_error(int error) {
    return error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM || error == EINVAL ||
           error == EBADF || error == ENOTSOCK;
}

/* No more at a time than the spare room holds, so that each is heard before another can displace it. */
static void accept_clients(pl_gate *gate) {
    uint32_t most = pl_gate_spare_limit(&gate->frontend->config);
    for (uint32_t taken = 0; taken < most && pl_roster_has_room(&gate->passages); taken++) {
        struct sockaddr_storage address = {0};
        int socket = accept4(gate->listener, (struct sockaddr *)&address, &(socklen_t){sizeof address},
                             SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (socket < 0) {
            int error = errno;
            /* A want of descriptors is reported even if nobody waits, which only the first try rules out. */
            if (taken > 0 || gate->closed_ns || !is_listeners_error(error)) return;
            if (error != EMFILE || !pl_roster_evict(&gate->passages)) rest_listener(gate, error);
            return;
        }
        if (atomic_exchange(&gate->frontend->ports[PL_GRPC_PORT].dead, false))
            pl_log(PL_INFO, "the gRPC port takes connections again");
        pl_roster_admit(&gate->passages, socket, &address);
    }
}

/* The loop */

static void hear_news(pl_ledger *ledger) {
    eventfd_read(ledger->doorbell, &(eventfd_t){0});
    for (uint32_t heard = 0; heard < EVENTS_IN_A_TURN; heard++) {
        pl_passage *p = pl_ledger_next_news(ledger);
        if (!p) return;
        pl_passage_resume(p);
    }
    eventfd_write(ledger->doorbell, 1); /* the rest wait until the sockets have had their turn */
}

static void take_turn(pl_gate *gate) {
    pl_passage_set *set = &gate->passages;
    update_listening(gate);
    bool has_deadlines = set->open_count + set->closing_count > 0 || gate->resting;
    struct epoll_event events[EVENTS_IN_A_TURN];
    int wait_ms = set->awaiting_count > 0 ? 0 : has_deadlines ? TICK_MS : -1;
    int count = epoll_wait(set->epoll, events, PL_COUNT(events), wait_ms);
    for (int i = 0; i < count; i++) {
        void *source = events[i].data.ptr;
        if (source == set->ledger) {
            hear_news(set->ledger);
        } else if (source == &gate->listener) {
            accept_clients(gate);
        } else {
            pl_passage_serve(source, events[i].events);
        }
    }
    pl_roster_shake_hands(set);
    pl_passages_reap(set);
}

/* Clients have had time to hang up since the port closed, but not to take what the library wrote last. */
static bool is_done(const pl_gate *gate, int64_t now_ns) {
    if (!gate->stopped_ns) return false;
    const pl_passage *p;
    LIST_FOREACH(p, &gate->passages.open, in_set) {
        if (p->stage == PL_RELAYING && now_ns < gate->stopped_ns + PL_LINGER_NS) return false;
        if (p->stage == PL_PARTING && now_ns < gate->closed_ns + PL_LINGER_NS) return false;
    }
    return true;
}

/* The library ends neither a call nor a connection in the middle of a write, so a server that stops would
 * wait for a client that does not read. */
static void close_unread(pl_gate *gate, int64_t now_ns) {
    if (!gate->closed_ns && !gate->frontend->drain_expired) return;
    if (!gate->ending_ns) gate->ending_ns = now_ns;
    if (now_ns - gate->ending_ns < 2 * PL_LINGER_NS) return;
    for (pl_passage *p = LIST_FIRST(&gate->passages.open), *next; p; p = next) {
        next = LIST_NEXT(p, in_set);
        if (p->peer && p->peer->blocked) pl_passage_close(p);
    }
}

static void *run_loop(void *context) {
    pthread_setname_np(pthread_self(), "grpc-gate");
    pl_gate *gate = context;
    for (int64_t now_ns = 0, tick_ns = 0; !is_done(gate, now_ns);) {
        take_turn(gate);
        now_ns = pl_now_ns();
        if (now_ns < tick_ns) continue;
        tick_ns = now_ns + TICK_MS * PL_MILLISECOND_NS;
        gate->resting = false;
        if (!gate->closed_ns) fit_backlog(gate);
        close_unread(gate, now_ns);
        pl_roster_tend(&gate->passages, now_ns);
    }
    return NULL;
}

/* Starting and stopping */

static bool start_listening(pl_gate *gate, uint16_t *port, pl_status *st) {
    pl_passage_set *set = &gate->passages;
    gate->listener = pl_address_listen(gate->frontend->config.host, port, "--grpc-port", st);
    if (gate->listener < 0) return false;
    set->epoll = epoll_create1(EPOLL_CLOEXEC);
    gate->listening = set->epoll >= 0 && pl_port_bound_buffers(gate->listener) && fit_backlog(gate) &&
                      watch(gate, set->ledger->doorbell, set->ledger) &&
                      watch(gate, gate->listener, &gate->listener);
    return gate->listening || pl_fail(st, PL_IO, PL_NO_DESCRIPTOR_FORMAT, strerror(errno));
}

static bool start_loop(pl_gate *gate, pl_status *st) {
    int error = pthread_create(&gate->thread, NULL, run_loop, gate);
    return error == 0 ||
           pl_fail(st, PL_IO, "cannot start a thread: %s; raise the limit on processes", strerror(error));
}

static void destroy(pl_gate *gate) {
    pl_passage_set *set = &gate->passages;
    while (!LIST_EMPTY(&set->open)) pl_passage_abandon(LIST_FIRST(&set->open));
    while (!LIST_EMPTY(&set->closing)) pl_passage_abandon(LIST_FIRST(&set->closing));
    pl_passages_reap(set);
    pl_tls_free(&set->tls);
    if (gate->listener >= 0) close(gate->listener);
    if (set->epoll >= 0) close(set->epoll);
    free(gate);
}

pl_gate *pl_gate_start(pl_ledger *ledger, uint16_t *port, pl_gate_handover handover, pl_status *st) {
    PL_ASSERT(pl_gate_spare_limit(&ledger->frontend->config) > 0);
    pl_gate *gate = malloc(sizeof *gate);
    if (!gate) {
        pl_fail_memory(st);
        return NULL;
    }
    *gate = (pl_gate){.frontend = ledger->frontend,
                      .passages = {.ledger = ledger, .handover = handover, .epoll = -1},
                      .listener = -1};
    if (pl_tls_load(&gate->passages.tls, &gate->frontend->access, st) && start_listening(gate, port, st) &&
        start_loop(gate, st))
        return gate;
    destroy(gate);
    return NULL;
}

void pl_gate_close(pl_gate *gate) {
    if (!gate) return;
    gate->closed_ns = pl_now_ns();
    shutdown(gate->listener, SHUT_RDWR); /* refuses those who wait, and any more */
}

void pl_gate_stop(pl_gate *gate) {
    if (!gate) return;
    gate->stopped_ns = pl_now_ns();
    eventfd_write(gate->passages.ledger->doorbell, 1);
    pthread_join(gate->thread, NULL);
    destroy(gate);
}
