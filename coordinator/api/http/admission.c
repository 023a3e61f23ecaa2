#include "coordinator/api/http/admission.h"

#include <arpa/inet.h>
#include <gnutls/x509.h>
#include <limits.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "coordinator/api/http/request_body.h"
#include "coordinator/net/tls.h"

static pl_slice header_text(const pl_exchange *x, const char *name) {
    const char *value = pl_exchange_header(x, name);
    return pl_slice_of(value ? value : "");
}

/* An authority without its port, and without the dot that may end a name. */
static pl_slice host_in(const char *authority) {
    size_t size = authority[0] == '[' ? strlen(authority) : strcspn(authority, ":");
    return (pl_slice){authority, size - (size > 0 && authority[size - 1] == '.')};
}

static bool names_host(const char *authority, const char *host) {
    pl_slice name = host_in(authority);
    return strlen(host) == name.size && strncasecmp(name.data, host, name.size) == 0;
}

/* Whether `host` is an IP address, or a name that no other web site can point at this machine. */
static bool is_own_host(const pl_frontend_config *config, const char *host) {
    const char *last_label = strrchr(host, '.') ? strrchr(host, '.') + 1 : host;
    char machine[HOST_NAME_MAX + 1] = "";
    if (host[0] == '[' || inet_pton(AF_INET, host, &(struct in_addr){0}) == 1 ||
        strcasecmp(last_label, "localhost") == 0 || names_host(config->host, host))
        return true;
    for (size_t i = 0; i < config->origin_count; i++) {
        const char *authority = strstr(config->origins[i], "://");
        if (!authority || names_host(authority + 3, host)) return true; /* "*" has none */
    }
    return gethostname(machine, sizeof machine - 1) == 0 && names_host(machine, host);
}

/* This guards against DNS rebinding. A web site can point its own name at 127.0.0.1, and a browser then takes
 * this server for part of that site. If the server needs no key or certificate, only the Host header gives
 * such a request away. */
static bool check_host(pl_exchange *x) {
    const pl_frontend *frontend = x->set->frontend;
    pl_slice given = host_in(header_text(x, "Host").data);
    if (!x->set->checks_host || given.size == 0) return true;
    char host[NI_MAXHOST];
    snprintf(host, sizeof host, "%.*s", (int)given.size, given.data);
    return (given.size < sizeof host && is_own_host(&frontend->config, host)) ||
           pl_exchange_refuse(
               x, 403,
               "a server with no key does not answer to the name %.100s; call it as localhost, "
               "give it an --api-key, or add http://%.100s to --allowed-origins",
               host, host);
}

static bool is_own_origin(const pl_exchange *x, const char *origin) {
    const char *authority = strstr(origin, "://");
    return pl_slice_is(header_text(x, "Sec-Fetch-Site"), "same-origin") ||
           (authority && strcasecmp(authority + 3, header_text(x, "Host").data) == 0);
}

/* A browser lets any page post to any address, so a page from another origin is refused unless
 * --allowed-origins lists it. */
static bool check_origin(pl_exchange *x) {
    const pl_frontend_config *config = &x->set->frontend->config;
    const char *origin = pl_exchange_header(x, "Origin");
    if (!origin || is_own_origin(x, origin)) return true;
    for (size_t i = 0; i < config->origin_count && !x->origin; i++)
        if (strcmp(config->origins[i], "*") == 0 || strcasecmp(config->origins[i], origin) == 0)
            x->origin = config->origins[i];
    return x->origin ||
           pl_exchange_refuse(
               x, 403, "pages from %.100s may not call this server; add that to --allowed-origins", origin);
}

/* Returns whether the request is a CORS preflight, which is then answered. */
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
    gnutls_typed_vdata_st purpose = {.type = GNUTLS_DT_KEY_PURPOSE_OID,
                                     .data = (unsigned char *)GNUTLS_KP_TLS_WWW_CLIENT};
    unsigned faults = 0;
    bool trusted = info && info->tls_session &&
                   gnutls_certificate_verify_peers(info->tls_session, &purpose, 1, &faults) == 0 &&
                   faults == 0;
    return trusted ? pl_tls_peer_certificate(info->tls_session) : pl_slice_of("");
}

static bool refuse_on_metrics_port(pl_exchange *x) {
    return pl_exchange_refuse(x, 404, "this port has only the probes and the metrics; call the --http-port");
}

/* The metrics port never has TLS. If the other ports have it, a key must not cross this one in the clear, and
 * nor must anything that a key or a certificate guards. So it then serves only the routes that need
 * neither. */
static bool check_plaintext(pl_exchange *x, const pl_route *route, bool metrics_port) {
    const pl_frontend *frontend = x->set->frontend;
    bool guarded = frontend->access.key_count > 0 || frontend->access.authorities.size > 0;
    return !(metrics_port && frontend->config.tls && guarded) || (route && route->keyless) ||
           refuse_on_metrics_port(x);
}

/* An unknown path needs a key too, so that nothing can be learned without one. */
static bool check_access(pl_exchange *x, const pl_route *route, bool metrics_port) {
    const pl_access *access = &x->set->frontend->access;
    if (route && route->keyless) return true;
    bool needs_certificate = access->authorities.size > 0;
    pl_slice certificate = needs_certificate ? trusted_certificate(x) : pl_slice_of("");
    if (needs_certificate && certificate.size == 0)
        return pl_exchange_refuse(x, 403,
                                  "this needs a client certificate from one of the server's --ssl-ca-certs");
    pl_slice key = pl_access_key(access, header_text(x, "Authorization"), header_text(x, "X-Api-Key"));
    x->admitted = pl_access_admits(access, key);
    if (x->admitted) x->tenant = pl_access_tenant(access, key, certificate);
    return x->admitted || (route && route->asks_for_key && !metrics_port) ||
           pl_exchange_refuse(x, 401, PL_NO_KEY_TEXT);
}

static bool check_route(pl_exchange *x, const pl_route_match *match, const char *path, bool metrics_port) {
    const char *allowed = match->allowed_method;
    if (match->route && metrics_port && !match->route->probe) return refuse_on_metrics_port(x);
    if (match->route) return true;
    if (!allowed && match->why_absent)
        return pl_exchange_refuse(x, 404, "there is no route %.100s, since %s", path, match->why_absent);
    if (!allowed)
        return pl_exchange_refuse(x, 404, "there is no route %.100s; the main ones are %s", path,
                                  x->set->routes->main_paths);
    pl_exchange_refuse(x, 405, "%.100s takes %s", path, allowed);
    pl_exchange_add_header(x, "Allow", allowed);
    return false;
}

static bool check_encoding(pl_exchange *x) {
    const char *encoding = pl_exchange_header(x, "Content-Encoding");
    return !encoding || strcasecmp(encoding, "identity") == 0 ||
           pl_exchange_refuse(x, 415, "the request is compressed (%.30s); send it uncompressed", encoding);
}

pl_exchange *pl_exchange_open(pl_exchange_set *set, struct MHD_Connection *connection, const char *method,
                              const char *path) {
    bool metrics_port = set->kind == PL_METRICS_PORT;
    pl_route_match match = pl_route_find(set->routes, method, path);
    const pl_route *route = match.route;
    pl_exchange *x = calloc(1, sizeof *x + (route ? route->state_bytes : 0));
    if (!x) return NULL;
    x->set = set;
    x->connection = connection;
    x->socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    x->wildcard = match.wildcard;
    x->write_error = match.write_error;
    x->opened_ns = pl_now_ns();
    if (check_host(x) && check_plaintext(x, route, metrics_port) && check_origin(x) &&
        !answer_preflight(x, method) && check_access(x, route, metrics_port) &&
        check_route(x, &match, path, metrics_port) && pl_body_check_declared_size(x) && check_encoding(x))
        x->route = route;
    return x;
}
