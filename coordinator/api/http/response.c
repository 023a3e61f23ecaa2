#include "coordinator/api/http/response.h"

#include <stdlib.h>

#include "coordinator/api/http/reply_pool.h"

#define CHUNK_BYTES (4 * PL_KIB)

/* A buffer grows by doubling, so up to half of it may be unused. */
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
    if (!x->out.failed && pl_reply_reserve(x, bytes)) return;
    pl_reply_discard(x);
    x->refused = false;
    if (bytes > pool) {
        pl_exchange_refuse(x, 400, "the reply would take over %s; send the input in parts",
                           pl_size_text(pool).text);
    } else {
        pl_exchange_refuse(x, 429, "the server's %s for large replies is in use; retry later",
                           pl_size_text(pool).text);
    }
}

void pl_response_fill(pl_exchange *x) {
    for (pl_produce_state next = PL_MORE_NOW;
         next == PL_MORE_NOW && !x->ended && !x->out.failed && x->out.size < CHUNK_BYTES;) {
        next = x->route->produce(x);
        x->ended |= next == PL_NO_MORE;
    }
    account_for_output(x);
    /* Release the route as early as possible, so that a client which sees the end finds its place in the
     * engine's queue free. A larger reply may rely on its allowance, which the route keeps charged until
     * then. */
    if (x->ended && x->out.capacity <= PL_SMALL_MESSAGE_BYTES) pl_exchange_release_route(x);
}

static ssize_t read_output(void *exchange, uint64_t position, char *to, size_t capacity) {
    (void)position;
    pl_exchange *x = exchange;
    if (x->sent_bytes == x->out.size && !x->ended && !x->aborted) {
        pl_reply_discard(x);
        pl_response_fill(x);
    }
    if (x->aborted) return MHD_CONTENT_READER_END_WITH_ERROR;
    size_t count = PL_MIN(capacity, x->out.size - x->sent_bytes);
    if (count == 0 && x->ended) return MHD_CONTENT_READER_END_OF_STREAM;
    if (count == 0) pl_exchange_suspend(x);
    memcpy(to, pl_buffer_text(&x->out) + x->sent_bytes, count);
    x->sent_bytes += count;
    if (x->pooled_reply_bytes > 0) pl_exchange_count_transfer(x, count);
    return (ssize_t)count;
}

static void add_headers(const pl_exchange *x, struct MHD_Response *response) {
    const char *asked = x->status == 204 ? pl_exchange_header(x, "Access-Control-Request-Headers") : NULL;
    const char *headers[][2] = {
        {"Content-Type", x->type},
        {"Cache-Control", "no-store"},
        {"X-Content-Type-Options", "nosniff"},
        {"X-Accel-Buffering", x->ended ? NULL : "no"}, /* without it, nginx buffers a stream */
        {"WWW-Authenticate", x->status == 401 ? "Bearer" : NULL},
        {"Retry-After", x->status == 429 || x->status == 503 ? "1" : NULL},
        /* OpenAI's clients would retry a request that has made the ranks fail, and make them fail again. */
        {"X-Should-Retry", x->status == 500 ? "false" : NULL},
        {"Access-Control-Allow-Origin", x->origin},
        {"Access-Control-Allow-Headers", asked},
        {"Access-Control-Max-Age", asked ? "600" : NULL},
        {x->header_name, x->header_name ? x->header_value : NULL},
    };
    for (size_t i = 0; i < PL_COUNT(headers); i++)
        if (headers[i][1]) MHD_add_response_header(response, headers[i][0], headers[i][1]);
}

/* A pooled reply may be evicted and freed at any time, so the library copies it through a callback instead of
 * pointing into it. */
enum MHD_Result pl_response_begin(pl_exchange *x) {
    uint64_t size = x->ended ? x->out.size : MHD_SIZE_UNKNOWN;
    struct MHD_Response *response =
        x->ended && x->pooled_reply_bytes == 0
            ? MHD_create_response_from_buffer(x->out.size, x->out.data, MHD_RESPMEM_PERSISTENT)
            : MHD_create_response_from_callback(size, CHUNK_BYTES, read_output, x, NULL);
    if (!response) return MHD_NO;
    add_headers(x, response);
    enum MHD_Result queued = MHD_queue_response(x->connection, x->status, response);
    MHD_destroy_response(response);
    x->headers_sent = true;
    return queued;
}
