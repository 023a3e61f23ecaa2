#include "coordinator/api/http/handshakes.h"

#include <errno.h>
#include <gnutls/gnutls.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "coordinator/net/tls.h"

/* A handshake whose wait is between these two yields to newer ones; see `next_to_run`. The second leaves time
 * to run a full port's handshakes before PL_GREETING_SECONDS. */
#define LATE_NS (750 * PL_MILLISECOND_NS)
#define URGENT_NS (6 * PL_SECOND_NS)

/* It lasts as long as its connection, whose reads pass through it. */
struct pl_handshake {
    LIST_ENTRY(pl_handshake) in_list;
    struct MHD_Connection *connection;
    gnutls_session_t session;
    pl_client *client;
    int socket;
    int64_t ready_ns;
    bool has_run, done;
    bool abandoned; /* its client has hung up, so what it sent is not worth an answer */
};

static gnutls_session_t session_of(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session;
}

static void move_to(pl_handshake_list *list, pl_handshake *h) {
    LIST_REMOVE(h, in_list);
    LIST_INSERT_HEAD(list, h, in_list);
}

/* TLS 1.3 allows handshake messages at any time, so every read of the connection is metered, and not only the
 * first ones. */
static ssize_t pull(gnutls_transport_ptr_t handshake, void *to, size_t capacity) {
    pl_handshake *h = handshake;
    return h->abandoned ? 0 : pl_client_receive(h->client, to, capacity);
}

void pl_handshake_begin(pl_handshake_set *set, struct MHD_Connection *connection, pl_client *client) {
    int socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    pl_handshake *h = client ? malloc(sizeof *h) : NULL;
    if (!h) {
        shutdown(socket, SHUT_RDWR);
        return;
    }
    *h = (pl_handshake){
        .connection = connection, .session = session_of(connection), .client = client, .socket = socket};
    LIST_INSERT_HEAD(&set->running, h, in_list);
    *pl_client_handshake(client) = h;
    pl_tls_set_reader(h->session, pull, h);
}

void pl_handshake_finish(pl_client *client) {
    pl_handshake *h = client ? *pl_client_handshake(client) : NULL;
    if (!h || h->done) return;
    h->done = true;
    LIST_REMOVE(h, in_list);
}

void pl_handshake_free(pl_client *client) {
    if (!client) return;
    pl_handshake_finish(client);
    free(*pl_client_handshake(client));
    *pl_client_handshake(client) = NULL;
}

/* A session has no description until its handshake is over. */
static bool is_over(const pl_handshake *h) {
    char *description = gnutls_session_get_desc(h->session);
    bool over = description != NULL;
    gnutls_free(description);
    return over;
}

/* epoll always reports a hang-up. Until the first step has run, it also reports a client that has shut down
 * its sending side. */
static bool watch(pl_handshake_set *set, pl_handshake *h, int operation, uint32_t events) {
    struct epoll_event wanted = {.events = events | (h->has_run ? 0 : EPOLLRDHUP), .data.ptr = h};
    return epoll_ctl(set->events, operation, h->socket, &wanted) == 0;
}

void pl_handshakes_suspend(pl_handshake_set *set) {
    for (pl_handshake *h = LIST_FIRST(&set->running), *next; h; h = next) {
        next = LIST_NEXT(h, in_list);
        bool writes = h->has_run && pl_tls_waits_to_write(h->session);
        if (is_over(h)) {
            pl_handshake_finish(h->client);
        } else if (!h->abandoned && watch(set, h, EPOLL_CTL_ADD, writes ? EPOLLOUT : EPOLLIN)) {
            MHD_suspend_connection(h->connection);
            move_to(&set->blocked, h);
        } else {
            h->abandoned = true;
        }
    }
}

static void resume(pl_handshake_set *set, pl_handshake *h) {
    epoll_ctl(set->events, EPOLL_CTL_DEL, h->socket, NULL);
    h->has_run = true;
    pl_client_touch(h->client);
    move_to(&set->running, h);
    MHD_resume_connection(h->connection);
}

/* The address with the fewest anonymous clients goes first, so a flood delays only itself. Behind a proxy all
 * clients have one address, so among equals the oldest goes first. When there are too many for every wait to
 * be short, those that are already late yield for a while, so that most are still served promptly. */
static pl_handshake *next_to_run(pl_handshake_list *ready) {
    int64_t now_ns = pl_now_ns();
    pl_handshake *chosen = LIST_FIRST(ready), *h;
    LIST_FOREACH(h, ready, in_list) {
        uint32_t load = pl_client_source_load(h->client), least = pl_client_source_load(chosen->client);
        bool yields = now_ns - h->ready_ns > LATE_NS && now_ns - h->ready_ns < URGENT_NS;
        if (load < least || (load == least && !yields)) chosen = h;
    }
    return chosen;
}

static bool was_answered(const pl_handshake *h) {
    return (int)gnutls_handshake_get_last_out(h->session) > 0;
}

void pl_handshakes_resume(pl_handshake_set *set, int count) {
    struct epoll_event events[256];
    int event_count = epoll_wait(set->events, events, PL_COUNT(events), 0);
    for (int i = 0; i < event_count; i++) {
        pl_handshake *h = events[i].data.ptr;
        h->abandoned =
            events[i].events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR) || !watch(set, h, EPOLL_CTL_MOD, 0);
        if (h->abandoned) {
            resume(set, h);
        } else {
            h->ready_ns = pl_now_ns();
            move_to(was_answered(h) ? &set->answered : &set->unanswered, h);
        }
    }
    for (int i = 0; i < count; i++) {
        if (!LIST_EMPTY(&set->answered)) resume(set, next_to_run(&set->answered));
        if (!LIST_EMPTY(&set->unanswered)) resume(set, next_to_run(&set->unanswered));
    }
}

bool pl_handshakes_are_ready(const pl_handshake_set *set) {
    return !LIST_EMPTY(&set->unanswered) || !LIST_EMPTY(&set->answered);
}

bool pl_handshakes_open(pl_handshake_set *set, pl_status *st) {
    *set = (pl_handshake_set){.events = epoll_create1(EPOLL_CLOEXEC)};
    return set->events >= 0 ||
           pl_fail(st, PL_IO, "cannot watch TLS handshakes: %s; raise the limit on open files",
                   strerror(errno));
}

void pl_handshakes_abandon(pl_handshake_set *set) {
    while (!LIST_EMPTY(&set->blocked)) resume(set, LIST_FIRST(&set->blocked));
    while (!LIST_EMPTY(&set->unanswered)) resume(set, LIST_FIRST(&set->unanswered));
    while (!LIST_EMPTY(&set->answered)) resume(set, LIST_FIRST(&set->answered));
}

void pl_handshakes_close(pl_handshake_set *set) {
    if (set->events >= 0) close(set->events);
}
