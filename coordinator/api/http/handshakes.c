#include "coordinator/api/http/handshakes.h"

#include <errno.h>
#include <gnutls/gnutls.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#define PROMPT_NS (750 * PL_MILLISECOND_NS)
#define OVERDUE_NS (6 * PL_SECOND_NS) /* which leaves time for a full port's before PL_GREETING_SECONDS */

/* It lasts as long as its connection, whose reads pass through it. */
struct pl_handshake {
    LIST_ENTRY(pl_handshake) link;
    struct MHD_Connection *connection;
    gnutls_session_t session;
    pl_client *client;
    int socket;
    int64_t ready_ns;
    bool has_run, done;
    bool abandoned; /* by its client, so that what it sent is not worth an answer */
};

static gnutls_session_t session_of(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session;
}

static void move_to(pl_handshake_list *list, pl_handshake *h) {
    LIST_REMOVE(h, link);
    LIST_INSERT_HEAD(list, h, link);
}

/* GnuTLS gathers a whole message of a handshake before it looks at its size, which may be 16 MiB. TLS 1.3 has
 * such messages at any time, so every read is metered. */
static ssize_t pull(gnutls_transport_ptr_t handshake, void *to, size_t room) {
    pl_handshake *h = handshake;
    return h->abandoned ? 0 : pl_client_receive(h->client, to, room);
}

/* The socket does not block, so there is never a reason to wait before pulling. */
static int may_pull(gnutls_transport_ptr_t handshake, unsigned timeout_ms) {
    (void)handshake, (void)timeout_ms;
    return 1;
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
    LIST_INSERT_HEAD(&set->running, h, link);
    *pl_client_handshake(client) = h;
    gnutls_transport_set_ptr2(h->session, h, gnutls_transport_get_ptr(h->session));
    gnutls_transport_set_pull_function(h->session, pull);
    gnutls_transport_set_pull_timeout_function(h->session, may_pull);
}

void pl_handshake_finish(pl_client *client) {
    pl_handshake *h = client ? *pl_client_handshake(client) : NULL;
    if (!h || h->done) return;
    h->done = true;
    LIST_REMOVE(h, link);
}

void pl_handshake_forget(pl_client *client) {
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

/* A hang-up is always reported. Before the first answer, so is a client that has stopped sending. */
static bool watch(pl_handshake_set *set, pl_handshake *h, int operation, uint32_t events) {
    struct epoll_event wanted = {.events = events | (h->has_run ? 0 : EPOLLRDHUP), .data.ptr = h};
    return epoll_ctl(set->events, operation, h->socket, &wanted) == 0;
}

void pl_handshakes_settle(pl_handshake_set *set) {
    for (pl_handshake *h = LIST_FIRST(&set->running), *next; h; h = next) {
        next = LIST_NEXT(h, link);
        bool writes = h->has_run && gnutls_record_get_direction(h->session) == 1;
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

static void run(pl_handshake_set *set, pl_handshake *h) {
    epoll_ctl(set->events, EPOLL_CTL_DEL, h->socket, NULL);
    h->has_run = true;
    pl_client_renew(h->client);
    move_to(&set->running, h);
    MHD_resume_connection(h->connection);
}

/* The address with the fewest strangers goes first, so a flood delays only itself. Behind a proxy nothing
 * tells a probe from a flood, so among equals the oldest does. If that takes too long to keep every wait
 * short, those that are late already stand back for a while, and most are still served promptly. */
static pl_handshake *next_in_turn(pl_handshake_list *ready) {
    int64_t now_ns = pl_now_ns();
    pl_handshake *chosen = LIST_FIRST(ready), *h;
    LIST_FOREACH(h, ready, link) {
        uint32_t crowd = pl_client_crowd(h->client), least = pl_client_crowd(chosen->client);
        bool stands_back = now_ns - h->ready_ns > PROMPT_NS && now_ns - h->ready_ns < OVERDUE_NS;
        if (crowd < least || (crowd == least && !stands_back)) chosen = h;
    }
    return chosen;
}

static bool was_answered(const pl_handshake *h) {
    return (int)gnutls_handshake_get_last_out(h->session) > 0;
}

void pl_handshakes_give_turns(pl_handshake_set *set, int turns) {
    struct epoll_event events[256];
    int count = epoll_wait(set->events, events, PL_COUNT(events), 0);
    for (int i = 0; i < count; i++) {
        pl_handshake *h = events[i].data.ptr;
        h->abandoned =
            events[i].events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR) || !watch(set, h, EPOLL_CTL_MOD, 0);
        if (h->abandoned) {
            run(set, h);
        } else {
            h->ready_ns = pl_now_ns();
            move_to(was_answered(h) ? &set->answered : &set->opening, h);
        }
    }
    for (int i = 0; i < turns; i++) {
        if (!LIST_EMPTY(&set->answered)) run(set, next_in_turn(&set->answered));
        if (!LIST_EMPTY(&set->opening)) run(set, next_in_turn(&set->opening));
    }
}

bool pl_handshakes_are_waiting(const pl_handshake_set *set) {
    return !LIST_EMPTY(&set->opening) || !LIST_EMPTY(&set->answered);
}

bool pl_handshakes_open(pl_handshake_set *set, pl_status *st) {
    *set = (pl_handshake_set){.events = epoll_create1(EPOLL_CLOEXEC)};
    return set->events >= 0 ||
           pl_fail(st, PL_IO, "cannot watch TLS handshakes: %s; raise the limit on open files",
                   strerror(errno));
}

void pl_handshakes_abandon(pl_handshake_set *set) {
    while (!LIST_EMPTY(&set->blocked)) run(set, LIST_FIRST(&set->blocked));
    while (!LIST_EMPTY(&set->opening)) run(set, LIST_FIRST(&set->opening));
    while (!LIST_EMPTY(&set->answered)) run(set, LIST_FIRST(&set->answered));
}

void pl_handshakes_close(pl_handshake_set *set) {
    if (set->events >= 0) close(set->events);
}
