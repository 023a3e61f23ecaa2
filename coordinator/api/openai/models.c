/* models.c: /v1/models, which lists the names that the model is served under. */
#include <time.h>

#include "coordinator/api/openai/routes.h"

/* Anthropic's API has the same routes, and its clients always send this header. */
static bool is_anthropic_client(const pl_exchange *x) {
    return pl_exchange_header(x, "anthropic-version") != NULL;
}

/* Anthropic gives the epoch for a date that it does not know. */
static void put_anthropic_members(pl_json_writer *w, const pl_plan *plan, const char *name) {
    pl_json_put_text(w, "type", "model");
    pl_json_put_text(w, "display_name", name);
    pl_json_put_text(w, "created_at", "1970-01-01T00:00:00Z");
    pl_json_put_text(w, "lifecycle", "active");
    if (plan) pl_json_put_integer(w, "max_input_tokens", plan->settings.max_model_len);
}

static void put_model(pl_json_writer *w, const pl_exchange *x, const char *name) {
    const pl_frontend *frontend = pl_exchange_frontend(x);
    const pl_plan *plan = frontend->plan;
    const char *commit = pl_frontend_commit(frontend);
    pl_json_begin_object(w, NULL);
    pl_json_put_text(w, "id", name);
    pl_json_put_text(w, "object", "model");
    pl_json_put_integer(w, "created", time(NULL));
    pl_json_put_text(w, "owned_by", "plimsoll");
    if (plan) {
        pl_json_put_integer(w, "max_model_len", plan->settings.max_model_len);
    } else {
        pl_json_put_null(w, "max_model_len");
    }
    if (commit) pl_json_put_text(w, "commit", commit);
    if (is_anthropic_client(x)) put_anthropic_members(w, plan, name);
    pl_json_end_object(w);
}

/* Scripts take an answer from this route to mean that the server is up, so it is refused until then. */
static bool check_ready(pl_exchange *x) {
    pl_status st = {0};
    return pl_frontend_ready(pl_exchange_frontend(x), &st) || pl_exchange_fail(x, &st);
}

void pl_openai_list_models(pl_exchange *x) {
    if (!check_ready(x)) return;
    const pl_frontend *frontend = pl_exchange_frontend(x);
    pl_json_writer w = {.out = pl_exchange_respond(x, 200, PL_JSON_TYPE)};
    pl_json_begin_object(&w, NULL);
    pl_json_put_text(&w, "object", "list");
    pl_json_begin_array(&w, "data");
    for (size_t i = 0; i < frontend->config.model_name_count; i++)
        put_model(&w, x, frontend->config.model_names[i]);
    pl_json_end_array(&w);
    if (is_anthropic_client(x)) pl_json_put_bool(&w, "has_more", false);
    pl_json_end_object(&w);
}

void pl_openai_show_model(pl_exchange *x) {
    const char *name = pl_exchange_find_model(x, pl_exchange_wildcard(x));
    if (!name || !check_ready(x)) return;
    pl_json_writer w = {.out = pl_exchange_respond(x, 200, PL_JSON_TYPE)};
    put_model(&w, x, name);
}
