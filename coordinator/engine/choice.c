#include "coordinator/engine/choice.h"

#include <stdlib.h>

#include "common/base/size.h"

enum {
    FIRST_CAPACITY_BYTES = 2048,
    LEAST_FIRST_CAPACITY = 32,
    /* A choice asks to grow this many tokens early, so that the steps in flight never have to wait for it. */
    GROWTH_MARGIN = 8,
};

typedef struct {
    pl_score_ring scores;
    int32_t *output;
    uint32_t *pages[PL_MAX_POOLS];
} arrays;

static size_t kept_score_bytes(const pl_job *job) {
    return job->request.sampling.has_logprobs && pl_job_keeps_output(job) ? pl_score_bytes(job->alternatives)
                                                                          : 0;
}

/* A batch has very many choices, so their arrays lie end to end, without an arena's padding. Every item is
 * aligned to 4 bytes. */
static void *take(char *block, size_t *used, size_t bytes) {
    *used += bytes;
    return block && bytes > 0 ? block + *used - bytes : NULL;
}

static uint32_t score_capacity(const pl_job *job, size_t prompt, uint32_t capacity) {
    if (!job->request.sampling.has_logprobs) return 0;
    if (pl_job_keeps_output(job)) return capacity;
    return PL_MIN(pl_job_max_tokens(job, prompt), (uint32_t)PL_UNREAD_TOKENS);
}

static size_t lay_out(char *block, const pl_job *job, size_t prompt, uint32_t capacity, arrays *a) {
    size_t used = 0;
    size_t table_bytes = pl_sequence_page_limit(job->prompts[prompt].count, capacity) * sizeof(uint32_t);
    uint32_t scores = score_capacity(job, prompt, capacity);
    a->scores = (pl_score_ring){.slots = take(block, &used, scores * pl_score_bytes(job->alternatives)),
                                .capacity = scores,
                                .alternatives = job->alternatives};
    a->output = take(block, &used, capacity * sizeof *a->output);
    for (uint32_t pool = 0; pool < PL_MAX_POOLS; pool++) {
        bool has_table =
            pool == PL_MAIN_POOL || (pool != PL_STATE_POOL && job->served->settings.page_counts[pool] > 0);
        a->pages[pool] = take(block, &used, has_table ? table_bytes : 0);
    }
    return used;
}

size_t pl_choice_bytes(const pl_job *job, size_t prompt, uint32_t capacity) {
    return lay_out(NULL, job, prompt, capacity, &(arrays){0});
}

/* A choice with a small max_tokens gets all of it at once, and so never grows. */
uint32_t pl_choice_first_capacity(const pl_job *job, size_t prompt) {
    uint32_t max_tokens = pl_job_max_tokens(job, prompt);
    size_t capacity = PL_MAX(FIRST_CAPACITY_BYTES / (sizeof(int32_t) + kept_score_bytes(job)),
                             (size_t)LEAST_FIRST_CAPACITY);
    return max_tokens <= 2 * capacity ? max_tokens : (uint32_t)capacity;
}

uint32_t pl_choice_next_capacity(const pl_choice *c) {
    return PL_MIN(c->capacity + c->capacity / 2, c->sequence.max_tokens);
}

uint32_t pl_choice_least_capacity(const pl_choice *c) {
    return PL_MIN(c->generated + 2 * GROWTH_MARGIN, c->capacity);
}

bool pl_choice_is_nearly_full(const pl_choice *c) {
    return c->finish == PL_UNFINISHED && c->capacity < c->sequence.max_tokens &&
           c->generated + GROWTH_MARGIN >= c->capacity;
}

static void adopt(pl_choice *c, const arrays *a, uint32_t capacity) {
    c->capacity = capacity;
    c->scores.slots = a->scores.slots;
    c->scores.capacity = a->scores.capacity;
    c->scores.alternatives = a->scores.alternatives;
    c->sequence.output = a->output;
    for (uint32_t pool = 0; pool < PL_MAX_POOLS; pool++) c->sequence.pages[pool] = a->pages[pool];
}

void pl_choice_init_arrays(pl_choice *c, const pl_job *job, size_t prompt, void *first_block) {
    uint32_t capacity = pl_choice_first_capacity(job, prompt);
    arrays a;
    lay_out(first_block, job, prompt, capacity, &a);
    adopt(c, &a, capacity);
}

static void copy(void *to, const void *from, size_t bytes) {
    if (to) memcpy(to, from, bytes);
}

/* The scores can be copied as they lie: a ring that keeps all of them never wraps, and any other ring keeps
 * its size. */
bool pl_choice_resize(pl_choice *c, const pl_job *job, size_t prompt, uint32_t capacity) {
    char *block = malloc(pl_choice_bytes(job, prompt, capacity));
    if (!block) return false;
    arrays a;
    lay_out(block, job, prompt, capacity, &a);
    const pl_sequence *seq = &c->sequence;
    size_t table_bytes = seq->progress.page_count * sizeof(uint32_t);
    uint32_t scores = PL_MIN(c->scores.capacity, a.scores.capacity);
    copy(a.scores.slots, c->scores.slots, scores * pl_score_bytes(job->alternatives));
    copy(a.output, seq->output, c->generated * sizeof *a.output);
    for (uint32_t pool = 0; pool < PL_MAX_POOLS; pool++) copy(a.pages[pool], seq->pages[pool], table_bytes);
    adopt(c, &a, capacity);
    pl_choice_free_arrays(c);
    c->block = block;
    return true;
}

void pl_choice_free_arrays(pl_choice *c) {
    free(c->block);
}

void pl_choice_start_text(pl_choice *c, const pl_job *job, size_t prompt) {
    if (!job->served->text.tokenizer) return;
    c->text_decoder = job->request.echo ? pl_job_echo_decoder(job) : pl_job_decoder(job, prompt);
    if (c->splitter)
        *c->splitter = pl_splitter_start(job->format, pl_job_start(job, prompt), pl_job_rules(job, prompt));
}

static bool decode(const pl_choice *c, pl_decoder *decoder, uint32_t index, bool may_stop, pl_stop_gate gate,
                   pl_buffer *text) {
    int32_t token = c->sequence.output[index];
    bool stopped = may_stop ? pl_decoder_push_gated(decoder, token, gate, text)
                            : pl_decoder_push(decoder, token, false, text);
    /* A guide takes every token after the first as it is spelled, even if that one was skipped. */
    if (c->guide) pl_decoder_keep_spaces(decoder);
    return stopped;
}

bool pl_choice_decode_latest(pl_choice *c, pl_buffer *text) {
    uint32_t index = c->generated - 1;
    pl_stop_gate gate = c->guide ? pl_guide_stop_gate(c->guide) : (pl_stop_gate){0};
    return decode(c, &c->stop_decoder, index, index >= c->sequence.min_tokens, gate, text);
}

void pl_choice_decode_unread(pl_choice *c, pl_buffer *text) {
    bool stops_here = c->read + 1 == c->generated && pl_decoder_stop_string(&c->stop_decoder).size > 0;
    pl_stop_gate gate = c->guide ? pl_guide_final_stop_gate(c->guide) : (pl_stop_gate){0};
    decode(c, &c->text_decoder, c->read, stops_here, gate, text);
}
