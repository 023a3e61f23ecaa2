/* choice.h: one of a prompt's choices, and the arrays that hold its output. Most answers end far short of
 * max_tokens, so a choice starts with small arrays inside its prompt's run, and moves to a larger block of
 * its own when they are nearly full. Their capacity is counted in tokens, and the choice never runs past it.
 *     pl_choice_init_arrays(c, job, prompt, first_block);
 *     if (pl_choice_is_nearly_full(c)) pl_choice_resize(c, job, prompt, pl_choice_next_capacity(c));
 *     pl_choice_free_arrays(c); */
#pragma once

#include "coordinator/engine/guide.h"
#include "coordinator/engine/scores.h"

typedef struct pl_choice {
    pl_sequence sequence; /* It is first, so that a result's sequence can be cast to its choice. */
    pl_score_ring scores;
    pl_decoder stop_decoder;  /* looks for stop strings as tokens arrive */
    pl_decoder text_decoder;  /* decodes the same tokens again as they are read */
    pl_guide *guide;          /* NULL without a grammar or a thinking budget */
    pl_splitter *splitter;    /* parses what `text_decoder` gives; NULL unless replies have parts */
    uint32_t generated, read; /* tokens */
    size_t echoed;            /* bytes of the prompt's text, or its tokens if it has no text */
    uint32_t echoed_characters;
    int64_t last_token_ns;
    int64_t mask_ns; /* what its recent masks took, on average */
    double logprob_sum;
    pl_finish finish;
    bool met_end_token;
    bool sent; /* Its last reply has been read. */

    uint32_t capacity;
    void *block;                 /* NULL until it has a block of its own */
    size_t charged_bytes;        /* what the queue counts for that block */
    TAILQ_ENTRY(pl_choice) link; /* in the context's list of nearly full choices, if `listed` */
    bool listed;
} pl_choice;

/* The size of a choice's arrays at a given capacity. */
size_t pl_choice_bytes(const pl_job *job, size_t prompt, uint32_t capacity);
uint32_t pl_choice_first_capacity(const pl_job *job, size_t prompt);
uint32_t pl_choice_next_capacity(const pl_choice *c);
/* What a choice can shrink to, if it has finished or has reached its horizon. */
uint32_t pl_choice_least_capacity(const pl_choice *c);
bool pl_choice_is_nearly_full(const pl_choice *c);

/* `first_block` is borrowed, and has pl_choice_bytes for the first capacity. */
void pl_choice_init_arrays(pl_choice *c, const pl_job *job, size_t prompt, void *first_block);
/* Returns false if there is no memory. */
bool pl_choice_resize(pl_choice *c, const pl_job *job, size_t prompt, uint32_t capacity);
void pl_choice_free_arrays(pl_choice *c);

/* Sets `text_decoder` and the splitter to the start of the choice's text, which is its echo if it has one. */
void pl_choice_start_text(pl_choice *c, const pl_job *job, size_t prompt);

/* Gives `stop_decoder` the token that has just been generated. Returns true if it ends a stop string. */
bool pl_choice_decode_latest(pl_choice *c, pl_buffer *text);
/* Gives `text_decoder` the next unread token. */
void pl_choice_decode_unread(pl_choice *c, pl_buffer *text);
