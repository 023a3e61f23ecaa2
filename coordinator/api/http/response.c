/* response.c: what routes call to read their request and to answer it. */
#include <stdarg.h>
#include <stdio.h>

#include "coordinator/api/http/exchange.h"
#include "coordinator/api/json_text.h"
#include "coordinator/util/json_request.h"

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

pl_text pl_exchange_wildcard(const pl_exchange *x) {
    return x->wildcard;
}

pl_text pl_exchange_body(const pl_exchange *x) {
    return pl_slice_of_buffer(&x->body);
}

pl_scratch *pl_exchange_scratch(pl_exchange *x) {
    return &x->scratch;
}

/* Enough for a request that is all token ids of five digits. */
size_t pl_parse_limit_bytes(const pl_frontend_config *config) {
    return pl_add(pl_mul(config->max_request_bytes, 10), PL_MIB);
}

json_t *pl_exchange_parse(pl_exchange *x, pl_text text) {
    PL_ASSERT(!x->parsed);
    pl_status st = {0};
    x->parsed = pl_json_parse_request(text.data, text.size, pl_parse_limit_bytes(&x->set->frontend->config),
                                      "the request", &st);
    if (json_is_object(x->parsed)) return x->parsed;
    if (x->parsed) pl_fail(&st, PL_INVALID, "the request must be a JSON object");
    pl_exchange_fail(x, &st);
    return NULL;
}

const char *pl_exchange_find_model(pl_exchange *x, pl_text name) {
    pl_status st = {0};
    const char *served = pl_frontend_find_model(x->set->frontend, name, &st);
    if (!served) pl_exchange_refuse(x, 404, "%s", st.text);
    return served;
}

pl_buffer *pl_exchange_respond(pl_exchange *x, unsigned status, const char *type) {
    PL_ASSERT(!x->refused);
    x->status = status;
    x->type = type;
    return &x->out;
}

void pl_exchange_respond_json(pl_exchange *x, json_t *tree) {
    pl_put_tree(pl_exchange_respond(x, 200, PL_JSON_TYPE), tree);
}

void pl_exchange_add_header(pl_exchange *x, const char *name, const char *value) {
    x->header_name = name;
    snprintf(x->header_value, sizeof x->header_value, "%s", value);
}

void pl_exchange_set_allowance(pl_exchange *x, size_t bytes) {
    x->allowance_bytes = bytes;
}

static bool end_with_error(pl_exchange *x, unsigned status, const char *message) {
    if (x->refused) return false;
    bool in_events = x->status == 200 && x->type && strcmp(x->type, PL_EVENTS_TYPE) == 0;
    if (in_events && (x->begun || x->out.size > 0)) {
        pl_buffer_append_text(&x->out, "data: ");
        x->write_error(&x->out, status, message);
        pl_buffer_append_text(&x->out, "\n\n");
    } else if (x->begun) {
        x->gone = true; /* a cut connection is the one way left to say that the answer is not whole */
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

/* The engine counts its own refusals. */
bool pl_exchange_fail(pl_exchange *x, const pl_status *cause) {
    pl_code code = cause->code;
    unsigned status = code == PL_INVALID       ? 400
                      : code == PL_EXHAUSTED   ? 429
                      : code == PL_UNAVAILABLE ? 503
                                               : 500;
    return end_with_error(x, status, cause->text);
}

void pl_exchange_add_headers(const pl_exchange *x, struct MHD_Response *response) {
    const char *asked = x->status == 204 ? pl_exchange_header(x, "Access-Control-Request-Headers") : NULL;
    const char *headers[][2] = {
        {"Content-Type", x->type},
        {"Cache-Control", "no-store"},
        {"X-Content-Type-Options", "nosniff"},
        {"X-Accel-Buffering", x->ended ? NULL : "no"}, /* or nginx holds a stream back */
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
