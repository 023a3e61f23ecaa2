/* models.c: /v1/models. */
#include <time.h>

#include "common/base/json.h"
#include "coordinator/api/openai/routes.h"

static json_t *describe(pl_site *site, const char *name) {
    const pl_plan *plan = site->plan;
    const char *commit = json_string_value(json_object_get(site->plan_description, "commit"));
    return json_pack("{ss ss sI ss so? ss*}", "id", name, "object", "model", "created",
                     (json_int_t)time(NULL), "owned_by", "plimsoll", "max_model_len",
                     plan ? json_integer(plan->settings.max_model_len) : NULL, "commit", commit);
}

/* Scripts take this route's answer to mean that the server is up, so it waits for that. */
static bool check_ready(pl_exchange *x) {
    pl_status st = {0};
    return pl_site_ready(pl_exchange_site(x), &st) || pl_exchange_fail(x, &st);
}

void pl_openai_list_models(pl_exchange *x) {
    pl_site *site = pl_exchange_site(x);
    if (!check_ready(x)) return;
    json_t *models = json_array();
    for (size_t i = 0; i < site->config.model_name_count; i++)
        pl_json_append(&models, describe(site, site->config.model_names[i]));
    pl_exchange_respond_json(x, json_pack("{ss so}", "object", "list", "data", models));
}

void pl_openai_show_model(pl_exchange *x) {
    const char *name = pl_exchange_find_model(x, pl_exchange_wildcard(x));
    if (name && check_ready(x)) pl_exchange_respond_json(x, describe(pl_exchange_site(x), name));
}
