/* group.h: one prompt's choices, from the scheduler's results to replies. A group is a single allocation,
 * until its choices outgrow their first room (choice.h). Text is made when it is read, and unread output
 * takes no other memory. The caller holds the engine's lock.
 *     pl_group *g = pl_group_open(runner, job, prompt, sched_call);
 *     pl_group_accept(pl_group_of(result.sequence), &result, st);   // for each of the scheduler's results
 *     while (pl_group_read(g, &room, &reply)) ...
 *     if (pl_group_is_done(g)) pl_group_close(g); */
#pragma once

#include "coordinator/engine/choice.h"
#include "coordinator/text/offsets.h"

/* What all groups run on, and their totals. */
typedef struct {
    pl_scheduler *scheduler;
    pl_buffer scratch;               /* text that is searched for stop strings and dropped */
    int64_t now_ns;                  /* when the results at hand arrived */
    TAILQ_HEAD(, pl_choice) cramped; /* those that wait for pl_group_give_room, the longest first */
    pl_engine_stats totals;
} pl_runner;

/* What a reply points into. */
typedef struct {
    int32_t tokens[PL_REPLY_ENTRIES];
    uint32_t text_offsets[PL_REPLY_ENTRIES];
    pl_score *scores; /* [PL_REPLY_ENTRIES], if the job wants logprobs of either kind */
    pl_buffer text;   /* check `failed` after each read */
    size_t score_bytes;
} pl_reply_room;

typedef struct pl_group {
    TAILQ_ENTRY(pl_group) link; /* the owner's */
    void *owner;                /* that of its sched_call */
    size_t bytes;

    pl_runner *runner;
    const pl_job *job;
    uint32_t prompt;
    pl_score_ring prompt_scores;
    union { /* finds the offsets of an echo's tokens: in the prompt's text, or in the one that they spell */
        pl_offset_mapper aligner;
        pl_decoder speller;
    };
    pl_choice *choices;  /* [job->best_of]; the first scores the prompt */
    pl_choice **ranking; /* [job->best_of]; the first n are sent, under these indices */
    uint32_t unfinished; /* of the choices made */
    uint32_t unsent;     /* of the n, those whose last reply has not been read */
    uint32_t next_read;  /* choices take turns */
    bool sought;         /* only the choice at `next_read` is read */
    bool answered;       /* it has made a token */
    bool counted;        /* its prompt is in the runner's totals */
} pl_group;

size_t pl_group_bytes(const pl_job *job, size_t prompt); /* when it opens */
size_t pl_group_claim(const pl_job *job, size_t prompt); /* the most that its choices' own blocks come to */
pl_group *pl_group_open(pl_runner *runner, const pl_job *job, size_t prompt,
                        pl_sched_call *sched_call);                /* NULL: no memory */
void pl_group_close(pl_group *g);                                  /* cancels whatever is unfinished */
bool pl_group_give_room(pl_group *g, pl_choice *c, uint32_t room); /* false: no memory */

static inline pl_group *pl_group_of(const pl_sequence *seq) {
    return seq->owner;
}

/* False if the group cannot go on. */
bool pl_group_accept(pl_group *g, const pl_result *result, pl_status *st);
bool pl_group_has_reply(const pl_group *g);
bool pl_group_waits_for_reader(const pl_group *g); /* no choice can make a token until some are read */
/* False if there is nothing to read yet. Reading lets the choice run further. */
bool pl_group_read(pl_group *g, pl_reply_room *room, pl_reply *reply);

/* For a `whole` job. Its replies are read once the group has run, a choice at a time, from its start. */
bool pl_group_has_run(const pl_group *g);
void pl_group_seek(pl_group *g, uint32_t place);

static inline bool pl_group_is_done(const pl_group *g) {
    return g->unsent == 0;
}
