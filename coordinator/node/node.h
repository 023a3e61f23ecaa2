/* node.h: a node is one model with its plan, its ranks and its engine. It goes from the model's name to an
 * engine that is ready in stages, which every command shares: planning.h has the first, and loading.h the
 * next. Only the main thread calls these functions, except for pl_node_cancel.
 *     pl_node *n = pl_node_create(&config, st);
 *     if (n && pl_node_plan(n, PL_NEED_EVERYTHING, st) && pl_node_adopt_plan(n, st) && pl_node_load(n, st) &&
 *         pl_node_start_engine(n, st))
 *         use(n->engine);
 *     return pl_node_destroy(n, st); */
#pragma once

#include <semaphore.h>

#include "coordinator/cluster/leader.h"
#include "coordinator/engine/engine.h"
#include "coordinator/machine/membership.h"
#include "coordinator/node/model_files.h"
#include "coordinator/plan/suggest.h"

/* It borrows its strings. */
typedef struct {
    pl_model_files_config model;
    pl_planner_config planner;
    pl_flag_parser flag_parser; /* for the suggestions of a plan that does not fit */
    bool logs_plan;             /* A plan that does not fit is logged in any case. */

    pl_membership membership;
    pl_net_config link; /* to the other hosts, if there are any */
    uint32_t join_seconds;

    uint32_t step_seconds, stopped_seconds; /* as pl_supervisor_config has them */
    pl_kernel_checks checks;                /* PL_CHECK_IN_USE applies only to GPUs */

    bool prefix_caching, log_requests;
    bool restarts_ranks; /* When a rank fails, open calls wait for new ranks instead of failing. */
} pl_node_config;

typedef struct {
    pl_node_config config;
    pl_model_files files;
    pl_hardware hardware;
    pl_planner planner;
    pl_plan plan;

    pl_hosts *hosts;         /* NULL unless others join this one */
    pl_leader *leader;       /* of the ranks on every host; NULL while none are open */
    pl_boards boards;        /* what this host's GPUs have learnt about their candidates */
    uint64_t weights_digest; /* of the first load, which a later one must match */

    pl_engine *engine; /* It exists from the start, so that a server can listen while the rest loads. */
    pl_request defaults;
    pl_slice default_stops[PL_MAX_DEFAULT_STOPS];

    pl_status failure;     /* of a rank under the engine; read it once the engine has let go of the ranks */
    atomic_bool cancelled; /* see pl_node_cancel */
    sem_t wakeup;          /* posted when either of those is set */
} pl_node;

pl_node *pl_node_create(const pl_node_config *config, pl_status *st);

/* Starts ranks for `plan` on every host, after ending any that are open. They have no weights yet. */
bool pl_node_open_ranks(pl_node *n, const pl_plan *plan, pl_status *st);
/* Has the open ranks choose their kernels for n->plan. Here and above, if a GPU's candidate is wrong, crashes
 * or hangs, the ranks are started again without it. */
bool pl_node_choose_kernels(pl_node *n, pl_status *st);
/* Ends the ranks on every host, and forgets their failure. Then pl_node_plan may start from the beginning or,
 * once the plan has been made known, pl_node_reload brings up new ranks for it. */
void pl_node_drop_ranks(pl_node *n, const pl_status *cause);

/* Starts the engine on ranks that have loaded, or carries its calls on after a restart. */
bool pl_node_start_engine(pl_node *n, pl_status *st);
/* Replaces an idle engine with one that has not started, which leaves the ranks free for other work. */
bool pl_node_renew_engine(pl_node *n, pl_status *st);

/* Waits until a rank has failed and the engine has let go of the ranks, and fails with the cause. It returns
 * true instead once the node has been cancelled. */
bool pl_node_watch_ranks(pl_node *n, pl_status *st);
/* Ends that wait from any thread, and makes a start of new ranks fail as PL_CANCELLED within a second. */
void pl_node_cancel(pl_node *n);

/* Leaves no process behind. False if `st` holds a failure, or a rank has failed. NULL is fine. */
bool pl_node_destroy(pl_node *n, pl_status *st);
