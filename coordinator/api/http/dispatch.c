#include "coordinator/api/http/dispatch.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "coordinator/api/http/reply_pool.h"
#include "coordinator/api/http/request_body.h"
#include "coordinator/api/http/response.h"
#include "coordinator/net/address.h"

#define LINGER_NS (500 * PL_MILLISECOND_NS) /* for a client to read that the server is stopping */

/* A list of token ids takes up to twice the size of its text, and each prompt takes 40 bytes. */
static size_t scratch_limit_bytes(const pl_frontend_config *config) {
    return pl_add(pl_mul(config->max_request_bytes, 2), 4 * PL_MIB);
}

/* Besides the pools, there is one large request being handled at a time, and one large reply being built,
 * which may be as large as its pool. */
size_t pl_exchanges_host_bytes(const pl_frontend_config *config, pl_port_kind kind) {
    if (kind == PL_METRICS_PORT) return PL_PROBE_REPLY_POOL_BYTES;
    size_t request = pl_add(pl_exchange_parse_bytes(config), scratch_limit_bytes(config));
    return pl_add(pl_add(pl_body_pool_bytes(config), request),
                  2 * PL_CALL_REPLY_POOL_BYTES + PL_PROBE_REPLY_POOL_BYTES);
}

/* Resuming */

static void resume_woken(pl_exchange_set *set) {
    eventfd_read(set->doorbell, &(eventfd_t){0});
    pthread_mutex_lock(&set->lock);
    for (pl_exchange *x; (x = TAILQ_FIRST(&set->woken));) {
        TAILQ_REMOVE(&set->woken, x, in_woken);
        x->woken = false;
        pl_exchange_resume(x);
    }
    pthread_mutex_unlock(&set->lock);
}

static void end_calls_after_drain(pl_exchange_set *set) {
    if (set->drain_expired_ns == 0) set->drain_expired_ns = pl_now_ns();
    pl_exchange *x;
    LIST_FOREACH(x, &set->calls, in_calls) {
        if (x->in_background) continue;
        if (!x->ended) pl_exchange_refuse(x, 503, PL_STOPPING_TEXT);
        if (pl_now_ns() - set->drain_expired_ns > LINGER_NS) shutdown(x->socket, SHUT_RDWR);
        pl_exchange_resume(x);
    }
}

void pl_exchanges_poll(pl_exchange_set *set) {
    struct epoll_event events[64];
    int count = epoll_wait(set->events, events, PL_COUNT(events), 0);
    for (int i = 0; i < count; i++) {
        pl_exchange *x = events[i].data.ptr;
        if (x) {
            x->aborted = true;
            pl_exchange_resume(x);
        } else {
            resume_woken(set);
        }
    }
    pl_body_pool_poll(set);
    if (set->frontend->drain_expired) end_calls_after_drain(set);
}

/* Running a handler */

static void receive(pl_exchange *x) {
    x->scratch.limit_bytes = scratch_limit_bytes(&x->set->frontend->config);
    x->route->receive(x);
    x->ended |= !x->route->produce;
    json_decref(x->parsed);
    pl_scratch_free(&x->scratch);
}

/* The loop may free the exchange as soon as it sees `in_background` cleared. Freeing takes the lock, so
 * holding the lock keeps the exchange alive until this function is done with it. */
static void receive_in_background(void *exchange) {
    pl_exchange *x = exchange;
    pl_exchange_set *set = x->set;
    if (!x->aborted) receive(x);
    pthread_mutex_lock(&set->lock);
    if (!x->woken) TAILQ_INSERT_TAIL(&set->woken, x, in_woken);
    x->woken = true;
    x->in_background = false;
    pthread_mutex_unlock(&set->lock);
    eventfd_write(set->doorbell, 1);
}

/* A probe, or a route that runs without a key, is answered at once and holds only its connection. So it does
 * not count against the limit on calls. */
static bool admit_call(pl_exchange *x) {
    pl_exchange_set *set = x->set;
    if (x->route->probe || !x->admitted) return true;
    const pl_frontend_config *config = &set->frontend->config;
    uint32_t connection_limit = pl_clients_call_limit(config->max_connections[set->kind]);
    uint32_t call_limit = config->max_open_calls, limit = PL_MIN(connection_limit, call_limit);
    if (set->call_count >= limit)
        return pl_exchange_refuse(x, 429, "the server has its limit of %u open requests; retry later%s",
                                  limit, connection_limit < call_limit ? ", or raise its ulimit -n" : "");
    if (set->frontend->stopping) return pl_exchange_refuse(x, 503, PL_STOPPING_TEXT);
    pl_counter_advance(&set->frontend->calls_begun);
    LIST_INSERT_HEAD(&set->calls, x, in_calls);
    set->call_count++;
    x->is_call = true;
    return true;
}

enum MHD_Result pl_exchange_advance(pl_exchange *x) {
    bool is_new = !x->received;
    x->received = true;
    if (is_new && !x->ended && admit_call(x)) {
        if (x->route->slow || x->body.size > PL_SMALL_MESSAGE_BYTES) {
            x->in_background = true;
            x->job = (pl_background_job){.run = receive_in_background, .context = x};
            pl_exchange_suspend(x);
            pl_background_add(x->set->background, &x->job);
            return MHD_YES;
        }
        receive(x);
    }
    pl_body_free(x);
    if (x->aborted) return MHD_NO;
    pl_response_fill(x);
    if (x->ended || x->out.size > 0) return pl_response_begin(x);
    pl_exchange_suspend(x);
    return MHD_YES;
}

void pl_exchange_close(pl_exchange *x) {
    pl_exchange_set *set = x->set;
    pl_exchange_release_route(x);
    pthread_mutex_lock(&set->lock);
    if (x->woken) TAILQ_REMOVE(&set->woken, x, in_woken);
    pthread_mutex_unlock(&set->lock);
    if (x->watched) epoll_ctl(set->events, EPOLL_CTL_DEL, x->socket, NULL);
    if (x->is_call) {
        LIST_REMOVE(x, in_calls);
        set->call_count--;
        pl_counter_advance(&set->frontend->calls_ended);
    }
    pl_body_free(x);
    pl_reply_discard(x);
    pl_buffer_free(&x->out);
    free(x);
}

/* The set */

bool pl_exchanges_open(pl_exchange_set *set, pl_frontend *frontend, const pl_route_table *routes,
                       pl_port_kind kind, pl_status *st) {
    /* With TLS, DNS rebinding fails anyway, since the browser checks the name against the certificate. */
    bool guarded = frontend->access.key_count > 0 || (frontend->config.tls && kind == PL_MAIN_PORT);
    *set = (pl_exchange_set){.frontend = frontend,
                             .routes = routes,
                             .kind = kind,
                             .checks_host = !guarded && pl_address_is_loopback(frontend->config.host),
                             .doorbell = -1,
                             .call_replies.limit_bytes = PL_CALL_REPLY_POOL_BYTES,
                             .probe_replies.limit_bytes = PL_PROBE_REPLY_POOL_BYTES,
                             .lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&set->woken);
    TAILQ_INIT(&set->bodies.holders);
    TAILQ_INIT(&set->bodies.waiters);
    set->events = epoll_create1(EPOLL_CLOEXEC);
    if (set->events >= 0) set->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (set->doorbell < 0 ||
        epoll_ctl(set->events, EPOLL_CTL_ADD, set->doorbell, &(struct epoll_event){.events = EPOLLIN}) != 0)
        return pl_fail(st, PL_IO, "cannot start the HTTP server: %s; raise the limit on open files",
                       strerror(errno));
    if (kind == PL_METRICS_PORT) return true;
    set->background = pl_background_start(st);
    return set->background != NULL;
}

void pl_exchanges_abandon(pl_exchange_set *set) {
    pl_exchange *x;
    LIST_FOREACH(x, &set->calls, in_calls) x->aborted = true;
    pl_background_stop(set->background);
    set->background = NULL;
    while ((x = TAILQ_FIRST(&set->bodies.waiters))) {
        x->aborted = true;
        pl_body_free(x);
    }
    LIST_FOREACH(x, &set->calls, in_calls) pl_exchange_resume(x);
}

void pl_exchanges_close(pl_exchange_set *set) {
    if (set->events >= 0) close(set->events);
    if (set->doorbell >= 0) close(set->doorbell);
    pthread_mutex_destroy(&set->lock);
}
