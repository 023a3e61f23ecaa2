#include "coordinator/api/anthropic/errors.h"

#include "coordinator/util/json_writer.h"

static const char *type_of(unsigned status) {
    switch (status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 404: return "not_found_error";
    case 408: return "timeout_error";
    case 429: return "rate_limit_error";
    case 500: return "api_error";
    case 503: return "overloaded_error";
    default: return "invalid_request_error";
    }
}

void pl_anthropic_write_error(pl_buffer *out, unsigned status, const char *message) {
    pl_json_writer w = {.out = out};
    pl_json_begin_object(&w, NULL);
    pl_json_put_text(&w, "type", "error");
    pl_json_begin_object(&w, "error");
    pl_json_put_text(&w, "type", type_of(status));
    pl_json_begin_string(&w, "message");
    /* These are Anthropic's words, which its clients look for so as to shorten a conversation. */
    if (pl_slice_starts_with(pl_slice_of(message), pl_slice_of(PL_CONTEXT_REFUSAL)))
        pl_json_extend_string(&w, pl_slice_of("prompt is too long: "));
    pl_json_extend_string(&w, pl_slice_of(message));
    pl_json_end_string(&w);
    if (pl_slice_starts_with(pl_slice_of(message), pl_slice_of(PL_THREAD_REFUSAL))) {
        pl_json_begin_object(&w, "details");
        pl_json_put_text(&w, "error_code", "thread_unsupported_request");
        pl_json_end_object(&w);
    }
    pl_json_end_object(&w);
    pl_json_end_object(&w);
}
