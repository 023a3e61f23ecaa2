/* replies.c: the pools that hold large replies until they are read. A reply cannot wait for room, since it
 * has been made by the time that its size is known. So when a pool is short, those who are to blame give way:
 * readers that have fallen behind, and tenants that hold more than the newcomer's would. */
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "coordinator/api/http/exchange.h"

pl_reply_pool *pl_reply_pool_of(const pl_exchange *x) {
    return x->serving ? &x->set->call_replies : &x->set->probe_replies;
}

static size_t held_by_tenant_of(const pl_exchange *x) {
    const pl_exchange *holder;
    LIST_FOREACH(holder, &pl_reply_pool_of(x)->holders, in_replies) {
        if (pl_exchanges_share_tenant(holder, x)) return holder->tenant_reply_bytes;
    }
    return 0;
}

static void set_held_by_tenant_of(const pl_exchange *x, size_t bytes) {
    pl_exchange *holder;
    LIST_FOREACH(holder, &pl_reply_pool_of(x)->holders, in_replies) {
        if (pl_exchanges_share_tenant(holder, x)) holder->tenant_reply_bytes = bytes;
    }
}

/* If the socket is empty, it is the loop that is behind. */
static bool lags(const pl_exchange *x, int64_t now_ns) {
    int bytes = 0;
    return now_ns > x->due_ns && ioctl(x->socket, SIOCOUTQ, &bytes) == 0 && bytes > 0;
}

/* Of those that may be cut for `bytes` of the newcomer's, the one that is furthest behind. */
static pl_exchange *next_to_give_way(const pl_exchange *newcomer, size_t bytes) {
    size_t share = held_by_tenant_of(newcomer) + bytes;
    int64_t now_ns = pl_now_ns();
    pl_exchange *holder, *chosen = NULL;
    LIST_FOREACH(holder, &pl_reply_pool_of(newcomer)->holders, in_replies) {
        if ((!chosen || holder->due_ns < chosen->due_ns) &&
            (holder->tenant_reply_bytes > share || lags(holder, now_ns)))
            chosen = holder;
    }
    return chosen;
}

bool pl_reply_take_room(pl_exchange *x, size_t bytes) {
    pl_reply_pool *pool = pl_reply_pool_of(x);
    if (bytes == 0) return true;
    if (bytes > pool->limit_bytes) return false;
    while (bytes > pool->limit_bytes - pool->used_bytes) {
        pl_exchange *holder = next_to_give_way(x, bytes);
        if (!holder) return false;
        pl_exchange_cut(holder);
    }
    size_t share = held_by_tenant_of(x) + bytes;
    LIST_INSERT_HEAD(&pool->holders, x, in_replies);
    set_held_by_tenant_of(x, share);
    pool->used_bytes += bytes;
    x->reply_bytes = bytes;
    pl_exchange_begin_pace(x);
    return true;
}

void pl_reply_leave_room(pl_exchange *x) {
    if (x->reply_bytes == 0) return;
    LIST_REMOVE(x, in_replies);
    set_held_by_tenant_of(x, x->tenant_reply_bytes - x->reply_bytes);
    pl_reply_pool_of(x)->used_bytes -= x->reply_bytes;
    x->reply_bytes = 0;
}
