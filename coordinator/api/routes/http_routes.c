/* http_routes.c: the table of HTTP routes, and the format of each protocol's errors. The first row that
 * matches wins. */
#include "coordinator/api/anthropic/errors.h"
#include "coordinator/api/anthropic/routes.h"
#include "coordinator/api/open_inference/errors.h"
#include "coordinator/api/open_inference/routes.h"
#include "coordinator/api/openai/errors.h"
#include "coordinator/api/openai/routes.h"
#include "coordinator/api/ops/routes.h"
#include "coordinator/api/responses/routes.h"
#include "coordinator/api/routes/routes.h"

#define PROBE .keyless = true, .probe = true
#define ANSWER .state_bytes = sizeof(pl_answer), .produce = pl_openai_produce, .release = pl_openai_release
#define INFERENCE .state_bytes = sizeof(pl_http_inference), .produce = pl_v2_produce, .release = pl_v2_release
#define ADAPTED .produce = pl_adapter_produce, .fail_events = pl_adapter_fail_events
#define RESPONSE .state_bytes = sizeof(pl_responses), .release = pl_responses_release
#define MESSAGE .state_bytes = sizeof(pl_anthropic), .release = pl_adapter_release

static const pl_route routes[] = {
    {.method = "POST", .path = "/v1/completions", .receive = pl_openai_complete, ANSWER},
    {.method = "POST", .path = "/v1/chat/completions", .receive = pl_openai_chat, ANSWER},
    {.method = "GET", .path = "/v1/models", .receive = pl_openai_list_models},
    {.method = "GET", .path = "/v1/models/*", .receive = pl_openai_show_model},
    {.method = "POST", .path = "/tokenize", .receive = pl_openai_tokenize, .slow = true},
    {.method = "POST", .path = "/detokenize", .receive = pl_openai_detokenize, .slow = true},

    {.method = "POST", .path = "/v1/responses", .receive = pl_responses_create, RESPONSE, ADAPTED},
    {.method = "POST",
     .path = "/v1/responses/input_tokens",
     .receive = pl_responses_count_tokens,
     RESPONSE,
     .slow = true},
    {.method = "POST", .path = "/v1/messages", .receive = pl_anthropic_create, MESSAGE, ADAPTED},
    {.method = "POST",
     .path = "/v1/messages/count_tokens",
     .receive = pl_anthropic_count_tokens,
     MESSAGE,
     .slow = true},

    {.method = "GET", .path = "/health", .receive = pl_show_health, PROBE},
    {.method = "GET", .path = "/ping", .receive = pl_show_health, PROBE},
    {.method = "GET", .path = "/livez", .receive = pl_show_liveness, PROBE},
    {.method = "GET", .path = "/metrics", .receive = pl_show_metrics, PROBE},
    {.method = "GET", .path = "/v1/memory", .receive = pl_show_memory, .probe = true},
    {.method = "GET", .path = "/v1/status", .receive = pl_show_status, .probe = true},
    {.method = "GET", .path = "/version", .receive = pl_show_version},
    {.method = "GET", .path = "/", .receive = pl_show_page, .asks_for_key = true},

    {.method = "GET", .path = "/v2/health/live", .receive = pl_show_liveness, PROBE},
    {.method = "GET", .path = "/v2/health/ready", .receive = pl_show_health, PROBE},
    {.method = "GET", .path = "/v2", .receive = pl_v2_show_server},
    {.method = "POST", .path = "/v2/repository/index", .receive = pl_v2_show_index},
    {.method = "POST", .path = "/v2/models/*/infer", .receive = pl_v2_infer, INFERENCE},
    {.method = "POST", .path = "/v2/models/*/infer_stream", .receive = pl_v2_infer_stream, INFERENCE},
    {.method = "POST", .path = "/v2/models/*/generate", .receive = pl_v2_generate, INFERENCE},
    {.method = "POST", .path = "/v2/models/*/generate_stream", .receive = pl_v2_generate_stream, INFERENCE},
    {.method = "GET", .path = "/v2/models/*/ready", .receive = pl_v2_show_model_ready, PROBE},
    {.method = "GET", .path = "/v2/models/*/config", .receive = pl_v2_show_config},
    {.method = "GET", .path = "/v2/models/*/stats", .receive = pl_v2_show_statistics},
    {.method = "GET", .path = "/v2/models/stats", .receive = pl_v2_show_statistics},
    {.method = "GET", .path = "/v2/models/*", .receive = pl_v2_show_model},
};

static const pl_error_format error_formats[] = {
    {.path_prefix = "/v2", .write = pl_v2_write_error},
    {.path_prefix = "/v1/messages/batches",
     .write = pl_anthropic_write_error,
     .why_absent = "the server keeps no batches; send each request to /v1/messages"},
    {.path_prefix = "/v1/messages", .write = pl_anthropic_write_error},
    {.path_prefix = "/v1/responses/", .write = pl_openai_write_error, .why_absent = PL_NO_STORED_RESPONSES},
    {.path_prefix = "/v1/conversations",
     .write = pl_openai_write_error,
     .why_absent = PL_NO_STORED_RESPONSES},
    {.path_prefix = "", .write = pl_openai_write_error},
};

const pl_route_table pl_http_routes = {
    .routes = routes,
    .route_count = PL_COUNT(routes),
    .error_formats = error_formats,
    .error_format_count = PL_COUNT(error_formats),
    .main_paths = "/v1/completions, /v1/chat/completions, /v1/responses, /v1/messages, "
                  "/v2/models/NAME/generate and /health",
};
