/* upload.c: a request's body. A small one is part of its connection's memory. A large one takes room for all
 * of itself from a pool, or waits unread until there is some, so that a burst is slowed down and never
 * refused. While one waits, those that have room must keep sending, or they lose it. A request that is
 * refused is still read to its end where that is cheap, since many clients do not look for an answer until
 * they have sent everything. */
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

#include "coordinator/api/http/exchange.h"

#define MOST_DISCARDED_BYTES (64 * PL_MIB)

size_t pl_upload_pool_bytes(const pl_frontend_config *config) {
    return pl_mul(config->max_request_bytes, 8);
}

/* 0 for a body that comes in chunks. */
static size_t declared_bytes(const pl_exchange *x) {
    const char *length = pl_exchange_header(x, "Content-Length");
    return length && !pl_exchange_header(x, "Transfer-Encoding") ? strtoull(length, NULL, 10) : 0;
}

static size_t most_bytes(const pl_exchange *x) {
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

bool pl_upload_check_declared_size(pl_exchange *x) {
    return check_size(x, declared_bytes(x));
}

bool pl_exchange_answers_at_once(const pl_exchange *x) {
    return x->refused && (pl_exchange_header(x, "Expect") || declared_bytes(x) > MOST_DISCARDED_BYTES);
}

/* The pool */

static bool has_room_for(const pl_exchange *x) {
    return most_bytes(x) <= pl_sub(pl_upload_pool_bytes(&x->set->frontend->config), x->set->upload_bytes);
}

static void give_room(pl_exchange *x) {
    x->upload_bytes = most_bytes(x);
    x->set->upload_bytes += x->upload_bytes;
    pl_exchange_begin_pace(x);
    TAILQ_INSERT_TAIL(&x->set->holding, x, in_uploads);
}

static void begin_waiting(pl_exchange *x) {
    x->waiting_ns = pl_now_ns();
    TAILQ_INSERT_TAIL(&x->set->waiting, x, in_uploads);
    pl_exchange_suspend(x);
}

/* The wait was not the client's doing, so it is taken off the request's time. */
static void end_waiting(pl_exchange *x) {
    TAILQ_REMOVE(&x->set->waiting, x, in_uploads);
    x->opened_ns += pl_now_ns() - x->waiting_ns;
    x->waiting_ns = 0;
    pl_exchange_resume(x);
}

void pl_upload_drop(pl_exchange *x) {
    pl_exchange_set *set = x->set;
    pl_buffer_free(&x->body);
    if (x->waiting_ns) end_waiting(x);
    if (x->upload_bytes == 0) return;
    TAILQ_REMOVE(&set->holding, x, in_uploads);
    set->upload_bytes -= x->upload_bytes;
    x->upload_bytes = 0;
    if (!TAILQ_EMPTY(&set->waiting)) eventfd_write(set->doorbell, 1);
}

static bool tenant_holds_room(const pl_exchange *x) {
    const pl_exchange *holder;
    TAILQ_FOREACH(holder, &x->set->holding, in_uploads) {
        if (pl_exchanges_share_tenant(holder, x)) return true;
    }
    return false;
}

/* A tenant that has no room goes before those that have, however many bodies they have sent. */
static pl_exchange *next_in_turn(pl_exchange_set *set) {
    pl_exchange *x;
    TAILQ_FOREACH(x, &set->waiting, in_uploads) {
        if (!tenant_holds_room(x)) return x;
    }
    return TAILQ_FIRST(&set->waiting);
}

static bool has_unread_bytes(const pl_exchange *x) {
    int bytes = 0;
    return ioctl(x->socket, FIONREAD, &bytes) == 0 && bytes > 0;
}

static void drop_laggards(pl_exchange_set *set) {
    int64_t now_ns = pl_now_ns();
    for (pl_exchange *x = TAILQ_FIRST(&set->holding), *next; x; x = next) {
        next = TAILQ_NEXT(x, in_uploads);
        if (x->received || now_ns < x->due_ns || has_unread_bytes(x)) continue;
        pl_exchange_refuse(x, 408,
                           "the request came at under %s a second while others waited for its room; send it "
                           "faster, or retry later",
                           pl_size_text(PL_LEAST_BYTES_PER_SECOND).text);
        pl_upload_drop(x);
    }
}

void pl_uploads_tend(pl_exchange_set *set) {
    if (TAILQ_EMPTY(&set->waiting)) return;
    drop_laggards(set);
    pl_exchange *x;
    while ((x = next_in_turn(set)) && has_room_for(x)) {
        end_waiting(x);
        give_room(x);
    }
    while ((x = TAILQ_FIRST(&set->waiting)) &&
           pl_seconds_since(x->waiting_ns) > set->frontend->config.idle_seconds) {
        pl_exchange_refuse(x, 429, "the server's %s for requests that are arriving is in use; retry later",
                           pl_size_text(pl_upload_pool_bytes(&set->frontend->config)).text);
        pl_upload_drop(x);
    }
}

/* The pieces */

static bool check_time(pl_exchange *x) {
    uint32_t seconds = x->set->frontend->config.idle_seconds;
    return pl_seconds_since(x->opened_ns) <= seconds ||
           pl_exchange_refuse(x, 408,
                              "the request took over %u s to arrive; send it faster, or raise the server's "
                              "--http-idle-timeout",
                              seconds);
}

/* The buffer is given its full size, since by doubling it would outgrow the room that was counted. */
static bool keep_piece(pl_exchange *x, const char *piece, size_t size) {
    pl_buffer *body = &x->body;
    if (body->size + size >= body->capacity) {
        body->capacity =
            1 + (x->upload_bytes ? x->upload_bytes : PL_MIN(most_bytes(x), PL_SMALL_MESSAGE_BYTES));
        char *data = realloc(body->data, body->capacity);
        if (!data) return pl_exchange_refuse(x, 503, "the host has no memory for the request; retry later");
        body->data = data;
    }
    pl_buffer_append(body, piece, size);
    pl_exchange_keep_pace(x, size);
    return true;
}

bool pl_upload_take(pl_exchange *x, const char *piece, size_t *size) {
    if (x->gone) return false;
    size_t total = x->body.size + *size;
    /* Only a POST has a use for a body, and each needs a key, so nobody without one can fill the pool. */
    bool wanted = !x->ended && strcmp(x->route->method, "POST") == 0 && check_time(x) && check_size(x, total);
    if (wanted && total > PL_SMALL_MESSAGE_BYTES && x->upload_bytes == 0) {
        if (!TAILQ_EMPTY(&x->set->waiting) || !has_room_for(x)) {
            begin_waiting(x);
            return true;
        }
        give_room(x);
    }
    if (!wanted || !keep_piece(x, piece, *size)) {
        pl_upload_drop(x);
        x->discarded_bytes += *size;
    }
    *size = 0;
    return x->discarded_bytes <= MOST_DISCARDED_BYTES;
}
