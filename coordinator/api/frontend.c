#include "coordinator/api/frontend.h"

#define CANCEL_TIMEOUT_NS (5 * PL_SECOND_NS) /* far more than the servers take to end their calls */

const char *pl_frontend_find_model(const pl_frontend *frontend, pl_slice name, pl_status *st) {
    const pl_frontend_config *config = &frontend->config;
    for (size_t i = 0; i < config->model_name_count; i++)
        if (name.size == 0 || pl_slice_is(name, config->model_names[i])) return config->model_names[i];
    pl_fail(st, PL_INVALID,
            "the model \"%.*s\" is not served here; ask for \"%s\", or add the name to --served-model-name",
            PL_QUOTE(name), config->model_names[0]);
    return NULL;
}

const char *pl_frontend_commit(const pl_frontend *frontend) {
    return json_string_value(json_object_get(frontend->plan_description, "commit"));
}

bool pl_frontend_alive(pl_frontend *frontend, pl_status *st) {
    for (pl_port_kind kind = 0; kind < PL_PORT_COUNT; kind++)
        if (frontend->ports[kind].dead)
            return pl_fail(st, PL_UNAVAILABLE,
                           "the %s port takes no connections; see the log, and restart the server",
                           pl_port_name(kind));
    return !pl_engine_is_stuck(frontend->engine, st);
}

bool pl_frontend_ready(pl_frontend *frontend, pl_status *st) {
    return pl_frontend_alive(frontend, st) && pl_engine_is_ready(frontend->engine, st) &&
           (!frontend->stopping || pl_fail(st, PL_UNAVAILABLE, PL_STOPPING_TEXT));
}

bool pl_frontend_detokenize(pl_frontend *frontend, const int32_t *tokens, size_t count,
                            bool skip_special_tokens, pl_buffer *text, pl_status *st) {
    size_t bytes = 0;
    for (size_t i = 0; i < count && bytes < PL_MAX_REPLY_BYTES; i++)
        bytes += pl_engine_token_bytes(frontend->engine, tokens[i]).size;
    if (bytes >= PL_MAX_REPLY_BYTES)
        return pl_fail(st, PL_EXHAUSTED, "the tokens' text must stay under %s; send them in parts",
                       pl_size_text(PL_MAX_REPLY_BYTES).text);
    return pl_engine_detokenize(frontend->engine, tokens, count, skip_special_tokens, text, st);
}

static bool await_calls(pl_frontend *frontend, int64_t timeout_ns) {
    int64_t deadline_ns = pl_now_ns() + PL_MIN(timeout_ns, PL_FOREVER / 2);
    for (uint32_t begun;
         !pl_counter_reached(&frontend->calls_ended, begun = pl_counter_read(&frontend->calls_begun));)
        if (!pl_counter_wait(&frontend->calls_ended, begun, 0, deadline_ns)) return false;
    return true;
}

/* The calls must end before gRPC shuts down. After that, cancelling a connection's last call would lose its
 * status. */
void pl_frontend_drain(pl_frontend *frontend, int64_t grace_ns) {
    frontend->stopping = true;
    if (await_calls(frontend, grace_ns)) return;
    frontend->drain_expired = true;
    await_calls(frontend, CANCEL_TIMEOUT_NS);
}
