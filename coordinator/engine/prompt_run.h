/* prompt_run.h: one prompt of a request while it runs, with all of its choices. vLLM calls this a sequence
 * group. It takes in the scheduler's results, and replies.h reads them out. It is a single allocation until
 * its choices outgrow their first capacity (choice.h). The caller holds the engine's lock.
 *     pl_prompt_run *run = pl_prompt_run_open(context, job, prompt, sched_call);
 *     pl_prompt_run_accept(pl_prompt_run_of(result.sequence), &result, st);   // for each result
 *     if (pl_prompt_run_is_sent(run)) pl_prompt_run_close(run); */
#pragma once

#include "coordinator/engine/choice.h"
#include "coordinator/text/offsets.h"

/* What all of an engine's runs share. */
typedef struct {
    pl_scheduler *scheduler;
    pl_buffer scratch;                   /* a token's text, on its way to being dropped or parsed */
    int64_t now_ns;                      /* when the current results arrived */
    TAILQ_HEAD(, pl_choice) nearly_full; /* the choices that wait for more capacity, the oldest first */
    pl_engine_stats totals;
} pl_prompt_run_context;

/* How far a choice has been read. */
typedef struct {
    uint32_t read, read_scores;
    pl_decoder decoder;
    pl_splitter splitter;
} pl_bookmark;

typedef struct {
    pl_bookmark latest; /* from before the latest reply */
    pl_bookmark mark;
} pl_bookmarks;

typedef struct pl_prompt_run {
    TAILQ_ENTRY(pl_prompt_run) link; /* in its owner's list */
    void *owner;                     /* that of its sched_call */
    size_t bytes;

    pl_prompt_run_context *context;
    const pl_job *job;
    uint32_t prompt;
    pl_score_ring prompt_scores;
    union {                           /* These find where an echo's tokens start. */
        pl_offset_mapper echo_mapper; /* if the prompt has a text of its own */
        pl_decoder echo_decoder;      /* if the echo is decoded from its tokens */
    };
    pl_bookmarks *bookmarks; /* NULL unless the request is replayable */
    pl_choice *choices;      /* [job->best_of]; the first scores the prompt */
    pl_choice **ranking;     /* [job->best_of]; the first n are sent, under these indices */
    uint32_t unfinished;     /* how many of all the choices are still generating */
    uint32_t unsent;         /* how many of the n have a reply left to read */
    uint32_t next_read;      /* the place in `ranking` to read next, since choices take turns */
    bool replaying;          /* Only the choice at `next_read` is read; see pl_prompt_run_seek. */
    bool answered;           /* It has generated a token. */
    bool counted;            /* Its prompt's tokens are in the context's totals. */
} pl_prompt_run;

/* The size of a run when it opens. */
size_t pl_prompt_run_bytes(const pl_job *job, size_t prompt);
/* The most that its choices' own blocks can add to that. */
size_t pl_prompt_run_claim(const pl_job *job, size_t prompt);

/* Adds the choices to the scheduler. Returns NULL if there is no memory. */
pl_prompt_run *pl_prompt_run_open(pl_prompt_run_context *context, const pl_job *job, size_t prompt,
                                  pl_sched_call *sched_call);
void pl_prompt_run_cancel(pl_prompt_run *run); /* takes its choices from the scheduler, and frees nothing */
void pl_prompt_run_close(pl_prompt_run *run);  /* cancels it too */

static inline pl_prompt_run *pl_prompt_run_of(const pl_sequence *seq) {
    return seq->owner;
}

/* Returns false if the run cannot go on. */
bool pl_prompt_run_accept(pl_prompt_run *run, const pl_result *result, pl_status *st);
/* Moves a choice to a block for `capacity` tokens. Returns false if there is no memory. */
bool pl_prompt_run_resize_choice(pl_prompt_run *run, pl_choice *c, uint32_t capacity);
/* Lets the scheduler run a choice as far as its capacity and its reader now allow. */
void pl_prompt_run_move_horizon(pl_prompt_run *run, pl_choice *c);

/* How many of the prompt's positions get a score: all of them, or none. */
uint32_t pl_prompt_run_score_count(const pl_prompt_run *run);
/* Whether no choice can generate another token until some are read. */
bool pl_prompt_run_waits_for_reader(const pl_prompt_run *run);
/* Whether it has all of its results, read or not. */
bool pl_prompt_run_is_finished(const pl_prompt_run *run);

/* Whether its last reply has been read. */
static inline bool pl_prompt_run_is_sent(const pl_prompt_run *run) {
    return run->unsent == 0;
}
