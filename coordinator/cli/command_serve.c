/* command_serve.c: the life of a server. The main thread starts the ranks, and starts them again when they
 * fail. Another waits for the request to stop, and drains, so that the two can happen at once: a request that
 * was accepted is still finished if a rank dies in the drain, or if the drain begins in a restart. */
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "common/base/wait.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/demo.h"
#include "coordinator/node/notify.h"
#include "coordinator/node/signals.h"

/* After a failure, calls need only the moment that it takes to send them the cause. */
#define LAST_WORDS_NS PL_SECOND_NS

typedef struct {
    pl_node *node;
    pl_serving serving;
    pthread_t attendant;
    bool has_served;      /* and so has an attendant */
    pl_counter announced; /* advances once the log has said "ready" for the first time */
    uint32_t recent_restarts;
} server;

static bool announce(pl_node *n, pl_serving *s, pl_status *st) {
    return pl_serving_announce(s, &n->setup, &n->plan, st);
}

/* Once the plan has been made known its sizes stand, whatever happens to the ranks. */
static bool load(pl_node *n, pl_serving *s, pl_status *st) {
    bool is_known = s->frontend.plan != NULL;
    if (!is_known &&
        !(pl_node_plan(n, PL_NEED_EVERYTHING, st) && pl_node_prepare(n, true, st) && announce(n, s, st)))
        return false;
    pl_dtype announced = n->plan.settings.dtype;
    bool loaded = is_known ? pl_node_reload(n, st) : pl_node_load(n, st);
    return (n->plan.settings.dtype == announced || announce(n, s, st)) && loaded;
}

static void *attend(void *context) {
    server *s = context;
    const pl_options *o = s->node->options;
    pl_counter_wait(&s->announced, 1, 0, PL_FOREVER);
    if (o->demo) pl_demonstrate(s->node, &s->serving);
    pl_signals_await_stop();
    pl_notify("STOPPING=1");
    if (pl_engine_is_serving(s->node->engine, &(pl_status){0})) {
        pl_log(PL_INFO, "stopping once open requests end, in at most %u s", o->drain_seconds);
        pl_frontend_drain(&s->serving.frontend, o->drain_seconds * PL_SECOND_NS);
    }
    pl_node_give_up(s->node);
    return NULL;
}

static bool start_attendant(server *s, pl_status *st) {
    int error = pthread_create(&s->attendant, NULL, attend, s);
    s->has_served = error == 0;
    return s->has_served ||
           pl_fail(st, PL_IO, "cannot start a thread: %s; raise the limit on processes", strerror(error));
}

static bool get_ready(server *s, pl_status *st) {
    if (!load(s->node, &s->serving, st)) return false;
    pl_signals_defer();
    if (!pl_node_start_engine(s->node, st) || (!s->has_served && !start_attendant(s, st))) return false;
    pl_serving_log_addresses(&s->serving, "ready");
    if (!pl_signals_want_stop()) pl_notify("READY=1\nSTATUS=ready");
    pl_counter_advance(&s->announced);
    return true;
}

/* Only time in service makes up for a restart, since a model may take longer to load than any fixed span, and
 * ranks that fail as soon as they are ready would then be started for ever. */
static void serve_until_failure(server *s, pl_status *st) {
    int64_t ready_ns = pl_now_ns();
    pl_node_watch_ranks(s->node, st);
    int64_t forgotten = (pl_now_ns() - ready_ns) / PL_SECOND_NS / s->node->options->forget_restart_seconds;
    s->recent_restarts -= (uint32_t)PL_MIN(forgotten, (int64_t)s->recent_restarts);
}

/* A GPU that fails in its first start will do so again, but one that has served may only need a new
 * context. */
static bool may_mend(const server *s, pl_code code) {
    const pl_hosts *hosts = s->node->hosts;
    if (hosts && hosts->one_is_leaving) return false;
    return code == PL_UNAVAILABLE || (s->has_served && (code == PL_DEVICE || code == PL_NO_FIT));
}

/* False if the ranks cannot come back. True once the server has drained, whether or not it has ranks. */
static bool supervise(server *s, pl_status *st) {
    pl_node *n = s->node;
    uint32_t most = n->options->max_restarts;
    pl_serving_log_addresses(&s->serving, "listening");
    for (;;) {
        bool was_ready = get_ready(s, st);
        if (was_ready) serve_until_failure(s, st);
        if (n->unwanted) return true;
        if (!may_mend(s, st->code)) return false;
        if (s->recent_restarts == most) break;
        pl_log(PL_WARNING, "restart %u of %u: %s", ++s->recent_restarts, most, st->text);
        pl_notify("STATUS=restarting its ranks");
        pl_node_drop_ranks(n, st);
        *st = (pl_status){0};
        if (!was_ready) sleep(1); /* or a passing fault would use up every restart at once */
    }
    if (most > 0) pl_log(PL_WARNING, "giving up, since --max-restarts is %u", most);
    return false;
}

bool pl_command_serve(const pl_options *o, pl_status *st) {
    server s = {.node = pl_node_create(o, st)};
    if (!s.node) return false;
    /* Listening comes first, so that a taken port shows before a long load and probes are answered in it. */
    if (pl_serving_start(&s.serving, o, s.node->engine, st) && supervise(&s, st)) {
        *st = (pl_status){0}; /* a restart that the end of the drain cut short is no failure */
    } else {
        pl_engine_fail(s.node->engine, st);
    }
    if (s.has_served) {
        pl_signals_request_stop();
        pthread_join(s.attendant, NULL);
        /* The same options have worked, so a supervisor that starts the server again may well succeed. */
        if (st->code != PL_OK) st->code = PL_UNAVAILABLE;
    } else {
        pl_notify("STOPPING=1");
    }
    pl_serving_stop(&s.serving, LAST_WORDS_NS);
    return pl_node_destroy(s.node, st);
}
