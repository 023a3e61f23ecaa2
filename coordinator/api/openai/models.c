/* models.c: /v1/models. */
#include <time.h>

#include "coordinator/api/openai/routes.h"
#include "coordinator/util/json.h"

static json_t *describe(pl_frontend *frontend, const char *name) {
    const pl_plan *plan = frontend->plan;
    const char *commit = json_string_value(json_object_get(frontend->plan_description, "commit"));
    return json_pack("{ss ss sI ss so? ss*}", "id", name, "object", "model", "created",
                     (json_int_t)time(NULL), "owned_by", "plimsoll", "max_model_len",
                     plan ? json_integer(plan->settings.max_model_len) : NULL, "commit", commit);
}

/* Scripts take this route's answer to mean that the server is up, so it waits for that. */
static bool check_ready(pl_exchange *x) {
    pl_status st = {0};
    return pl_frontend_ready(pl_exchange_frontend(x), &st) || pl_exchange_fail(x, &st);
}

void pl_openai_list_models(pl_exchange *x) {
    pl_frontend *frontend = pl_exchange_frontend(x);
    if (!check_ready(x)) return;
    json_t *models = json_array();
    for (size_t i = 0; i < frontend->config.model_name_count; i++)
        pl_json_append(&models, describe(frontend, frontend->config.model_names[i]));
    pl_exchange_respond_json(x, json_pack("{ss so}", "object", "list", "data", models));
}

void pl_openai_show_model(pl_exchange *x) {
    const char *name = pl_exchange_find_model(x, pl_exchange_wildcard(x));
    if (name && check_ready(x)) pl_exchange_respond_json(x, describe(pl_exchange_frontend(x), name));
}
