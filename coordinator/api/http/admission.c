/* admission.c: from a request's head to the end of its body. A request that is refused is still read to its
 * end where that is cheap, since many clients do not look for an answer until they have sent everything. */
#include <gnutls/x509.h>
#include <stdlib.h>
#include <strings.h>

#include "coordinator/api/http/exchange.h"

#define MOST_DISCARDED_BYTES (64 * PL_MIB)

static pl_text header_text(const pl_exchange *x, const char *name) {
    const char *value = pl_exchange_header(x, name);
    return pl_slice_of(value ? value : "");
}

static size_t declared_bytes(const pl_exchange *x) {
    return strtoull(header_text(x, "Content-Length").data, NULL, 10);
}

static bool is_own_origin(const pl_exchange *x, const char *origin) {
    const char *authority = strstr(origin, "://");
    return pl_slice_is(header_text(x, "Sec-Fetch-Site"), "same-origin") ||
           (authority && strcasecmp(authority + 3, header_text(x, "Host").data) == 0);
}

/* A browser lets any page post to any address, so other sites' pages are refused unless they were allowed. */
static bool check_origin(pl_exchange *x) {
    const pl_site_config *config = &x->set->site->config;
    const char *origin = pl_exchange_header(x, "Origin");
    if (!origin || is_own_origin(x, origin)) return true;
    for (size_t i = 0; i < config->origin_count && !x->origin; i++)
        if (strcmp(config->origins[i], "*") == 0 || strcasecmp(config->origins[i], origin) == 0)
            x->origin = config->origins[i];
    return x->origin ||
           pl_exchange_refuse(
               x, 403, "pages from %.100s may not call this server; add that to --allowed-origins", origin);
}

static bool answer_preflight(pl_exchange *x, const char *method) {
    if (!x->origin || strcmp(method, "OPTIONS") != 0) return false;
    pl_exchange_respond(x, 204, NULL);
    x->ended = true;
    return true;
}

/* The client's certificate in DER, or nothing unless one of the server's authorities signed it. */
static pl_slice trusted_certificate(const pl_exchange *x) {
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(x->connection, MHD_CONNECTION_INFO_GNUTLS_SESSION);
    gnutls_typed_vdata_st purpose = {GNUTLS_DT_KEY_PURPOSE_OID, (unsigned char *)GNUTLS_KP_TLS_WWW_CLIENT, 0};
    unsigned faults = 0, length = 0;
    bool trusted = info && info->tls_session &&
                   gnutls_certificate_verify_peers(info->tls_session, &purpose, 1, &faults) == 0 &&
                   faults == 0;
    const gnutls_datum_t *chain = trusted ? gnutls_certificate_get_peers(info->tls_session, &length) : NULL;
    return length > 0 ? (pl_slice){(const char *)chain[0].data, chain[0].size} : pl_slice_of("");
}

/* An unknown path needs a key too, so that nothing can be learned without one. */
static bool check_access(pl_exchange *x, const pl_route *route, bool metrics_port) {
    const pl_access *access = &x->set->site->access;
    if (route && route->keyless) return true;
    bool needs_certificate = access->authorities.size > 0;
    pl_slice certificate = needs_certificate ? trusted_certificate(x) : pl_slice_of("");
    if (needs_certificate && certificate.size == 0)
        return pl_exchange_refuse(x, 403,
                                  "this needs a client certificate from one of the server's --ssl-ca-certs");
    pl_text authorization = header_text(x, "Authorization");
    x->admitted = pl_access_admits(access, authorization);
    if (x->admitted) x->tenant = pl_access_tenant(access, authorization, certificate);
    return x->admitted || (route && route->asks_for_key && !metrics_port) ||
           pl_exchange_refuse(x, 401, PL_NO_KEY_TEXT);
}

static bool check_route(pl_exchange *x, const pl_route *route, const char *path, const char *allowed,
                        bool metrics_port) {
    if (route && metrics_port && !route->probe)
        return pl_exchange_refuse(x, 404,
                                  "this port has only the probes and the metrics; call the --http-port");
    if (route) return true;
    if (!allowed)
        return pl_exchange_refuse(x, 404,
                                  "there is no route %.100s; the main ones are /v1/completions, "
                                  "/v1/chat/completions, /v2/models/NAME/generate and /health",
                                  path);
    pl_exchange_refuse(x, 405, "%.100s takes %s", path, allowed);
    pl_exchange_add_header(x, "Allow", allowed);
    return false;
}

static bool check_size(pl_exchange *x, size_t bytes) {
    size_t limit = x->set->site->config.max_request_bytes;
    return bytes <= limit ||
           pl_exchange_refuse(x, 413,
                              "the request is over the limit of %zu bytes; send it in parts, or start the "
                              "server with a larger --max-request-bytes",
                              limit);
}

static bool check_encoding(pl_exchange *x) {
    const char *encoding = pl_exchange_header(x, "Content-Encoding");
    return !encoding || strcasecmp(encoding, "identity") == 0 ||
           pl_exchange_refuse(x, 415, "the request is compressed (%.30s); send it uncompressed", encoding);
}

pl_exchange *pl_exchange_open(pl_exchange_set *set, struct MHD_Connection *connection, const char *method,
                              const char *path, bool metrics_port) {
    pl_text wildcard = {"", 0};
    const char *allowed = NULL;
    const pl_route *route = pl_route_find(method, path, &wildcard, &allowed);
    pl_exchange *x = calloc(1, sizeof *x + (route ? route->state_bytes : 0));
    if (!x) return NULL;
    x->set = set;
    x->connection = connection;
    x->socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    x->wildcard = wildcard;
    x->triton_errors = strncmp(path, "/v2", 3) == 0;
    x->opened_ns = pl_now_ns();
    if (check_origin(x) && !answer_preflight(x, method) && check_access(x, route, metrics_port) &&
        check_route(x, route, path, allowed, metrics_port) && check_size(x, declared_bytes(x)) &&
        check_encoding(x))
        x->route = route;
    return x;
}

bool pl_exchange_answers_at_once(const pl_exchange *x) {
    return x->refused && (pl_exchange_header(x, "Expect") || declared_bytes(x) > MOST_DISCARDED_BYTES);
}

/* Twice, since a buffer doubles. */
size_t pl_upload_pool_bytes(const pl_site_config *config) {
    return pl_add(8 * PL_MIB, pl_mul(config->max_request_bytes, 6));
}

void pl_exchange_drop_body(pl_exchange *x) {
    x->set->upload_bytes -= x->upload_bytes;
    x->upload_bytes = 0;
    pl_buffer_free(&x->body);
}

/* Memory is taken as bytes arrive, and not as they are promised. Large bodies leave a quarter for small
 * ones. */
static bool keep_piece(pl_exchange *x, const char *piece, size_t size) {
    pl_exchange_set *set = x->set;
    pl_buffer_append(&x->body, piece, size);
    set->upload_bytes += x->body.capacity - x->upload_bytes;
    x->upload_bytes = x->body.capacity;
    size_t pool = pl_upload_pool_bytes(&set->site->config);
    if (!x->body.failed && set->upload_bytes <= (x->body.size > PL_SMALL_MESSAGE_BYTES ? pool / 4 * 3 : pool))
        return true;
    return pl_exchange_refuse(x, 429, "the server's %s for requests that are arriving is in use; retry later",
                              pl_size_text(pool).text);
}

static bool check_pace(pl_exchange *x) {
    uint32_t seconds = x->set->site->config.idle_seconds;
    return pl_seconds_since(x->opened_ns) <= seconds ||
           pl_exchange_refuse(x, 408,
                              "the request took over %u s to arrive; send it faster, or raise the server's "
                              "--http-idle-timeout",
                              seconds);
}

bool pl_exchange_upload(pl_exchange *x, const char *piece, size_t size) {
    /* A route that needs no key takes no body, so that nobody without one can fill the pool. */
    bool wanted = !x->ended && x->admitted;
    if (wanted && check_pace(x) && check_size(x, x->body.size + size) && keep_piece(x, piece, size))
        return true;
    pl_exchange_drop_body(x);
    x->discarded_bytes += size;
    return x->discarded_bytes <= MOST_DISCARDED_BYTES;
}
