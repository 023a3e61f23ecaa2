#include "coordinator/api/openai/errors.h"

#include "coordinator/api/json_text.h"

static const char *code_of(unsigned status, const char *message) {
    if (pl_slice_starts_with(pl_slice_of(message), pl_slice_of(PL_CONTEXT_REFUSAL)))
        return "context_length_exceeded";
    switch (status) {
    case 401: return "invalid_api_key";
    case 403: return "forbidden";
    case 404: return "not_found";
    case 405: return "method_not_allowed";
    case 408: return "request_timeout";
    case 413: return "request_too_large";
    case 429: return "overloaded";
    case 500: return "internal_error";
    case 503: return "unavailable";
    default: return "invalid_request";
    }
}

static const char *type_of(unsigned status) {
    if (status >= 500) return "server_error";
    return status == 429 ? "rate_limit_error" : "invalid_request_error";
}

void pl_openai_write_error(pl_buffer *out, unsigned status, const char *message) {
    pl_buffer_append_text(out, "{\"error\":{\"message\":");
    pl_put_string(out, pl_slice_of(message));
    pl_buffer_printf(out, ",\"type\":\"%s\",\"param\":null,\"code\":\"%s\"}}", type_of(status),
                     code_of(status, message));
}
