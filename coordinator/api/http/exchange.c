/* exchange.c: from a request that has arrived to the end of its response. An answer that is short and ready
 * goes out with its length; any other in chunks, each made when the last has left. */
#include "coordinator/api/http/exchange.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "coordinator/net/address.h"

#define CHUNK_BYTES (4 * PL_KIB)
#define LINGER_NS (500 * PL_MILLISECOND_NS) /* for a client to read that the server is stopping */
#define SLACK_NS (3 * PL_SECOND_NS)         /* how far a body or reply may fall behind the least pace */

/* Escaping can make a reply several times its text. */
#define CALL_POOL_BYTES (4 * PL_MAX_REPLY_BYTES)
/* The metrics of the most ranks, for every connection of the metrics port. */
#define PROBE_POOL_BYTES (4 * PL_MIB)

/* Token ids take up to twice their text, and prompts 40 bytes each. */
static size_t scratch_limit_bytes(const pl_frontend_config *config) {
    return pl_add(pl_mul(config->max_request_bytes, 2), 4 * PL_MIB);
}

/* One large request is handled at a time, and one large reply is made. */
size_t pl_exchanges_host_bytes(const pl_frontend_config *config, pl_port_kind kind) {
    if (kind == PL_METRICS_PORT) return PROBE_POOL_BYTES;
    size_t request = pl_add(pl_parse_limit_bytes(config), scratch_limit_bytes(config));
    return pl_add(pl_add(pl_upload_pool_bytes(config), request), 2 * CALL_POOL_BYTES + PROBE_POOL_BYTES);
}

/* Waiting and waking */

void pl_exchange_wake(void *exchange) {
    pl_exchange *x = exchange;
    pl_exchange_set *set = x->set;
    pthread_mutex_lock(&set->lock);
    bool first = TAILQ_EMPTY(&set->woken);
    if (!x->woken) TAILQ_INSERT_TAIL(&set->woken, x, in_woken);
    x->woken = true;
    pthread_mutex_unlock(&set->lock);
    if (first) eventfd_write(set->doorbell, 1);
}

void pl_exchange_suspend(pl_exchange *x) {
    struct epoll_event watch = {.events = EPOLLRDHUP | EPOLLONESHOT, .data.ptr = x};
    if (!x->watched) x->watched = epoll_ctl(x->set->hangups, EPOLL_CTL_ADD, x->socket, &watch) == 0;
    x->suspended = true;
    MHD_suspend_connection(x->connection);
}

void pl_exchange_resume(pl_exchange *x) {
    if (!x->suspended || x->working) return;
    x->suspended = false;
    MHD_resume_connection(x->connection);
}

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

static void end_overdue(pl_exchange_set *set) {
    if (set->overdue_ns == 0) set->overdue_ns = pl_now_ns();
    pl_exchange *x;
    LIST_FOREACH(x, &set->serving, in_serving) {
        if (x->working) continue;
        if (!x->ended) pl_exchange_refuse(x, 503, PL_STOPPING_TEXT);
        if (pl_now_ns() - set->overdue_ns > LINGER_NS) shutdown(x->socket, SHUT_RDWR);
        pl_exchange_resume(x);
    }
}

void pl_exchanges_tend(pl_exchange_set *set) {
    struct epoll_event events[64];
    int count = epoll_wait(set->hangups, events, PL_COUNT(events), 0);
    for (int i = 0; i < count; i++) {
        pl_exchange *x = events[i].data.ptr;
        if (x) {
            x->gone = true;
            pl_exchange_resume(x);
        } else {
            resume_woken(set);
        }
    }
    pl_uploads_tend(set);
    if (set->frontend->overdue) end_overdue(set);
}

/* Sharing the pools */

void pl_exchange_begin_pace(pl_exchange *x) {
    x->due_ns = pl_now_ns() + SLACK_NS;
}

void pl_exchange_keep_pace(pl_exchange *x, size_t moved_bytes) {
    int64_t earned_ns = (int64_t)moved_bytes * PL_SECOND_NS / (int64_t)PL_LEAST_BYTES_PER_SECOND;
    int64_t latest_ns = pl_now_ns() + SLACK_NS;
    x->due_ns = PL_MIN(x->due_ns + earned_ns, latest_ns);
}

bool pl_exchanges_share_tenant(const pl_exchange *a, const pl_exchange *b) {
    return memcmp(&a->tenant, &b->tenant, sizeof a->tenant) == 0;
}

/* The request */

static void receive(pl_exchange *x) {
    x->scratch.limit_bytes = scratch_limit_bytes(&x->set->frontend->config);
    x->route->receive(x);
    x->ended |= !x->route->produce;
    json_decref(x->parsed);
    pl_scratch_free(&x->scratch);
}

/* The loop may free the exchange once it sees `working` end, which the lock keeps until this is done with
 * it. */
static void receive_in_background(void *exchange) {
    pl_exchange *x = exchange;
    pl_exchange_set *set = x->set;
    if (!x->gone) receive(x);
    pthread_mutex_lock(&set->lock);
    if (!x->woken) TAILQ_INSERT_TAIL(&set->woken, x, in_woken);
    x->woken = true;
    x->working = false;
    pthread_mutex_unlock(&set->lock);
    eventfd_write(set->doorbell, 1);
}

/* A probe, or the page that asks for a key, is answered at once and holds only its connection. So it takes no
 * call's place. */
static bool begin_serving(pl_exchange *x) {
    pl_exchange_set *set = x->set;
    if (x->route->probe || !x->admitted) return true;
    const pl_frontend_config *config = &set->frontend->config;
    uint32_t room = pl_clients_call_room(config->max_connections[set->kind]), calls = config->max_open_calls;
    if (set->serving_count >= PL_MIN(room, calls))
        return pl_exchange_refuse(x, 429, "the server has its limit of %u open requests; retry later%s",
                                  PL_MIN(room, calls), room < calls ? ", or raise its ulimit -n" : "");
    if (set->frontend->stopping) return pl_exchange_refuse(x, 503, PL_STOPPING_TEXT);
    pl_counter_advance(&set->frontend->begun);
    LIST_INSERT_HEAD(&set->serving, x, in_serving);
    set->serving_count++;
    x->serving = true;
    return true;
}

/* The response */

static void release_route(pl_exchange *x) {
    if (!x->released && x->route && x->route->release) x->route->release(x);
    x->released = true;
}

static void drop_output(pl_exchange *x) {
    pl_reply_leave_room(x);
    x->sent_bytes = 0;
    if (x->out.capacity > PL_SMALL_MESSAGE_BYTES || x->out.failed) pl_buffer_free(&x->out);
    pl_buffer_truncate(&x->out, 0);
}

pl_client *pl_client_of(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

void pl_exchange_cut(pl_exchange *x) {
    x->gone = true;
    drop_output(x);
    pl_client_cut(pl_client_of(x->connection), PL_REFUSED_TOO_SLOW);
}

/* A buffer doubles, so up to half of it may be spare. */
static void trim(pl_buffer *out) {
    char *data = realloc(out->data, out->size + 1);
    if (!data) return;
    out->data = data;
    out->capacity = out->size + 1;
}

static void account_for_output(pl_exchange *x) {
    size_t pool = pl_reply_pool_of(x)->limit_bytes, own_bytes = PL_SMALL_MESSAGE_BYTES + x->allowance_bytes;
    if (x->out.capacity > own_bytes) trim(&x->out);
    size_t bytes = pl_sub(x->out.capacity, own_bytes);
    if (!x->out.failed && pl_reply_take_room(x, bytes)) return;
    drop_output(x);
    x->refused = false;
    if (bytes > pool) {
        pl_exchange_refuse(x, 400, "the reply would take over %s; send the input in parts",
                           pl_size_text(pool).text);
    } else {
        pl_exchange_refuse(x, 429, "the server's %s for large replies is in use; retry later",
                           pl_size_text(pool).text);
    }
}

static void fill_output(pl_exchange *x) {
    for (pl_produce_state next = PL_MORE_NOW;
         next == PL_MORE_NOW && !x->ended && !x->out.failed && x->out.size < CHUNK_BYTES;) {
        next = x->route->produce(x);
        x->ended |= next == PL_NO_MORE;
    }
    account_for_output(x);
    /* At once if it can be, so that a client which sees the end finds its room in the queue free. */
    if (x->ended && x->out.capacity <= PL_SMALL_MESSAGE_BYTES) release_route(x);
}

static ssize_t read_output(void *exchange, uint64_t position, char *to, size_t room) {
    (void)position;
    pl_exchange *x = exchange;
    if (x->sent_bytes == x->out.size && !x->ended && !x->gone) {
        drop_output(x);
        fill_output(x);
    }
    if (x->gone) return MHD_CONTENT_READER_END_WITH_ERROR;
    size_t count = PL_MIN(room, x->out.size - x->sent_bytes);
    if (count == 0 && x->ended) return MHD_CONTENT_READER_END_OF_STREAM;
    if (count == 0) pl_exchange_suspend(x);
    memcpy(to, pl_buffer_text(&x->out) + x->sent_bytes, count);
    x->sent_bytes += count;
    if (x->reply_bytes > 0) pl_exchange_keep_pace(x, count);
    return (ssize_t)count;
}

/* The library must not point into a reply that may be cut. */
static enum MHD_Result begin_response(pl_exchange *x) {
    uint64_t size = x->ended ? x->out.size : MHD_SIZE_UNKNOWN;
    struct MHD_Response *response =
        x->ended && x->reply_bytes == 0
            ? MHD_create_response_from_buffer(x->out.size, x->out.data, MHD_RESPMEM_PERSISTENT)
            : MHD_create_response_from_callback(size, CHUNK_BYTES, read_output, x, NULL);
    if (!response) return MHD_NO;
    pl_exchange_add_headers(x, response);
    enum MHD_Result queued = MHD_queue_response(x->connection, x->status, response);
    MHD_destroy_response(response);
    x->begun = true;
    return queued;
}

enum MHD_Result pl_exchange_advance(pl_exchange *x) {
    bool is_new = !x->received;
    x->received = true;
    if (is_new && !x->ended && begin_serving(x)) {
        if (x->route->slow || x->body.size > PL_SMALL_MESSAGE_BYTES) {
            x->working = true;
            x->job = (pl_job){.run = receive_in_background, .context = x};
            pl_exchange_suspend(x);
            pl_background_add(x->set->background, &x->job);
            return MHD_YES;
        }
        receive(x);
    }
    pl_upload_drop(x);
    if (x->gone) return MHD_NO;
    fill_output(x);
    if (x->ended || x->out.size > 0) return begin_response(x);
    pl_exchange_suspend(x);
    return MHD_YES;
}

void pl_exchange_close(pl_exchange *x) {
    pl_exchange_set *set = x->set;
    release_route(x);
    pthread_mutex_lock(&set->lock);
    if (x->woken) TAILQ_REMOVE(&set->woken, x, in_woken);
    pthread_mutex_unlock(&set->lock);
    if (x->watched) epoll_ctl(set->hangups, EPOLL_CTL_DEL, x->socket, NULL);
    if (x->serving) {
        LIST_REMOVE(x, in_serving);
        set->serving_count--;
        pl_counter_advance(&set->frontend->ended);
    }
    pl_upload_drop(x);
    drop_output(x);
    pl_buffer_free(&x->out);
    free(x);
}

/* The set */

bool pl_exchanges_open(pl_exchange_set *set, pl_frontend *frontend, const pl_route_table *routes,
                       pl_port_kind kind, pl_status *st) {
    /* Under TLS, a browser checks the name against the certificate itself. */
    bool guarded = frontend->access.key_count > 0 || (frontend->config.tls && kind == PL_MAIN_PORT);
    *set = (pl_exchange_set){.frontend = frontend,
                             .routes = routes,
                             .kind = kind,
                             .checks_host = !guarded && pl_address_is_loopback(frontend->config.host),
                             .doorbell = -1,
                             .call_replies.limit_bytes = CALL_POOL_BYTES,
                             .probe_replies.limit_bytes = PROBE_POOL_BYTES,
                             .lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&set->woken);
    TAILQ_INIT(&set->holding);
    TAILQ_INIT(&set->waiting);
    set->hangups = epoll_create1(EPOLL_CLOEXEC);
    if (set->hangups >= 0) set->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (set->doorbell < 0 ||
        epoll_ctl(set->hangups, EPOLL_CTL_ADD, set->doorbell, &(struct epoll_event){.events = EPOLLIN}) != 0)
        return pl_fail(st, PL_IO, "cannot start the HTTP server: %s; raise the limit on open files",
                       strerror(errno));
    if (kind == PL_METRICS_PORT) return true;
    set->background = pl_background_start(st);
    return set->background != NULL;
}

void pl_exchanges_abandon(pl_exchange_set *set) {
    pl_exchange *x;
    LIST_FOREACH(x, &set->serving, in_serving) x->gone = true;
    pl_background_stop(set->background);
    set->background = NULL;
    while ((x = TAILQ_FIRST(&set->waiting))) {
        x->gone = true;
        pl_upload_drop(x);
    }
    LIST_FOREACH(x, &set->serving, in_serving) pl_exchange_resume(x);
}

void pl_exchanges_close(pl_exchange_set *set) {
    if (set->hangups >= 0) close(set->hangups);
    if (set->doorbell >= 0) close(set->doorbell);
    pthread_mutex_destroy(&set->lock);
}
