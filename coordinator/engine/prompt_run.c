#include "coordinator/engine/prompt_run.h"

#include <stdlib.h>

#include "common/base/size.h"

/* The most that a stream keeps of a prompt's unread scores. That is a step's worth with 20 alternatives, and
 * all of most prompts with few. */
#define UNREAD_PROMPT_SCORE_BYTES (256 * PL_KIB)

typedef struct {
    pl_prompt_run *run;
    pl_choice *choices;
    pl_choice **ranking;
    char *first_blocks; /* of choice_bytes for each choice */
    size_t choice_bytes;
    char *guides; /* likewise */
    size_t guide_bytes;
    pl_splitter *splitters;
    pl_bookmarks *bookmarks;
    pl_score_ring prompt_scores;
} layout;

static layout lay_out(pl_arena *a, const pl_job *job, size_t prompt) {
    layout l = {.choice_bytes = pl_choice_bytes(job, prompt, pl_choice_first_capacity(job, prompt)),
                .guide_bytes = pl_guide_bytes(job, prompt)};
    l.run = pl_take(a, 1, sizeof *l.run);
    l.choices = pl_take(a, job->best_of, sizeof *l.choices);
    l.ranking = pl_take(a, job->best_of, sizeof(pl_choice *));
    l.first_blocks = pl_take(a, job->best_of, l.choice_bytes);
    l.guides = pl_take(a, job->best_of, l.guide_bytes);
    bool has_parts = job->request.splits_reply && job->served->text.tokenizer;
    l.splitters = pl_take(a, has_parts ? job->best_of : 0, sizeof *l.splitters);
    if (job->request.replayable) l.bookmarks = pl_take(a, 1, sizeof *l.bookmarks);
    if (job->request.sampling.has_prompt_logprobs) {
        size_t score_bytes = pl_score_bytes(job->prompt_alternatives), count = job->prompts[prompt].count;
        if (!job->request.unstreamed) count = PL_MIN(count, UNREAD_PROMPT_SCORE_BYTES / score_bytes);
        l.prompt_scores = (pl_score_ring){.slots = pl_take(a, count, score_bytes),
                                          .capacity = (uint32_t)count,
                                          .alternatives = job->prompt_alternatives};
    }
    return l;
}

size_t pl_prompt_run_claim(const pl_job *job, size_t prompt) {
    uint32_t max_tokens = pl_job_max_tokens(job, prompt);
    if (pl_choice_first_capacity(job, prompt) == max_tokens) return 0;
    return job->best_of * pl_choice_bytes(job, prompt, max_tokens);
}

size_t pl_prompt_run_bytes(const pl_job *job, size_t prompt) {
    pl_arena count = {0};
    lay_out(&count, job, prompt);
    return count.used;
}

uint32_t pl_prompt_run_score_count(const pl_prompt_run *run) {
    return run->job->request.sampling.has_prompt_logprobs ? run->choices[0].sequence.prompt_tokens : 0;
}

/* Returns the first position whose result the choice could not store. The other choices wait until the first
 * has scored the prompt, and then find its pages in the cache. */
static uint32_t horizon_of(const pl_prompt_run *run, const pl_choice *c) {
    const pl_score_ring *ring = &run->prompt_scores;
    uint32_t total = pl_prompt_run_score_count(run);
    if (c != run->choices && ring->pushed < total) return 0;
    if (ring->popped + ring->capacity < total) return ring->popped + ring->capacity;
    uint32_t tokens =
        pl_job_keeps_output(run->job) ? c->capacity : PL_MIN(c->capacity, c->read + PL_UNREAD_TOKENS);
    return c->sequence.prompt_tokens + tokens;
}

void pl_prompt_run_move_horizon(pl_prompt_run *run, pl_choice *c) {
    if (c->sequence.progress.state == PL_SEQUENCE_OUT) return;
    pl_sched_allow(run->context->scheduler, &c->sequence, horizon_of(run, c));
}

static void set_nearly_full(pl_prompt_run *run, pl_choice *c, bool nearly_full) {
    if (nearly_full && !c->listed) TAILQ_INSERT_TAIL(&run->context->nearly_full, c, link);
    if (!nearly_full && c->listed) TAILQ_REMOVE(&run->context->nearly_full, c, link);
    c->listed = nearly_full;
}

bool pl_prompt_run_resize_choice(pl_prompt_run *run, pl_choice *c, uint32_t capacity) {
    if (!pl_choice_resize(c, run->job, run->prompt, capacity)) return false;
    set_nearly_full(run, c, false);
    pl_prompt_run_move_horizon(run, c);
    return true;
}

static void start_choice(pl_prompt_run *run, const layout *l, uint32_t index, pl_sched_call *sched_call) {
    const pl_job *job = run->job;
    pl_choice *c = run->ranking[index] = &run->choices[index];
    *c = (pl_choice){.sequence = pl_job_sequence(job, run->prompt, index)};
    pl_sequence *seq = &c->sequence;
    seq->owner = run;
    seq->call = sched_call;
    pl_choice_init_arrays(c, job, run->prompt, l->first_blocks + index * l->choice_bytes);
    if (job->served->text.tokenizer) c->stop_decoder = pl_job_decoder(job, run->prompt);
    if (l->guides) {
        c->guide = pl_guide_start(l->guides + index * l->guide_bytes, job, run->prompt);
        seq->masked = pl_guide_wants_masks(c->guide);
    }
    if (l->splitters) c->splitter = &l->splitters[index];
    pl_choice_start_text(c, run->job, run->prompt);

    if (seq->max_tokens > 0) {
        run->unfinished++;
    } else {
        c->finish = PL_FINISH_LENGTH;
    }
    if (seq->max_tokens > 0 || (seq->prompt_logprobs >= 0 && seq->prompt_tokens > 1))
        pl_sched_add(run->context->scheduler, seq, horizon_of(run, c));
}

pl_prompt_run *pl_prompt_run_open(pl_prompt_run_context *context, const pl_job *job, size_t prompt,
                                  pl_sched_call *sched_call) {
    pl_arena block = {.size = pl_prompt_run_bytes(job, prompt)};
    block.base = aligned_alloc(PL_ARENA_ALIGN, block.size);
    if (!block.base) return NULL;
    layout l = lay_out(&block, job, prompt);
    pl_prompt_run *run = l.run;
    *run = (pl_prompt_run){.owner = sched_call->owner,
                           .bytes = block.size,
                           .context = context,
                           .job = job,
                           .prompt = (uint32_t)prompt,
                           .prompt_scores = l.prompt_scores,
                           .bookmarks = l.bookmarks,
                           .choices = l.choices,
                           .ranking = l.ranking,
                           .unsent = job->n};
    /* Nothing predicts a prompt's first token, so no step gives its entry. */
    if (job->request.sampling.has_prompt_logprobs)
        pl_scores_push(&run->prompt_scores, &(pl_score){.token = job->prompts[prompt].tokens[0]});
    for (uint32_t i = 0; i < job->best_of; i++) start_choice(run, &l, i, sched_call);
    return run;
}

void pl_prompt_run_cancel(pl_prompt_run *run) {
    for (uint32_t i = 0; i < run->job->best_of; i++) {
        pl_sched_remove(run->context->scheduler, &run->choices[i].sequence);
        set_nearly_full(run, &run->choices[i], false);
    }
}

void pl_prompt_run_close(pl_prompt_run *run) {
    pl_prompt_run_cancel(run);
    for (uint32_t i = 0; i < run->job->best_of; i++) pl_choice_free_arrays(&run->choices[i]);
    pl_arena_forget(run, run->bytes);
    free(run);
}

/* Orders choices by their mean logprob, and equal ones by their index. */
static int better_first(const void *left, const void *right) {
    const pl_choice *a = *(pl_choice *const *)left;
    const pl_choice *b = *(pl_choice *const *)right;
    double lead = a->logprob_sum / PL_MAX(a->generated, 1) - b->logprob_sum / PL_MAX(b->generated, 1);
    if (lead != 0) return lead > 0 ? -1 : 1;
    return (a > b) - (a < b);
}

static void finish_choice(pl_prompt_run *run, pl_choice *c, pl_finish finish) {
    c->finish = finish;
    pl_sched_remove(run->context->scheduler, &c->sequence);
    if (--run->unfinished == 0 && pl_job_picks_best(run->job))
        qsort(run->ranking, run->job->best_of, sizeof(pl_choice *), better_first);
}

/* Returns true if the latest token ends a stop string. */
static bool follow_text(pl_prompt_run *run, pl_choice *c) {
    if (!run->job->stops && !(c->guide && pl_guide_reads_text(c->guide))) return false;
    pl_buffer *scratch = &run->context->scratch;
    pl_buffer_truncate(scratch, 0);
    bool stopped = pl_choice_decode_latest(c, scratch);
    if (c->guide)
        pl_guide_read_text(c->guide, pl_slice_of_buffer(scratch), pl_decoder_held(&c->stop_decoder));
    return stopped;
}

static void count_token(pl_prompt_run *run, pl_choice *c) {
    pl_prompt_run_context *context = run->context;
    context->totals.generated_tokens++;
    if (!run->answered)
        pl_histogram_add(&context->totals.first_token, context->now_ns - run->job->submitted_ns);
    if (c->generated > 0) pl_histogram_add(&context->totals.next_token, context->now_ns - c->last_token_ns);
    run->answered = true;
    c->last_token_ns = context->now_ns;
    c->generated++;
}

/* Returns how the token ends the choice, if it does. */
static pl_finish keep_token(pl_prompt_run *run, pl_choice *c, const pl_result *result) {
    const pl_score *score = result->score;
    count_token(run, c);
    if (run->job->request.sampling.has_logprobs) pl_scores_push(&c->scores, score);
    if (pl_job_picks_best(run->job)) c->logprob_sum += pl_floored_logprob(score->logprob);
    c->met_end_token = pl_job_is_end_token(run->job, score->token);
    if (c->met_end_token || follow_text(run, c)) return PL_FINISH_STOP;
    return result->last ? PL_FINISH_LENGTH : PL_UNFINISHED;
}

static bool accept_token(pl_prompt_run *run, pl_choice *c, const pl_result *result, pl_status *st) {
    pl_finish finish = PL_UNFINISHED;
    if (c->guide && !pl_guide_accept(c->guide, result->score->token, &finish, st)) return false;
    run->context->totals.dead_ends += finish == PL_FINISH_LENGTH;
    if (finish == PL_UNFINISHED) finish = keep_token(run, c, result);
    if (finish != PL_UNFINISHED) finish_choice(run, c, finish);
    c->sequence.masked = c->guide && pl_guide_wants_masks(c->guide);
    set_nearly_full(run, c, pl_choice_is_nearly_full(c));
    if (!run->context->scratch.failed) return true;
    pl_buffer_free(&run->context->scratch);
    return pl_fail_memory(st);
}

static void accept_prompt_score(pl_prompt_run *run, const pl_score *score) {
    pl_scores_push(&run->prompt_scores, score);
    if (run->prompt_scores.pushed < pl_prompt_run_score_count(run)) return;
    for (uint32_t i = 1; i < run->job->best_of; i++) pl_prompt_run_move_horizon(run, &run->choices[i]);
}

bool pl_prompt_run_accept(pl_prompt_run *run, const pl_result *result, pl_status *st) {
    pl_choice *c = (pl_choice *)result->sequence;
    if (result->score->token == PL_NO_TOKEN)
        return pl_fail(
            st, PL_INTERNAL,
            "the model's output for position %u is not finite (NaN or infinity), so no token can be "
            "chosen; start the server with a wider --dtype, such as bfloat16 or float32, or check "
            "the checkpoint for damage",
            result->position);
    if (c == run->choices && !run->counted) {
        run->counted = true;
        run->context->totals.prompt_tokens += c->sequence.prompt_tokens;
        run->context->totals.cached_tokens += c->sequence.progress.cached_tokens;
    }
    if (result->position >= c->sequence.prompt_tokens) return accept_token(run, c, result, st);
    accept_prompt_score(run, result->score);
    return true;
}

bool pl_prompt_run_waits_for_reader(const pl_prompt_run *run) {
    if (pl_job_keeps_output(run->job)) return run->unfinished == 0;
    for (const pl_choice *c = run->choices; c < run->choices + run->job->best_of; c++)
        if (c->finish == PL_UNFINISHED && c->generated < c->read + PL_UNREAD_TOKENS) return false;
    return true;
}

bool pl_prompt_run_is_finished(const pl_prompt_run *run) {
    return run->unfinished == 0 && run->prompt_scores.pushed == pl_prompt_run_score_count(run);
}
