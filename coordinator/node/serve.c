/* serve.c: the restart loop, and the thread that drains. */
#include "coordinator/node/serve.h"

#include <pthread.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/wait.h"
#include "coordinator/node/generated_key.h"
#include "coordinator/node/loading.h"
#include "coordinator/node/planning.h"
#include "coordinator/node/signals.h"
#include "coordinator/node/systemd.h"
#include "coordinator/util/thread.h"

/* After a failure, open calls need only the moment that it takes to send them the cause. */
#define FAILURE_GRACE_NS PL_SECOND_NS

typedef struct {
    const pl_serve_config *config;
    pl_node *node;
    pl_api_servers api;
    pthread_t drain_thread;
    bool has_served;        /* It has been ready, and so the drain thread exists. */
    pl_counter times_ready; /* It advances after the log has said "ready". */
    uint32_t recent_restarts;
} server;

static bool publish_plan(server *s, pl_status *st) {
    const pl_node *n = s->node;
    return pl_api_servers_publish_plan(&s->api, &n->planner, &n->plan, n->files.source.commit, st);
}

/* Once the plan has been published its sizes stand, whatever happens to the ranks. Only the weights' type may
 * change, in the first load, and is then published again. */
static bool load(server *s, pl_status *st) {
    pl_node *n = s->node;
    bool was_published = s->api.frontend.plan != NULL;
    if (!was_published &&
        !(pl_node_plan(n, PL_NEED_EVERYTHING, st) && pl_node_adopt_plan(n, st) && publish_plan(s, st)))
        return false;
    pl_dtype published_dtype = n->plan.settings.dtype;
    bool loaded = was_published ? pl_node_reload(n, st) : pl_node_load(n, st);
    return (n->plan.settings.dtype == published_dtype || publish_plan(s, st)) && loaded;
}

static void *drain_when_asked(void *context) {
    server *s = context;
    const pl_serve_config *config = s->config;
    pl_counter_wait(&s->times_ready, 1, 0, PL_FOREVER);
    if (config->on_first_ready) config->on_first_ready(s->node, &s->api);
    pl_signals_await_stop();
    pl_systemd_notify("STOPPING=1");
    if (pl_engine_is_serving(s->node->engine, &(pl_status){0})) {
        pl_log(PL_INFO, "stopping once open requests end, in at most %u s", config->drain_seconds);
        pl_frontend_drain(&s->api.frontend, config->drain_seconds * PL_SECOND_NS);
    }
    pl_node_cancel(s->node);
    return NULL;
}

static bool start_drain_thread(server *s, pl_status *st) {
    s->has_served = pl_thread_start(&s->drain_thread, drain_when_asked, s, st);
    return s->has_served;
}

static bool get_ready(server *s, pl_status *st) {
    if (!load(s, st)) return false;
    pl_signals_defer();
    if (!pl_node_start_engine(s->node, st) || (!s->has_served && !start_drain_thread(s, st))) return false;
    pl_api_servers_log_addresses(&s->api, "ready");
    if (!pl_signals_want_stop()) pl_systemd_notify("READY=1\nSTATUS=ready");
    pl_counter_advance(&s->times_ready);
    return true;
}

/* Only time in service takes restarts off the count. If time spent loading did too, a large model whose ranks
 * fail as soon as they are ready would be started for ever. */
static void serve_until_failure(server *s, pl_status *st) {
    int64_t ready_ns = pl_now_ns();
    pl_node_watch_ranks(s->node, st);
    int64_t forgotten = (pl_now_ns() - ready_ns) / PL_SECOND_NS / s->config->forget_restart_seconds;
    s->recent_restarts -= (uint32_t)PL_MIN(forgotten, (int64_t)s->recent_restarts);
}

/* A GPU that fails in its first start will fail again. One that has served may only need a new context. */
static bool restart_may_help(const server *s, pl_code code) {
    const pl_hosts *hosts = s->node->hosts;
    if (hosts && hosts->one_is_leaving) return false;
    return code == PL_UNAVAILABLE || (s->has_served && (code == PL_DEVICE || code == PL_NO_FIT));
}

/* Returns false if the ranks cannot come back, and true once the server has drained, even without ranks. */
static bool serve_with_restarts(server *s, pl_status *st) {
    uint32_t most = s->config->max_restarts;
    pl_api_servers_log_addresses(&s->api, "listening");
    for (;;) {
        bool was_ready = get_ready(s, st);
        if (was_ready) serve_until_failure(s, st);
        if (s->node->cancelled) return true;
        if (!restart_may_help(s, st->code)) return false;
        if (s->recent_restarts == most) break;
        pl_log(PL_WARNING, "restart %u of %u: %s", ++s->recent_restarts, most, st->text);
        pl_systemd_notify("STATUS=restarting its ranks");
        pl_node_drop_ranks(s->node, st);
        *st = (pl_status){0};
        if (!was_ready) sleep(1); /* Otherwise a passing fault would use up every restart at once. */
    }
    if (most > 0) pl_log(PL_WARNING, "giving up, since --max-restarts is %u", most);
    return false;
}

static bool run_server(const pl_serve_config *config, const pl_api_config *api, pl_status *st) {
    server s = {.config = config, .node = pl_node_create(&config->node, st)};
    if (!s.node) return false;
    /* Listening comes first, so that a taken port shows at once and probes are answered during the load. */
    if (pl_api_servers_start(&s.api, api, s.node->engine, st) && serve_with_restarts(&s, st)) {
        *st = (pl_status){0}; /* The end of the drain may have cut a restart short, which is no failure. */
    } else {
        pl_engine_fail(s.node->engine, st);
    }
    if (s.has_served) {
        pl_signals_request_stop();
        pthread_join(s.drain_thread, NULL);
        /* These settings have worked, so the exit status says that starting again may succeed. */
        if (st->code != PL_OK) st->code = PL_UNAVAILABLE;
    } else {
        pl_systemd_notify("STOPPING=1");
    }
    pl_api_servers_stop(&s.api, FAILURE_GRACE_NS);
    return pl_node_destroy(s.node, st);
}

bool pl_serve(const pl_serve_config *config, pl_status *st) {
    pl_api_config api = config->api;
    pl_generated_key key = {0};
    bool has_keys =
        !config->generated_key_file || pl_generated_key_add(config->generated_key_file, &key, &api, st);
    bool ended_well = has_keys && run_server(config, &api, st);
    pl_buffer_free(&key.file);
    return ended_well;
}
