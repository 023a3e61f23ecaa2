/* choice.h: one of a prompt's choices, and the room for its output. Private to the engine. Most answers end
 * far short of max_tokens, so a choice begins with a little room inside its group, and moves to a larger
 * block of its own when it nears the end of that. It never runs further than its room.
 *     pl_choice_settle(c, job, prompt, first_block);
 *     if (pl_choice_is_cramped(c)) pl_choice_move(c, job, prompt, pl_choice_next_room(c));
 *     pl_choice_vacate(c); */
#pragma once

#include "coordinator/engine/job.h"
#include "coordinator/engine/scores.h"

typedef struct pl_choice {
    pl_sequence sequence; /* first, so that a result leads to its choice */
    pl_score_ring scores;
    pl_decoder watcher;  /* looks for stop strings as tokens arrive */
    pl_decoder writer;   /* makes the same text again for the reader */
    uint32_t made, read; /* tokens */
    size_t echoed;       /* bytes of the prompt's text, or its tokens if it came as those */
    uint32_t echoed_characters;
    int64_t last_token_ns;
    double logprob_sum;
    pl_finish finish;
    bool met_end_token;
    bool sent; /* its last reply */

    uint32_t room;               /* in tokens of output */
    void *block;                 /* its own, once it has moved */
    size_t charged_bytes;        /* what the queue counts for the block */
    TAILQ_ENTRY(pl_choice) link; /* among the runner's cramped choices, if `listed` */
    bool listed;
} pl_choice;

/* The size of a choice's arrays with room for so many tokens. */
size_t pl_choice_bytes(const pl_job *job, size_t prompt, uint32_t room);
uint32_t pl_choice_first_room(const pl_job *job, size_t prompt);
uint32_t pl_choice_next_room(const pl_choice *c);
uint32_t pl_choice_least_room(const pl_choice *c); /* for one that has finished, or stands at its horizon */
bool pl_choice_is_cramped(const pl_choice *c);

void pl_choice_settle(pl_choice *c, const pl_job *job, size_t prompt, void *first_block);
bool pl_choice_move(pl_choice *c, const pl_job *job, size_t prompt, uint32_t room); /* false: no memory */
void pl_choice_vacate(pl_choice *c);
