#include "coordinator/api/http/reply_pool.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>

pl_reply_pool *pl_reply_pool_of(const pl_exchange *x) {
    return x->is_call ? &x->set->call_replies : &x->set->probe_replies;
}

static size_t held_by_tenant_of(const pl_exchange *x) {
    const pl_exchange *holder;
    LIST_FOREACH(holder, &pl_reply_pool_of(x)->holders, in_reply_pool) {
        if (pl_exchanges_share_tenant(holder, x)) return holder->tenant_reply_bytes;
    }
    return 0;
}

static void set_held_by_tenant_of(const pl_exchange *x, size_t bytes) {
    pl_exchange *holder;
    LIST_FOREACH(holder, &pl_reply_pool_of(x)->holders, in_reply_pool) {
        if (pl_exchanges_share_tenant(holder, x)) holder->tenant_reply_bytes = bytes;
    }
}

static void unreserve(pl_exchange *x) {
    if (x->pooled_reply_bytes == 0) return;
    LIST_REMOVE(x, in_reply_pool);
    set_held_by_tenant_of(x, x->tenant_reply_bytes - x->pooled_reply_bytes);
    pl_reply_pool_of(x)->used_bytes -= x->pooled_reply_bytes;
    x->pooled_reply_bytes = 0;
}

void pl_reply_discard(pl_exchange *x) {
    unreserve(x);
    x->sent_bytes = 0;
    if (x->out.capacity > PL_SMALL_MESSAGE_BYTES || x->out.failed) pl_buffer_free(&x->out);
    pl_buffer_truncate(&x->out, 0);
}

/* Eviction */

static void evict(pl_exchange *x) {
    x->aborted = true;
    pl_reply_discard(x);
    pl_client_abort(pl_client_of(x->connection), PL_REFUSED_TOO_SLOW);
}

/* If the socket has nothing left to send, then the loop is behind, and not the client. */
static bool is_too_slow(const pl_exchange *x, int64_t now_ns) {
    int bytes = 0;
    return now_ns > x->rate_deadline_ns && ioctl(x->socket, SIOCOUTQ, &bytes) == 0 && bytes > 0;
}

/* Of the replies that may be evicted so that `needy` can have `bytes`, the one that is furthest behind. */
static pl_exchange *next_to_evict(const pl_exchange *needy, size_t bytes) {
    size_t share = held_by_tenant_of(needy) + bytes;
    int64_t now_ns = pl_now_ns();
    pl_exchange *holder, *chosen = NULL;
    LIST_FOREACH(holder, &pl_reply_pool_of(needy)->holders, in_reply_pool) {
        if ((!chosen || holder->rate_deadline_ns < chosen->rate_deadline_ns) &&
            (holder->tenant_reply_bytes > share || is_too_slow(holder, now_ns)))
            chosen = holder;
    }
    return chosen;
}

bool pl_reply_reserve(pl_exchange *x, size_t bytes) {
    pl_reply_pool *pool = pl_reply_pool_of(x);
    if (bytes == 0) return true;
    if (bytes > pool->limit_bytes) return false;
    while (bytes > pool->limit_bytes - pool->used_bytes) {
        pl_exchange *holder = next_to_evict(x, bytes);
        if (!holder) return false;
        evict(holder);
    }
    size_t share = held_by_tenant_of(x) + bytes;
    LIST_INSERT_HEAD(&pool->holders, x, in_reply_pool);
    set_held_by_tenant_of(x, share);
    pool->used_bytes += bytes;
    x->pooled_reply_bytes = bytes;
    pl_exchange_start_rate_check(x);
    return true;
}
