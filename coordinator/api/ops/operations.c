#include "coordinator/api/ops/operations.h"

#include "coordinator/util/progress.h"

/* The page may talk to its own server and do nothing else. */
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

size_t pl_rank_used_bytes(const pl_rank_plan *rank, const pl_engine_stats *stats) {
    double weights = (double)rank->weights_bytes * pl_transfer_share(pl_transfer_read(PL_WEIGHTS_TRANSFER));
    double kv = stats->pages ? (double)rank->kv_bytes * stats->pages_held / stats->pages : 0;
    return rank->workspace_bytes + (size_t)weights + (size_t)kv;
}

/* Under the names of gRPC's Statistics. */
static json_t *describe_statistics(const pl_engine_stats *s) {
    /* clang-format off */
    return json_pack("{si si si si si si sI sI sI sI sI}",
                     "open_requests", (int)s->open_calls,
                     "waiting_sequences", (int)s->waiting_sequences,
                     "running_sequences", (int)s->running_sequences,
                     "pages", (int)s->pages,
                     "pages_held", (int)s->pages_held,
                     "page_tokens", PL_PAGE_TOKENS,
                     "steps", (json_int_t)s->steps,
                     "prompt_tokens", (json_int_t)s->prompt_tokens,
                     "cached_tokens", (json_int_t)s->cached_tokens,
                     "generated_tokens", (json_int_t)s->generated_tokens,
                     "preemptions", (json_int_t)s->preemptions);
    /* clang-format on */
}

void pl_show_memory(pl_exchange *x) {
    pl_frontend *frontend = pl_exchange_frontend(x);
    if (!frontend->plan) {
        pl_exchange_refuse(x, 503, "the model is still being planned; retry in a moment");
        return;
    }
    pl_engine_stats stats = pl_engine_statistics(frontend->engine);
    json_t *memory = json_copy(frontend->plan_description);
    if (json_object_set_new(memory, "statistics", describe_statistics(&stats)) != 0) {
        json_decref(memory);
        memory = NULL;
    }
    pl_exchange_respond_json(x, memory);
}

static json_t *describe_transfer(pl_transfer_kind kind) {
    pl_transfer t = pl_transfer_read(kind);
    return json_pack("{sI sI}", "done_bytes", (json_int_t)t.done_bytes, "total_bytes",
                     (json_int_t)t.total_bytes);
}

static const char *state_name(pl_frontend *frontend) {
    if (frontend->stopping) return "stopping";
    if (pl_engine_ready(frontend->engine)) return "ready";
    if (pl_engine_plan(frontend->engine)) return "restarting";
    if (frontend->plan) return "loading";
    pl_transfer download = pl_transfer_read(PL_DOWNLOAD_TRANSFER);
    return download.done_bytes < download.total_bytes ? "downloading" : "starting";
}

void pl_show_status(pl_exchange *x) {
    pl_frontend *frontend = pl_exchange_frontend(x);
    pl_engine_stats stats = pl_engine_statistics(frontend->engine);
    /* clang-format off */
    pl_exchange_respond_json(x, json_pack("{ss ss ss* ss sb so so so}",
                                          "state", state_name(frontend),
                                          "model", frontend->config.model_names[0],
                                          "commit", pl_frontend_commit(frontend),
                                          "version", PL_VERSION,
                                          "chat", pl_engine_can_chat(frontend->engine),
                                          "download", describe_transfer(PL_DOWNLOAD_TRANSFER),
                                          "weights", describe_transfer(PL_WEIGHTS_TRANSFER),
                                          "statistics", describe_statistics(&stats)));
    /* clang-format on */
}
