/* status.c: the probes, the status page, and the routes that report the server's state as JSON. */
#include "coordinator/api/ops/routes.h"
#include "coordinator/util/json_writer.h"
#include "coordinator/util/progress.h"

/* The build generates these from status_page.html. */
extern const uint8_t pl_status_page[];
extern const size_t pl_status_page_bytes;

/* The status page may talk to its own server and do nothing else. */
#define PAGE_POLICY                                                                                          \
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; connect-src " \
    "'self'; form-action 'none'; frame-ancestors 'none'"

void pl_show_health(pl_exchange *x) {
    pl_status st = {0};
    if (pl_frontend_ready(pl_exchange_frontend(x), &st)) {
        pl_exchange_respond_json(x, json_pack("{sb}", "ready", true));
    } else {
        pl_exchange_fail(x, &st);
    }
}

void pl_show_liveness(pl_exchange *x) {
    pl_status st = {0};
    if (pl_frontend_alive(pl_exchange_frontend(x), &st)) {
        pl_exchange_respond_json(x, json_pack("{sb}", "live", true));
    } else {
        pl_exchange_fail(x, &st);
    }
}

void pl_show_version(pl_exchange *x) {
    pl_exchange_respond_json(x, json_pack("{ss}", "version", PL_VERSION));
}

void pl_show_page(pl_exchange *x) {
    pl_buffer *out = pl_exchange_respond(x, pl_exchange_admitted(x) ? 200 : 401, "text/html; charset=utf-8");
    pl_exchange_add_header(x, "Content-Security-Policy", PAGE_POLICY);
    pl_buffer_append(out, pl_status_page, pl_status_page_bytes);
}

/* Begins a successful response that is a JSON object. */
static pl_json_writer begin_object(pl_exchange *x) {
    pl_json_writer w = {.out = pl_exchange_respond(x, 200, PL_JSON_TYPE)};
    pl_json_begin_object(&w, NULL);
    return w;
}

/* The fields have the same names as in gRPC's Statistics message. */
static void put_statistics(pl_json_writer *w, pl_engine *engine) {
    pl_engine_stats s = pl_engine_statistics(engine);
    pl_json_begin_object(w, "statistics");
    pl_json_put_integer(w, "open_requests", s.open_calls);
    pl_json_put_integer(w, "waiting_sequences", s.waiting_sequences);
    pl_json_put_integer(w, "running_sequences", s.running_sequences);
    pl_json_put_integer(w, "pages", s.pages);
    pl_json_put_integer(w, "pages_held", s.pages_held);
    pl_json_put_integer(w, "state_slots", s.slots);
    pl_json_put_integer(w, "state_slots_held", s.slots_held);
    pl_json_put_integer(w, "saved_states", s.saved_states);
    pl_json_put_integer(w, "page_tokens", PL_PAGE_TOKENS);
    pl_json_put_integer(w, "steps", (int64_t)s.steps);
    pl_json_put_integer(w, "prompt_tokens", (int64_t)s.prompt_tokens);
    pl_json_put_integer(w, "cached_tokens", (int64_t)s.cached_tokens);
    pl_json_put_integer(w, "generated_tokens", (int64_t)s.generated_tokens);
    pl_json_put_integer(w, "preemptions", (int64_t)s.preemptions);
    pl_json_end_object(w);
}

void pl_show_memory(pl_exchange *x) {
    pl_frontend *frontend = pl_exchange_frontend(x);
    if (!frontend->plan) {
        pl_exchange_refuse(x, 503, "the model is still being planned; retry in a moment");
        return;
    }
    pl_json_writer w = begin_object(x);
    json_t *plan = frontend->plan_description, *value;
    const char *key;
    json_object_foreach(plan, key, value) {
        pl_json_put_tree(&w, key, json_incref(value));
    }
    put_statistics(&w, frontend->engine);
    pl_json_end_object(&w);
}

static void put_transfer(pl_json_writer *w, const char *key, pl_transfer_kind kind) {
    pl_transfer t = pl_transfer_read(kind);
    pl_json_begin_object(w, key);
    pl_json_put_integer(w, "done_bytes", (int64_t)t.done_bytes);
    pl_json_put_integer(w, "total_bytes", (int64_t)t.total_bytes);
    pl_json_end_object(w);
}

static const char *state_name(pl_frontend *frontend) {
    if (frontend->stopping) return "stopping";
    if (pl_engine_is_ready(frontend->engine, &(pl_status){0})) return "ready";
    if (pl_engine_plan(frontend->engine)) return "restarting";
    if (frontend->plan) return "loading";
    pl_transfer download = pl_transfer_read(PL_DOWNLOAD_TRANSFER);
    return download.done_bytes < download.total_bytes ? "downloading" : "starting";
}

void pl_show_status(pl_exchange *x) {
    pl_frontend *frontend = pl_exchange_frontend(x);
    const char *commit = pl_frontend_commit(frontend);
    pl_json_writer w = begin_object(x);
    pl_json_put_text(&w, "state", state_name(frontend));
    pl_json_put_text(&w, "model", frontend->config.model_names[0]);
    if (commit) pl_json_put_text(&w, "commit", commit);
    pl_json_put_text(&w, "version", PL_VERSION);
    pl_json_put_bool(&w, "chat", pl_engine_abilities(frontend->engine).chat);
    put_transfer(&w, "download", PL_DOWNLOAD_TRANSFER);
    put_transfer(&w, "weights", PL_WEIGHTS_TRANSFER);
    put_statistics(&w, frontend->engine);
    pl_json_end_object(&w);
}
