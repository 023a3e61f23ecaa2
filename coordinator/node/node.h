/* node.h: takes a model from its name to an engine that is ready, in stages that every command shares.
 *     pl_node *n = pl_node_create(options, st);
 *     pl_node_plan(n, PL_NEED_EVERYTHING, st) && pl_node_prepare(n, true, st) && pl_node_load(n, st) &&
 *         pl_node_start_engine(n, st);
 *     pl_node_destroy(n, st);      // after any failure too */
#pragma once

#include <semaphore.h>

#include "coordinator/checkpoint/ledger.h"
#include "coordinator/plan/planner.h"

typedef struct {
    const pl_options *options;
    pl_engine *engine;    /* from the start, so that a server can listen while the rest loads */
    pl_status failure;    /* of a rank under the engine; read it once the engine has let go */
    sem_t news;           /* posted when that is set, and when the node is given up */
    atomic_bool unwanted; /* see pl_node_give_up */

    pl_source source;
    pl_config stated_config; /* as its files have it */
    pl_config config;        /* with what the headers and the tokenizer add */
    pl_tensor_index index;
    pl_tokenizer *tokenizer;         /* NULL: the model has none */
    pl_chat_template *chat_template; /* NULL: see `no_chat` */
    pl_status no_chat;
    bool told_of_no_tokenizer; /* the text is read both before and after a download */
    pl_request defaults;
    pl_text default_stops[PL_MAX_DEFAULT_STOPS];

    /* Up to the end of the first load, no file may change. After that only the weights are read again, and
     * they must be the same bytes. */
    pl_ledger ledger;
    bool has_loaded;
    uint64_t index_digest, weights_digest;

    pl_machine machine;
    pl_setup setup;
    pl_plan plan;
    pl_hosts *hosts; /* NULL unless others join this one */
    pl_ranks *ranks;
} pl_node;

pl_node *pl_node_create(const pl_options *o, pl_status *st);

/* Plans, and reads the model's configuration, headers and text files, but loads no weight. On this machine's
 * GPUs it starts the ranks, to measure what they leave free. Not fitting is no failure. With PL_NEED_CONFIG
 * it downloads nothing else, and reads as much of the rest as is at hand. */
bool pl_node_plan(pl_node *n, pl_need need, pl_status *st);
/* Downloads and reads the same files, without planning. */
bool pl_node_read_model(pl_node *n, pl_status *st);

bool pl_node_read_text(pl_node *n, pl_status *st); /* model_text.c: the tokenizer and the chat template */

/* model_defaults.c: the model's own defaults for requests, once its text has been read. */
bool pl_node_check_defaults(const pl_node *n, pl_status *st);
void pl_node_set_defaults(pl_node *n);

/* Refuses a plan that does not fit, and otherwise makes it final. `show_plan` draws even one that does
 * fit. */
bool pl_node_prepare(pl_node *n, bool show_plan, pl_status *st);
bool pl_node_load(pl_node *n, pl_status *st); /* it may change the plan's type, as follows */
/* If the ranks have met weights too large for a float16 that nobody asked for, ends them, and changes the
 * plan to bfloat16 for the next. */
bool pl_node_widen_range(pl_node *n);
/* Opens ranks for a plan that discards its weights, and streams them through. See pl_ranks_verify. */
bool pl_node_verify(pl_node *n, pl_load_report *report, pl_status *st);

/* If a rank fails from here on, a server's calls wait for new ranks, and any other command's fail. */
bool pl_node_start_engine(pl_node *n, pl_status *st);
/* Fails with the cause once a rank has, and the engine has let go of the ranks. True once the node has been
 * given up. */
bool pl_node_watch_ranks(pl_node *n, pl_status *st);
/* From any thread: ends that wait, and has a start of new ranks fail as PL_CANCELLED within a second. */
void pl_node_give_up(pl_node *n);
/* Replaces an idle engine with one that has not started, which leaves the ranks free for other work. */
bool pl_node_renew_engine(pl_node *n, pl_status *st);

/* After a failure, ends the ranks on every host and forgets it. Then pl_node_plan may start from the
 * beginning; or, once the plan has been made known, pl_node_reload brings up new ranks for it. */
void pl_node_drop_ranks(pl_node *n, const pl_status *cause);
bool pl_node_reload(pl_node *n, pl_status *st);

/* For node.c and node_load.c. Between the first two, the files that are read go into the ledger; the second
 * fails if `st` has. The third ends whichever ranks are open. */
void pl_node_begin_reading(pl_node *n);
bool pl_node_end_reading(pl_node *n, pl_status *st);
bool pl_node_open_ranks(pl_node *n, const pl_plan *plan, pl_status *st);

/* Leaves no process behind. False if `st` holds a failure, or a rank has failed. NULL is fine. */
bool pl_node_destroy(pl_node *n, pl_status *st);
