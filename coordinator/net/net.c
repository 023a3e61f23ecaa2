/* net.c: the thread that serves all links, the two ways in which a link begins, and the limit on those that
 * are not yet authenticated. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/wait.h"
#include "common/step/batch.h"
#include "coordinator/net/link_io.h"

#define MAX_UNAUTHENTICATED 64
#define TICK_NS (PL_SECOND_NS / PL_TICKS_PER_SECOND)
#define MAX_LINKS (PL_MAX_RANKS + PL_SPARE_LINKS + MAX_UNAUTHENTICATED)
#define SESSION_BYTES (96 * PL_KIB) /* GnuTLS's state, a record in each direction, and the link itself */
#define FIXED_BYTES (4 * PL_MIB)    /* the thread, the certificates, and a joiner's socket */

size_t pl_net_host_bytes(uint32_t hosts, bool listens) {
    if (!listens) return FIXED_BYTES;
    size_t unauthenticated = SESSION_BYTES + 4 * PL_LISTENERS_RECEIVE_BYTES; /* it is sent only a handshake */
    size_t host =
        unauthenticated + 2 * PL_LISTENERS_SEND_BYTES + (PL_QUEUE_FRAMES + 1) * PL_JOINERS_FRAME_BYTES;
    return FIXED_BYTES + MAX_UNAUTHENTICATED * unauthenticated + (hosts + PL_SPARE_LINKS) * host;
}

/* Accepting */

static uint32_t count_unauthenticated(const pl_net *net, const char *peer) {
    uint32_t count = 0;
    const pl_link *link;
    TAILQ_FOREACH(link, &net->links, in_net) {
        count += !link->authenticated && (!peer || strcmp(link->connection.peer, peer) == 0);
    }
    return count;
}

/* Evicts the oldest from the address that has the most, so that a flood displaces only itself. */
static void limit_unauthenticated(pl_net *net) {
    if (count_unauthenticated(net, NULL) <= MAX_UNAUTHENTICATED) return;
    pl_link *link, *chosen = NULL;
    uint32_t most = 0;
    TAILQ_FOREACH(link, &net->links, in_net) {
        uint32_t count = link->authenticated ? 0 : count_unauthenticated(net, link->connection.peer);
        if (count <= most) continue;
        chosen = link;
        most = count;
    }
    if (chosen) pl_link_destroy(chosen);
}

/* False if this process has run short of something, and should not try again at once. */
static bool accept_one(pl_net *net, int listener) {
    pl_status st = {0};
    pl_link *link = pl_link_create(net);
    if (!link) return false;
    if (!pl_connection_accept(&link->connection, &net->credentials, listener, &st)) pl_link_destroy(link);
    limit_unauthenticated(net);
    if (st.code != PL_OK) pl_log(PL_DEBUG, "%s", st.text);
    return st.code == PL_OK;
}

/* The thread. It alone frees links, so those that it polls are still there when it wakes. */

typedef struct {
    struct pollfd fds[MAX_LINKS + PL_MAX_LISTENERS + 1]; /* the links, the listeners, and the doorbell */
    pl_link *links[MAX_LINKS];
    uint32_t link_count, listener_count;
} watch_list;

static void wait_for_events(pl_net *net, watch_list *w, bool accepts, int64_t deadline_ns) {
    pl_link *link;
    w->link_count = 0;
    TAILQ_FOREACH(link, &net->links, in_net) {
        if (link->connection.fd < 0) continue;
        PL_ASSERT(w->link_count < MAX_LINKS);
        if (pl_link_has_work(link)) deadline_ns = 0;
        w->fds[w->link_count] =
            (struct pollfd){.fd = link->connection.fd, .events = pl_link_awaited_events(link)};
        w->links[w->link_count++] = link;
    }
    nfds_t count = w->link_count;
    w->listener_count = accepts ? net->listeners.count : 0;
    for (uint32_t i = 0; i < w->listener_count; i++)
        w->fds[count++] = (struct pollfd){.fd = net->listeners.fds[i], .events = POLLIN};
    w->fds[count++] = (struct pollfd){.fd = net->thread_doorbell, .events = POLLIN};

    pthread_mutex_unlock(&net->lock);
    int64_t wait_ns = PL_MAX(deadline_ns - pl_now_ns(), 0);
    poll(w->fds, count, (int)pl_ceil_div((size_t)wait_ns, PL_MILLISECOND_NS));
    if (w->fds[count - 1].revents) eventfd_read(net->thread_doorbell, &(eventfd_t){0});
    pthread_mutex_lock(&net->lock);
}

static void sweep_links(pl_net *net, bool ticks) {
    if (net->closing) pl_listeners_close(&net->listeners);
    for (pl_link *link = TAILQ_FIRST(&net->links), *next; link; link = next) {
        next = TAILQ_NEXT(link, in_net);
        if (ticks) pl_link_tick(link);
        if (net->closing) pl_link_lose(link, "the node has stopped");
        if (!link->claimed && link->connection.fd < 0) pl_link_destroy(link);
    }
}

static void *run(void *context) {
    pl_net *net = context;
    pthread_setname_np(pthread_self(), "hosts");
    watch_list w;
    bool accepts = true;
    pthread_mutex_lock(&net->lock);
    for (int64_t tick_ns = 0; !net->closing || !TAILQ_EMPTY(&net->links);) {
        wait_for_events(net, &w, accepts, tick_ns);
        for (uint32_t i = 0; i < w.link_count; i++)
            if (w.fds[i].revents || pl_link_has_work(w.links[i]))
                pl_link_advance(w.links[i], w.fds[i].revents);
        for (const struct pollfd *l = w.fds + w.link_count; l < w.fds + w.link_count + w.listener_count; l++)
            if (l->revents && !accept_one(net, l->fd)) accepts = false;
        bool ticks = pl_now_ns() >= tick_ns;
        if (ticks) tick_ns = pl_now_ns() + TICK_NS;
        accepts |= ticks;
        sweep_links(net, ticks);
    }
    pthread_mutex_unlock(&net->lock);
    return NULL;
}

static void destroy(pl_net *net) {
    pl_listeners_close(&net->listeners);
    pl_credentials_free(&net->credentials);
    if (net->doorbell >= 0) close(net->doorbell);
    if (net->thread_doorbell >= 0) close(net->thread_doorbell);
    pthread_mutex_destroy(&net->lock);
    free(net);
}

pl_net *pl_net_open(const pl_net_config *config, pl_status *st) {
    PL_ASSERT(config->hosts <= PL_MAX_RANKS);
    pl_net *net = malloc(sizeof *net);
    if (!net) {
        pl_fail_memory(st);
        return NULL;
    }
    *net = (pl_net){.config = *config, .doorbell = -1, .thread_doorbell = -1};
    TAILQ_INIT(&net->links);
    pthread_mutex_init(&net->lock, NULL);
    if (pl_credentials_load(&net->credentials, config, st)) {
        net->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        if (net->doorbell >= 0) net->thread_doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        int error = net->thread_doorbell < 0 ? errno : pthread_create(&net->thread, NULL, run, net);
        if (error == 0) return net;
        pl_fail(st, PL_IO, "cannot start the hosts' thread: %s; check `ulimit -a`", strerror(error));
    }
    destroy(net);
    return NULL;
}

void pl_net_close(pl_net *net) {
    if (!net) return;
    pthread_mutex_lock(&net->lock);
    const pl_link *link;
    TAILQ_FOREACH(link, &net->links, in_net) PL_ASSERT(!link->claimed);
    net->closing = true;
    pthread_mutex_unlock(&net->lock);
    eventfd_write(net->thread_doorbell, 1);
    pthread_join(net->thread, NULL);
    destroy(net);
}

bool pl_net_listen(pl_net *net, const char *host, uint16_t *port, pl_status *st) {
    pl_listeners opened = {0};
    if (!pl_listeners_open(&opened, host, port, st)) {
        pl_listeners_close(&opened);
        return false;
    }
    pthread_mutex_lock(&net->lock);
    net->listeners = opened;
    pthread_mutex_unlock(&net->lock);
    eventfd_write(net->thread_doorbell, 1);
    return true;
}

pl_link *pl_net_accept(pl_net *net) {
    pthread_mutex_lock(&net->lock);
    pl_link *link = TAILQ_FIRST(&net->links);
    while (link && (link->claimed || link->state != PL_LINK_OPEN)) link = TAILQ_NEXT(link, in_net);
    if (link) link->claimed = true;
    pthread_mutex_unlock(&net->lock);
    return link;
}

pl_status pl_net_last_refusal(pl_net *net) {
    pthread_mutex_lock(&net->lock);
    pl_status refusal = net->last_refusal;
    pthread_mutex_unlock(&net->lock);
    return refusal;
}

pl_link *pl_net_dial(pl_net *net, const char *host, uint16_t port, pl_status *st) {
    char service[8];
    snprintf(service, sizeof service, "%u", port);
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *addresses = NULL;
    int unknown = getaddrinfo(host, service, &hints, &addresses);
    if (unknown) {
        pl_fail(st, PL_UNAVAILABLE, "%s", gai_strerror(unknown));
        return NULL;
    }
    pthread_mutex_lock(&net->lock);
    pl_link *link = pl_link_create(net);
    if (link) {
        link->claimed = true;
        link->addresses = link->untried = addresses;
        snprintf(link->host, sizeof link->host, "%s", host);
        pl_link_dial_next(link, &(pl_status){0});
    } else {
        freeaddrinfo(addresses);
        pl_fail_memory(st);
    }
    pthread_mutex_unlock(&net->lock);
    eventfd_write(net->thread_doorbell, 1);
    return link;
}

int pl_net_fd(const pl_net *net) {
    return net->doorbell;
}

void pl_net_wait(pl_net *net, int64_t deadline_ns) {
    int64_t wait_ns = PL_MIN(deadline_ns - pl_now_ns(), PL_SECOND_NS);
    if (wait_ns > 0)
        poll(&(struct pollfd){.fd = net->doorbell, .events = POLLIN}, 1,
             (int)(wait_ns / PL_MILLISECOND_NS) + 1);
    eventfd_read(net->doorbell, &(eventfd_t){0});
}
