/* http_metadata.c: Open Inference's routes that describe the server and its model. */
#include "coordinator/api/open_inference/metadata.h"
#include "coordinator/api/open_inference/routes.h"

const char *pl_v2_model_in_path(pl_exchange *x) {
    static const char infix[] = "/versions/";
    pl_slice path = pl_exchange_wildcard(x), version = {"", 0};
    size_t at = pl_slice_find(path, 0, pl_slice_of(infix));
    if (at != SIZE_MAX) version = pl_slice_between(path, at + strlen(infix), path.size);
    pl_status st = {0};
    const char *model =
        pl_v2_find_model(pl_exchange_frontend(x), (pl_slice){path.data, PL_MIN(at, path.size)}, version, &st);
    if (!model) pl_exchange_refuse(x, 404, "%s", st.text);
    return model;
}

void pl_v2_show_server(pl_exchange *x) {
    pl_exchange_respond_json(x, pl_v2_server_metadata());
}

void pl_v2_show_index(pl_exchange *x) {
    pl_slice text = pl_exchange_body(x);
    const json_t *body = text.size > 0 ? pl_exchange_parse(x, text) : NULL;
    if (body || text.size == 0)
        pl_exchange_respond_json(
            x, pl_v2_index(pl_exchange_frontend(x), json_is_true(json_object_get(body, "ready"))));
}

void pl_v2_show_model(pl_exchange *x) {
    const char *model = pl_v2_model_in_path(x);
    if (model) pl_exchange_respond_json(x, pl_v2_model_metadata(model));
}

void pl_v2_show_model_ready(pl_exchange *x) {
    const char *model = pl_v2_model_in_path(x);
    pl_status st = {0};
    if (model && (pl_frontend_ready(pl_exchange_frontend(x), &st) || pl_exchange_fail(x, &st)))
        pl_exchange_respond_json(x, json_pack("{ss sb}", "name", model, "ready", true));
}

void pl_v2_show_config(pl_exchange *x) {
    const char *model = pl_v2_model_in_path(x);
    if (model) pl_exchange_respond_json(x, pl_v2_model_config(model));
}

void pl_v2_show_statistics(pl_exchange *x) {
    const char *model = pl_v2_model_in_path(x);
    if (model) pl_exchange_respond_json(x, pl_v2_statistics(pl_exchange_frontend(x), model));
}
