/* http_routes.c: the table of HTTP routes. The first row that matches wins. */
#include "coordinator/api/open_inference/routes.h"
#include "coordinator/api/openai/routes.h"
#include "coordinator/api/ops/operations.h"

#define PROBE .keyless = true, .probe = true
#define ANSWER .state_bytes = sizeof(pl_answer), .produce = pl_openai_produce, .release = pl_openai_release
#define INFERENCE .state_bytes = sizeof(pl_http_inference), .produce = pl_v2_produce, .release = pl_v2_release

static const pl_route routes[] = {
    {"POST", "/v1/completions", .receive = pl_openai_complete, ANSWER},
    {"POST", "/v1/chat/completions", .receive = pl_openai_chat, ANSWER},
    {"GET", "/v1/models", .receive = pl_openai_list_models},
    {"GET", "/v1/models/*", .receive = pl_openai_show_model},
    {"POST", "/tokenize", .receive = pl_openai_tokenize, .slow = true},
    {"POST", "/detokenize", .receive = pl_openai_detokenize, .slow = true},

    {"GET", "/health", .receive = pl_show_health, PROBE},
    {"GET", "/ping", .receive = pl_show_health, PROBE},
    {"GET", "/livez", .receive = pl_show_liveness, PROBE},
    {"GET", "/metrics", .receive = pl_show_metrics, PROBE},
    {"GET", "/v1/memory", .receive = pl_show_memory, .probe = true},
    {"GET", "/v1/status", .receive = pl_show_status, .probe = true},
    {"GET", "/version", .receive = pl_show_version},
    {"GET", "/", .receive = pl_show_page, .asks_for_key = true},

    {"GET", "/v2/health/live", .receive = pl_show_liveness, PROBE},
    {"GET", "/v2/health/ready", .receive = pl_show_health, PROBE},
    {"GET", "/v2", .receive = pl_v2_show_server},
    {"POST", "/v2/repository/index", .receive = pl_v2_show_index},
    {"POST", "/v2/models/*/infer", .receive = pl_v2_infer, INFERENCE},
    {"POST", "/v2/models/*/infer_stream", .receive = pl_v2_infer_stream, INFERENCE},
    {"POST", "/v2/models/*/generate", .receive = pl_v2_generate, INFERENCE},
    {"POST", "/v2/models/*/generate_stream", .receive = pl_v2_generate_stream, INFERENCE},
    {"GET", "/v2/models/*/ready", .receive = pl_v2_show_model_ready, PROBE},
    {"GET", "/v2/models/*/config", .receive = pl_v2_show_config},
    {"GET", "/v2/models/*/stats", .receive = pl_v2_show_statistics},
    {"GET", "/v2/models/stats", .receive = pl_v2_show_statistics},
    {"GET", "/v2/models/*", .receive = pl_v2_show_model},
};

static bool matches(const char *pattern, pl_text path, pl_text *wildcard) {
    const char *star = strchr(pattern, '*');
    if (!star) return pl_slice_is(path, pattern);
    pl_text head = {pattern, (size_t)(star - pattern)}, tail = pl_slice_of(star + 1);
    if (path.size <= head.size + tail.size || !pl_slice_starts_with(path, head) ||
        !pl_slice_ends_with(path, tail))
        return false;
    *wildcard = pl_slice_between(path, head.size, path.size - tail.size);
    return true;
}

static const pl_route *match(pl_text path, pl_text *wildcard) {
    for (const pl_route *route = routes; route < routes + PL_COUNT(routes); route++)
        if (matches(route->path, path, wildcard)) return route;
    return NULL;
}

const pl_route *pl_route_find(const char *method, const char *path, pl_text *wildcard, const char **allowed) {
    pl_text text = pl_slice_of(path);
    const pl_route *route = match(text, wildcard);
    if (!route && pl_slice_ends_with(text, pl_slice_of("/")))
        route = match(pl_slice_between(text, 0, text.size - 1), wildcard);
    *allowed = route ? route->method : NULL;
    return route && strcmp(strcmp(method, "HEAD") == 0 ? "GET" : method, route->method) == 0 ? route : NULL;
}
