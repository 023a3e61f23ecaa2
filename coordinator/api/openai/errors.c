#include "coordinator/api/openai/errors.h"

#include "coordinator/util/json_writer.h"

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
    pl_json_writer w = {.out = out};
    pl_json_begin_object(&w, NULL);
    pl_json_begin_object(&w, "error");
    pl_json_put_text(&w, "message", message);
    pl_json_put_text(&w, "type", type_of(status));
    pl_json_put_null(&w, "param");
    pl_json_put_text(&w, "code", code_of(status, message));
    pl_json_end_object(&w);
    pl_json_end_object(&w);
}
