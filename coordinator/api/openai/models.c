/* models.c: /v1/models, which lists the names that the model is served under. */
#include <time.h>

#include "coordinator/api/openai/routes.h"

static void put_model(pl_json_writer *w, const pl_frontend *frontend, const char *name) {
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
        put_model(&w, frontend, frontend->config.model_names[i]);
    pl_json_end_array(&w);
    pl_json_end_object(&w);
}

void pl_openai_show_model(pl_exchange *x) {
    const char *name = pl_exchange_find_model(x, pl_exchange_wildcard(x));
    if (!name || !check_ready(x)) return;
    pl_json_writer w = {.out = pl_exchange_respond(x, 200, PL_JSON_TYPE)};
    put_model(&w, pl_exchange_frontend(x), name);
}
