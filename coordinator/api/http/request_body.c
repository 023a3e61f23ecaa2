#include "coordinator/api/http/request_body.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

#define MAX_DISCARDED_BYTES (64 * PL_MIB)

size_t pl_body_pool_bytes(const pl_frontend_config *config) {
    return pl_mul(config->max_request_bytes, 8);
}

/* The Content-Length, or 0 for a chunked body. */
static size_t declared_bytes(const pl_exchange *x) {
    const char *length = pl_exchange_header(x, "Content-Length");
    return length && !pl_exchange_header(x, "Transfer-Encoding") ? strtoull(length, NULL, 10) : 0;
}

static size_t max_body_bytes(const pl_exchange *x) {
    size_t declared = declared_bytes(x), limit = x->set->frontend->config.max_request_bytes;
    return declared > 0 ? PL_MIN(declared, limit) : limit;
}

static bool check_size(pl_exchange *x, size_t bytes) {
    size_t limit = x->set->frontend->config.max_request_bytes;
    return bytes <= limit ||
           pl_exchange_refuse(x, 413,
                              "the request is over the limit of %zu bytes; send it in parts, or start the "
                              "server with a larger --max-request-bytes",
                              limit);
}

bool pl_body_check_declared_size(pl_exchange *x) {
    return check_size(x, declared_bytes(x));
}

bool pl_body_is_skipped(const pl_exchange *x) {
    return x->refused && (pl_exchange_header(x, "Expect") || declared_bytes(x) > MAX_DISCARDED_BYTES);
}

/* The pool */

static bool fits_in_pool(const pl_exchange *x) {
    return max_body_bytes(x) <=
           pl_sub(pl_body_pool_bytes(&x->set->frontend->config), x->set->bodies.used_bytes);
}

static void reserve(pl_exchange *x) {
    x->pooled_body_bytes = max_body_bytes(x);
    x->set->bodies.used_bytes += x->pooled_body_bytes;
    pl_exchange_start_rate_check(x);
    TAILQ_INSERT_TAIL(&x->set->bodies.holders, x, in_body_pool);
}

static void begin_waiting(pl_exchange *x) {
    x->waiting_since_ns = pl_now_ns();
    TAILQ_INSERT_TAIL(&x->set->bodies.waiters, x, in_body_pool);
    pl_exchange_suspend(x);
}

/* The wait was not the client's fault, so it does not count towards the request's timeout. */
static void end_waiting(pl_exchange *x) {
    TAILQ_REMOVE(&x->set->bodies.waiters, x, in_body_pool);
    x->opened_ns += pl_now_ns() - x->waiting_since_ns;
    x->waiting_since_ns = 0;
    pl_exchange_resume(x);
}

void pl_body_free(pl_exchange *x) {
    pl_exchange_set *set = x->set;
    pl_buffer_free(&x->body);
    if (x->waiting_since_ns) end_waiting(x);
    if (x->pooled_body_bytes == 0) return;
    TAILQ_REMOVE(&set->bodies.holders, x, in_body_pool);
    set->bodies.used_bytes -= x->pooled_body_bytes;
    x->pooled_body_bytes = 0;
    if (!TAILQ_EMPTY(&set->bodies.waiters)) eventfd_write(set->doorbell, 1);
}

static bool tenant_is_in_pool(const pl_exchange *x) {
    const pl_exchange *holder;
    TAILQ_FOREACH(holder, &x->set->bodies.holders, in_body_pool) {
        if (pl_exchanges_share_tenant(holder, x)) return true;
    }
    return false;
}

/* A tenant with nothing in the pool goes before the others, however many of their bodies are waiting. */
static pl_exchange *next_waiter(pl_exchange_set *set) {
    pl_exchange *x;
    TAILQ_FOREACH(x, &set->bodies.waiters, in_body_pool) {
        if (!tenant_is_in_pool(x)) return x;
    }
    return TAILQ_FIRST(&set->bodies.waiters);
}

static bool has_unread_bytes(const pl_exchange *x) {
    int bytes = 0;
    return ioctl(x->socket, FIONREAD, &bytes) == 0 && bytes > 0;
}

static void evict_slow_bodies(pl_exchange_set *set) {
    int64_t now_ns = pl_now_ns();
    for (pl_exchange *x = TAILQ_FIRST(&set->bodies.holders), *next; x; x = next) {
        next = TAILQ_NEXT(x, in_body_pool);
        if (x->received || now_ns < x->rate_deadline_ns || has_unread_bytes(x)) continue;
        pl_exchange_refuse(x, 408,
                           "the request came at under %s a second while others waited for its room; send it "
                           "faster, or retry later",
                           pl_size_text(PL_MIN_BYTES_PER_SECOND).text);
        pl_body_free(x);
    }
}

void pl_body_pool_poll(pl_exchange_set *set) {
    if (TAILQ_EMPTY(&set->bodies.waiters)) return;
    evict_slow_bodies(set);
    pl_exchange *x;
    while ((x = next_waiter(set)) && fits_in_pool(x)) {
        end_waiting(x);
        reserve(x);
    }
    while ((x = TAILQ_FIRST(&set->bodies.waiters)) &&
           pl_seconds_since(x->waiting_since_ns) > set->frontend->config.idle_seconds) {
        pl_exchange_refuse(x, 429, "the server's %s for requests that are arriving is in use; retry later",
                           pl_size_text(pl_body_pool_bytes(&set->frontend->config)).text);
        pl_body_free(x);
    }
}

/* Reading the body */

static bool check_time(pl_exchange *x) {
    uint32_t seconds = x->set->frontend->config.idle_seconds;
    return pl_seconds_since(x->opened_ns) <= seconds ||
           pl_exchange_refuse(x, 408,
                              "the request took over %u s to arrive; send it faster, or raise the server's "
                              "--http-idle-timeout",
                              seconds);
}

/* The buffer gets its full size at once, since by doubling it would outgrow what was reserved for it. */
static bool store_piece(pl_exchange *x, const char *piece, size_t size) {
    pl_buffer *body = &x->body;
    if (body->size + size >= body->capacity) {
        body->capacity = 1 + (x->pooled_body_bytes ? x->pooled_body_bytes
                                                   : PL_MIN(max_body_bytes(x), PL_SMALL_MESSAGE_BYTES));
        char *data = realloc(body->data, body->capacity);
        if (!data) return pl_exchange_refuse(x, 503, "the host has no memory for the request; retry later");
        body->data = data;
    }
    pl_buffer_append(body, piece, size);
    pl_exchange_count_transfer(x, size);
    return true;
}

bool pl_body_append(pl_exchange *x, const char *piece, size_t *size) {
    if (x->aborted) return false;
    size_t total = x->body.size + *size;
    /* Only a POST has a use for a body, and every POST route needs a key, so nobody without one can fill the
     * pool. */
    bool wanted = !x->ended && strcmp(x->route->method, "POST") == 0 && check_time(x) && check_size(x, total);
    if (wanted && total > PL_SMALL_MESSAGE_BYTES && x->pooled_body_bytes == 0) {
        if (!TAILQ_EMPTY(&x->set->bodies.waiters) || !fits_in_pool(x)) {
            begin_waiting(x);
            return true;
        }
        reserve(x);
    }
    if (!wanted || !store_piece(x, piece, *size)) {
        pl_body_free(x);
        x->discarded_bytes += *size;
    }
    *size = 0;
    return x->discarded_bytes <= MAX_DISCARDED_BYTES;
}
