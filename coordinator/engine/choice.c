#include "coordinator/engine/choice.h"

#include <stdlib.h>

#include "common/base/size.h"

enum {
    FIRST_ROOM_BYTES = 2048,
    LEAST_FIRST_ROOM = 32,
    /* A choice asks for room this many tokens ahead, so that it has it before the steps in flight run out. */
    ROOM_MARGIN = 8,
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

/* Every array is of 4-byte items, so they lie end to end, without an arena's gaps. A batch has very many. */
static void *take(char *block, size_t *used, size_t bytes) {
    *used += bytes;
    return block && bytes > 0 ? block + *used - bytes : NULL;
}

static size_t lay_out(char *block, const pl_job *job, size_t prompt, uint32_t room, arrays *a) {
    size_t used = 0,
           table_bytes = pl_sequence_page_limit(job->prompts[prompt].count, room) * sizeof(uint32_t);
    uint32_t scores = !job->request.sampling.has_logprobs ? 0
                      : pl_job_keeps_output(job)
                          ? room
                          : PL_MIN(pl_job_max_tokens(job, prompt), (uint32_t)PL_UNREAD_TOKENS);
    a->scores = (pl_score_ring){.slots = take(block, &used, scores * pl_score_bytes(job->alternatives)),
                                .capacity = scores,
                                .alternatives = job->alternatives};
    a->output = take(block, &used, room * sizeof *a->output);
    for (uint32_t pool = 0; pool < PL_MAX_POOLS; pool++) {
        bool has_table = pool == PL_MAIN_POOL || job->served->settings.page_counts[pool] > 0;
        a->pages[pool] = take(block, &used, has_table ? table_bytes : 0);
    }
    return used;
}

size_t pl_choice_bytes(const pl_job *job, size_t prompt, uint32_t room) {
    return lay_out(NULL, job, prompt, room, &(arrays){0});
}

/* A short answer has all of its room at once. */
uint32_t pl_choice_first_room(const pl_job *job, size_t prompt) {
    uint32_t max_tokens = pl_job_max_tokens(job, prompt);
    size_t room =
        PL_MAX(FIRST_ROOM_BYTES / (sizeof(int32_t) + kept_score_bytes(job)), (size_t)LEAST_FIRST_ROOM);
    return max_tokens <= 2 * room ? max_tokens : (uint32_t)room;
}

uint32_t pl_choice_next_room(const pl_choice *c) {
    return PL_MIN(c->room + c->room / 2, c->sequence.max_tokens);
}

uint32_t pl_choice_least_room(const pl_choice *c) {
    return PL_MIN(c->made + 2 * ROOM_MARGIN, c->room);
}

bool pl_choice_is_cramped(const pl_choice *c) {
    return c->finish == PL_UNFINISHED && c->room < c->sequence.max_tokens && c->made + ROOM_MARGIN >= c->room;
}

static void adopt(pl_choice *c, const arrays *a, uint32_t room) {
    c->room = room;
    c->scores.slots = a->scores.slots;
    c->scores.capacity = a->scores.capacity;
    c->scores.alternatives = a->scores.alternatives;
    c->sequence.output = a->output;
    for (uint32_t pool = 0; pool < PL_MAX_POOLS; pool++) c->sequence.pages[pool] = a->pages[pool];
}

void pl_choice_settle(pl_choice *c, const pl_job *job, size_t prompt, void *first_block) {
    uint32_t room = pl_choice_first_room(job, prompt);
    arrays a;
    lay_out(first_block, job, prompt, room, &a);
    adopt(c, &a, room);
}

static void copy(void *to, const void *from, size_t bytes) {
    if (to) memcpy(to, from, bytes);
}

/* A ring of scores that are kept never wraps, and other rings keep their size, so no entry changes place. */
bool pl_choice_move(pl_choice *c, const pl_job *job, size_t prompt, uint32_t room) {
    char *block = malloc(pl_choice_bytes(job, prompt, room));
    if (!block) return false;
    arrays a;
    lay_out(block, job, prompt, room, &a);
    const pl_sequence *seq = &c->sequence;
    size_t table_bytes = seq->progress.page_count * sizeof(uint32_t);
    uint32_t scores = PL_MIN(c->scores.capacity, a.scores.capacity);
    copy(a.scores.slots, c->scores.slots, scores * pl_score_bytes(job->alternatives));
    copy(a.output, seq->output, c->made * sizeof *a.output);
    for (uint32_t pool = 0; pool < PL_MAX_POOLS; pool++) copy(a.pages[pool], seq->pages[pool], table_bytes);
    adopt(c, &a, room);
    pl_choice_vacate(c);
    c->block = block;
    return true;
}

void pl_choice_vacate(pl_choice *c) {
    free(c->block);
}
