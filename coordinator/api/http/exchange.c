/* exchange.c: the operations on one exchange: those that handlers call (route.h), and those that the rest of
 * this folder shares (exchange.h). */
#include "coordinator/api/http/exchange.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "coordinator/util/json_request.h"
#include "coordinator/util/json_writer.h"

#define RATE_GRACE_NS (3 * PL_SECOND_NS) /* how far a body or reply may fall behind the minimum rate */

/* The request */

pl_frontend *pl_exchange_frontend(const pl_exchange *x) {
    return x->set->frontend;
}

void *pl_exchange_state(pl_exchange *x) {
    return x->state;
}

bool pl_exchange_admitted(const pl_exchange *x) {
    return x->admitted;
}

pl_tenant pl_exchange_tenant(const pl_exchange *x) {
    return x->tenant;
}

const char *pl_exchange_header(const pl_exchange *x, const char *name) {
    return MHD_lookup_connection_value(x->connection, MHD_HEADER_KIND, name);
}

pl_slice pl_exchange_wildcard(const pl_exchange *x) {
    return x->wildcard;
}

pl_slice pl_exchange_body(const pl_exchange *x) {
    return pl_slice_of_buffer(&x->body);
}

pl_scratch *pl_exchange_scratch(pl_exchange *x) {
    return &x->scratch;
}

/* This is enough for a request that consists of token ids of five digits. */
size_t pl_exchange_parse_bytes(const pl_frontend_config *config) {
    return pl_add(pl_mul(config->max_request_bytes, 10), PL_MIB);
}

json_t *pl_exchange_parse(pl_exchange *x, pl_slice text) {
    PL_ASSERT(!x->parsed);
    pl_status st = {0};
    x->parsed = pl_json_parse_request(text.data, text.size,
                                      pl_exchange_parse_bytes(&x->set->frontend->config), "the request", &st);
    if (json_is_object(x->parsed)) return x->parsed;
    if (x->parsed) pl_fail(&st, PL_INVALID, "the request must be a JSON object");
    pl_exchange_fail(x, &st);
    return NULL;
}

const char *pl_exchange_find_model(pl_exchange *x, pl_slice name) {
    pl_status st = {0};
    const char *served = pl_frontend_find_model(x->set->frontend, name, &st);
    if (!served) pl_exchange_refuse(x, 404, "%s", st.text);
    return served;
}

/* The response */

pl_buffer *pl_exchange_respond(pl_exchange *x, unsigned status, const char *type) {
    PL_ASSERT(!x->refused);
    x->status = status;
    x->type = type;
    return &x->out;
}

void pl_exchange_respond_json(pl_exchange *x, json_t *tree) {
    pl_json_put_tree(&(pl_json_writer){.out = pl_exchange_respond(x, 200, PL_JSON_TYPE)}, NULL, tree);
}

void pl_exchange_add_header(pl_exchange *x, const char *name, const char *value) {
    x->header_name = name;
    snprintf(x->header_value, sizeof x->header_value, "%s", value);
}

void pl_exchange_set_allowance(pl_exchange *x, size_t bytes) {
    x->allowance_bytes = bytes;
}

static bool fail_events(pl_exchange *x, unsigned status, const char *message) {
    if (x->route->fail_events) return x->route->fail_events(x, status, message);
    pl_buffer_append_text(&x->out, "data: ");
    x->write_error(&x->out, status, message);
    pl_buffer_append_text(&x->out, "\n\n");
    return true;
}

static bool end_with_error(pl_exchange *x, unsigned status, const char *message) {
    if (x->refused) return false;
    bool in_events = x->status == 200 && x->type && strcmp(x->type, PL_EVENTS_TYPE) == 0;
    if (in_events && (x->headers_sent || x->out.size > 0)) {
        if (!fail_events(x, status, message)) x->aborted = true;
    } else if (x->headers_sent) {
        /* The status has been sent, so closing the connection is the only way to say that the body is
         * incomplete. */
        x->aborted = true;
    } else {
        pl_buffer_free(&x->out);
        pl_exchange_respond(x, status, PL_JSON_TYPE);
        x->header_name = NULL;
        x->write_error(&x->out, status, message);
    }
    x->refused = x->ended = true;
    return false;
}

static void count_refusal(const pl_exchange *x, unsigned status) {
    _Atomic uint64_t *refusals = x->set->frontend->ports[x->set->kind].refusals;
    switch (status) {
    case 401:
    case 403: refusals[PL_REFUSED_ACCESS]++; break;
    case 408: refusals[PL_REFUSED_TOO_SLOW]++; break;
    case 413: refusals[PL_REFUSED_TOO_LARGE]++; break;
    case 429: refusals[PL_REFUSED_BUSY]++; break;
    default: break;
    }
}

bool pl_exchange_refuse(pl_exchange *x, unsigned status, const char *format, ...) {
    char message[sizeof(((pl_status *)0)->text)];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    if (!x->refused) count_refusal(x, status);
    return end_with_error(x, status, message);
}

static unsigned http_status(pl_code code) {
    switch (code) {
    case PL_INVALID: return 400;
    case PL_EXHAUSTED: return 429;
    case PL_UNAVAILABLE: return 503;
    default: return 500;
    }
}

/* This counts no refusal, because the engine counts its own. */
bool pl_exchange_fail(pl_exchange *x, const pl_status *cause) {
    return end_with_error(x, http_status(cause->code), cause->text);
}

/* For the rest of this folder */

pl_client *pl_client_of(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

bool pl_exchanges_share_tenant(const pl_exchange *a, const pl_exchange *b) {
    return memcmp(&a->tenant, &b->tenant, sizeof a->tenant) == 0;
}

void pl_exchange_release_route(pl_exchange *x) {
    if (!x->released && x->route && x->route->release) x->route->release(x);
    x->released = true;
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
    if (!x->watched) x->watched = epoll_ctl(x->set->events, EPOLL_CTL_ADD, x->socket, &watch) == 0;
    x->suspended = true;
    MHD_suspend_connection(x->connection);
}

void pl_exchange_resume(pl_exchange *x) {
    if (!x->suspended || x->in_background) return;
    x->suspended = false;
    MHD_resume_connection(x->connection);
}

/* The minimum transfer rate */

void pl_exchange_start_rate_check(pl_exchange *x) {
    x->rate_deadline_ns = pl_now_ns() + RATE_GRACE_NS;
}

void pl_exchange_count_transfer(pl_exchange *x, size_t moved_bytes) {
    int64_t earned_ns = (int64_t)moved_bytes * PL_SECOND_NS / (int64_t)PL_MIN_BYTES_PER_SECOND;
    int64_t latest_ns = pl_now_ns() + RATE_GRACE_NS;
    x->rate_deadline_ns = PL_MIN(x->rate_deadline_ns + earned_ns, latest_ns);
}
