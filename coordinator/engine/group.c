#include "coordinator/engine/group.h"

#include <stdlib.h>

#include "common/base/size.h"
#include "common/base/utf8.h"

/* Enough for a step's worth at top 20, and for most whole prompts with few alternatives. */
#define UNREAD_PROMPT_SCORE_BYTES (256 * PL_KIB)
#define ENTRY_BYTES 16 /* what a logprob counts for in a reply's size, beside its token's bytes */

typedef struct {
    pl_group *group;
    pl_choice *choices;
    pl_choice **ranking;
    char *first_blocks; /* of choice_bytes for each choice */
    size_t choice_bytes;
    pl_score_ring prompt_scores;
} layout;

static layout lay_out(pl_arena *a, const pl_job *job, size_t prompt) {
    layout l = {.choice_bytes = pl_choice_bytes(job, prompt, pl_choice_first_room(job, prompt))};
    l.group = pl_take(a, 1, sizeof *l.group);
    l.choices = pl_take(a, job->best_of, sizeof *l.choices);
    l.ranking = pl_take(a, job->best_of, sizeof(pl_choice *));
    l.first_blocks = pl_take(a, job->best_of, l.choice_bytes);
    if (job->request.sampling.has_prompt_logprobs) {
        size_t score_bytes = pl_score_bytes(job->prompt_alternatives), count = job->prompts[prompt].count;
        if (!job->request.whole) count = PL_MIN(count, UNREAD_PROMPT_SCORE_BYTES / score_bytes);
        l.prompt_scores = (pl_score_ring){.slots = pl_take(a, count, score_bytes),
                                          .capacity = (uint32_t)count,
                                          .alternatives = job->prompt_alternatives};
    }
    return l;
}

size_t pl_group_claim(const pl_job *job, size_t prompt) {
    uint32_t max_tokens = pl_job_max_tokens(job, prompt);
    if (pl_choice_first_room(job, prompt) == max_tokens) return 0;
    return job->best_of * pl_choice_bytes(job, prompt, max_tokens);
}

size_t pl_group_bytes(const pl_job *job, size_t prompt) {
    pl_arena count = {0};
    lay_out(&count, job, prompt);
    return count.used;
}

static uint32_t prompt_score_total(const pl_group *g) {
    return g->job->request.sampling.has_prompt_logprobs ? g->choices[0].sequence.prompt_tokens : 0;
}

/* The other choices wait until the first has scored the prompt, and then find its pages in the cache. */
static uint32_t horizon_of(const pl_group *g, const pl_choice *c) {
    const pl_score_ring *ring = &g->prompt_scores;
    uint32_t total = prompt_score_total(g);
    if (c != g->choices && ring->pushed < total) return 0;
    if (ring->popped + ring->capacity < total) return ring->popped + ring->capacity;
    uint32_t tokens = pl_job_keeps_output(g->job) ? c->room : PL_MIN(c->room, c->read + PL_UNREAD_TOKENS);
    return c->sequence.prompt_tokens + tokens;
}

static void move_horizon(pl_group *g, pl_choice *c) {
    if (c->sequence.progress.state == PL_SEQUENCE_OUT) return;
    pl_sched_allow(g->runner->scheduler, &c->sequence, horizon_of(g, c));
}

static void update_listing(pl_group *g, pl_choice *c, bool cramped) {
    if (cramped && !c->listed) TAILQ_INSERT_TAIL(&g->runner->cramped, c, link);
    if (!cramped && c->listed) TAILQ_REMOVE(&g->runner->cramped, c, link);
    c->listed = cramped;
}

bool pl_group_give_room(pl_group *g, pl_choice *c, uint32_t room) {
    if (!pl_choice_move(c, g->job, g->prompt, room)) return false;
    update_listing(g, c, false);
    move_horizon(g, c);
    return true;
}

/* For the echo of a prompt that has no text of its own. */
static pl_decoder prompt_speller(const pl_group *g) {
    return pl_decoder_start(g->job->served->text.tokenizer, (pl_decoder_options){0});
}

static void start_writer(const pl_group *g, pl_choice *c) {
    if (!g->job->served->text.tokenizer) return;
    c->writer = g->job->request.echo ? prompt_speller(g) : pl_job_decoder(g->job, g->prompt);
}

static void start_choice(pl_group *g, const layout *l, uint32_t index, pl_sched_call *sched_call) {
    const pl_job *job = g->job;
    pl_choice *c = g->ranking[index] = &g->choices[index];
    *c = (pl_choice){.sequence = pl_job_sequence(job, g->prompt, index)};
    pl_sequence *seq = &c->sequence;
    seq->owner = g;
    seq->call = sched_call;
    pl_choice_settle(c, job, g->prompt, l->first_blocks + index * l->choice_bytes);
    if (job->served->text.tokenizer) c->watcher = pl_job_decoder(job, g->prompt);
    start_writer(g, c);

    if (seq->max_tokens > 0) {
        g->unfinished++;
    } else {
        c->finish = PL_FINISH_LENGTH;
    }
    if (seq->max_tokens > 0 || (seq->prompt_logprobs >= 0 && seq->prompt_tokens > 1))
        pl_sched_add(g->runner->scheduler, seq, horizon_of(g, c));
}

pl_group *pl_group_open(pl_runner *runner, const pl_job *job, size_t prompt, pl_sched_call *sched_call) {
    pl_arena block = {.size = pl_group_bytes(job, prompt)};
    block.base = aligned_alloc(PL_ARENA_ALIGN, block.size);
    if (!block.base) return NULL;
    layout l = lay_out(&block, job, prompt);
    pl_group *g = l.group;
    *g = (pl_group){.owner = sched_call->owner,
                    .bytes = block.size,
                    .runner = runner,
                    .job = job,
                    .prompt = (uint32_t)prompt,
                    .prompt_scores = l.prompt_scores,
                    .choices = l.choices,
                    .ranking = l.ranking,
                    .unsent = job->n};
    if (job->request.sampling.has_prompt_logprobs)
        pl_scores_push(&g->prompt_scores, &(pl_score){.token = job->prompts[prompt].tokens[0]});
    for (uint32_t i = 0; i < job->best_of; i++) start_choice(g, &l, i, sched_call);
    return g;
}

void pl_group_close(pl_group *g) {
    for (uint32_t i = 0; i < g->job->best_of; i++) {
        pl_sched_remove(g->runner->scheduler, &g->choices[i].sequence);
        update_listing(g, &g->choices[i], false);
        pl_choice_vacate(&g->choices[i]);
    }
    pl_arena_forget(g, g->bytes);
    free(g);
}

static int better_first(const void *left, const void *right) {
    const pl_choice *a = *(pl_choice *const *)left;
    const pl_choice *b = *(pl_choice *const *)right;
    double lead = a->logprob_sum / a->made - b->logprob_sum / b->made;
    if (lead != 0) return lead > 0 ? -1 : 1;
    return (a > b) - (a < b);
}

static void finish_choice(pl_group *g, pl_choice *c, pl_finish finish) {
    c->finish = finish;
    pl_sched_remove(g->runner->scheduler, &c->sequence);
    if (--g->unfinished == 0 && pl_job_is_contest(g->job))
        qsort(g->ranking, g->job->best_of, sizeof(pl_choice *), better_first);
}

/* Decodes the output's token at `index`. True if it completes a stop string. */
static bool decode(const pl_choice *c, pl_decoder *decoder, uint32_t index, pl_buffer *text) {
    return pl_decoder_push(decoder, c->sequence.output[index], index >= c->sequence.min_tokens, text);
}

static bool meets_stop_string(pl_group *g, pl_choice *c) {
    if (!g->job->stops) return false;
    pl_buffer *scratch = &g->runner->scratch;
    pl_buffer_truncate(scratch, 0);
    return decode(c, &c->watcher, c->made - 1, scratch);
}

static void count_token(pl_group *g, pl_choice *c) {
    pl_runner *runner = g->runner;
    runner->totals.generated_tokens++;
    if (!g->answered) pl_histogram_add(&runner->totals.first_token, runner->now_ns - g->job->submitted_ns);
    if (c->made > 0) pl_histogram_add(&runner->totals.next_token, runner->now_ns - c->last_token_ns);
    g->answered = true;
    c->last_token_ns = runner->now_ns;
    c->made++;
}

static bool accept_token(pl_group *g, pl_choice *c, const pl_result *result, pl_status *st) {
    const pl_score *score = result->score;
    count_token(g, c);
    if (g->job->request.sampling.has_logprobs) pl_scores_push(&c->scores, score);
    if (pl_job_is_contest(g->job)) c->logprob_sum += pl_floored_logprob(score->logprob);
    c->met_end_token = pl_job_is_end_token(g->job, score->token);
    if (c->met_end_token || meets_stop_string(g, c)) {
        finish_choice(g, c, PL_FINISH_STOP);
    } else if (result->last) {
        finish_choice(g, c, PL_FINISH_LENGTH);
    }
    update_listing(g, c, pl_choice_is_cramped(c));
    if (!g->runner->scratch.failed) return true;
    pl_buffer_free(&g->runner->scratch);
    return pl_fail_memory(st);
}

static void accept_prompt_score(pl_group *g, const pl_score *score) {
    pl_scores_push(&g->prompt_scores, score);
    if (g->prompt_scores.pushed < prompt_score_total(g)) return;
    for (uint32_t i = 1; i < g->job->best_of; i++) move_horizon(g, &g->choices[i]);
}

bool pl_group_accept(pl_group *g, const pl_result *result, pl_status *st) {
    pl_choice *c = (pl_choice *)result->sequence;
    if (result->score->token == PL_NO_TOKEN)
        return pl_fail(
            st, PL_INTERNAL,
            "the model's output for position %u is not finite (NaN or infinity), so no token can be "
            "chosen; start the server with a wider --dtype, such as bfloat16 or float32, or check "
            "the checkpoint for damage",
            result->position);
    if (c == g->choices && !g->counted) {
        g->counted = true;
        g->runner->totals.prompt_tokens += c->sequence.prompt_tokens;
        g->runner->totals.cached_tokens += c->sequence.progress.cached_tokens;
    }
    if (result->position >= c->sequence.prompt_tokens) return accept_token(g, c, result, st);
    accept_prompt_score(g, result->score);
    return true;
}

static bool owes_prompt_scores(const pl_group *g) {
    return g->prompt_scores.popped < prompt_score_total(g);
}

/* The place in the ranking of the next choice with something to read, or n. */
static uint32_t next_readable(const pl_group *g) {
    uint32_t n = g->job->n;
    if (pl_job_is_contest(g->job) && g->unfinished > 0) return n;
    for (uint32_t i = 0; i < (g->sought ? 1 : n); i++) {
        uint32_t place = (g->next_read + i) % n;
        const pl_choice *c = g->ranking[place];
        if (c->read < c->made || (c->finish != PL_UNFINISHED && !c->sent)) return place;
    }
    return n;
}

bool pl_group_has_reply(const pl_group *g) {
    if (owes_prompt_scores(g)) return g->prompt_scores.popped < g->prompt_scores.pushed;
    return next_readable(g) < g->job->n;
}

bool pl_group_waits_for_reader(const pl_group *g) {
    if (pl_job_keeps_output(g->job)) return g->unfinished == 0;
    for (const pl_choice *c = g->choices; c < g->choices + g->job->best_of; c++)
        if (c->finish == PL_UNFINISHED && c->made < c->read + PL_UNREAD_TOKENS) return false;
    return true;
}

static bool has_room(const pl_reply_room *room, size_t entries) {
    return entries < PL_REPLY_ENTRIES && PL_MAX(room->text.size, room->score_bytes) < PL_REPLY_TEXT_BYTES;
}

static size_t entry_bytes(const pl_tokenizer *tokenizer, int32_t token) {
    size_t bytes = 0;
    if (tokenizer) pl_tokenizer_token_bytes(tokenizer, token, &bytes);
    return ENTRY_BYTES + bytes;
}

static void read_score(const pl_group *g, pl_score_ring *ring, pl_reply_room *room, size_t entry) {
    const pl_tokenizer *tokenizer = g->job->served->text.tokenizer;
    pl_score *score = &room->scores[entry];
    pl_scores_pop(ring, score);
    room->score_bytes += entry_bytes(tokenizer, score->token);
    for (uint32_t i = 0; i < ring->alternatives; i++)
        room->score_bytes += entry_bytes(tokenizer, score->top_tokens[i]);
}

/* Where the prompt's token at `position` starts in its echo. Positions are asked for in order, from 0. */
static uint32_t echo_offset(pl_group *g, size_t position, pl_buffer *scratch) {
    const pl_served *served = g->job->served;
    const pl_prompt *prompt = &g->job->prompts[g->prompt];
    int32_t token = prompt->tokens[position];
    if (prompt->text.size == 0) {
        if (position == 0) g->speller = prompt_speller(g);
        uint32_t offset = pl_decoder_offset(&g->speller, token);
        pl_decoder_push(&g->speller, token, false, scratch);
        pl_buffer_truncate(scratch, 0);
        return offset;
    }
    if (position == 0) g->aligner = pl_offset_mapper_start(served->text.tokenizer, prompt->text);
    bool was_added =
        g->job->request.add_special_tokens &&
        (position < served->leading_tokens || prompt->count - position <= served->trailing_tokens);
    return was_added ? pl_offset_mapper_position(&g->aligner)
                     : pl_offset_mapper_next(&g->aligner, token, scratch);
}

static void read_prompt_scores(pl_group *g, pl_reply_room *room, pl_reply *reply) {
    pl_score_ring *ring = &g->prompt_scores;
    reply->prompt_logprobs = room->scores;
    reply->prompt_logprob_first = ring->popped;
    const pl_request *r = &g->job->request;
    bool has_offsets = r->text_offsets && r->echo && g->job->served->text.tokenizer;
    while (ring->popped < ring->pushed && has_room(room, reply->prompt_logprob_count)) {
        size_t entry = reply->prompt_logprob_count++;
        room->text_offsets[entry] = has_offsets ? echo_offset(g, ring->popped, &room->text) : 0;
        read_score(g, ring, room, entry);
    }
    move_horizon(g, &g->choices[0]);
}

/* Gives the next piece of the prompt, or returns false if the choice owes none. */
static bool read_echo(pl_group *g, pl_choice *c, pl_buffer *text) {
    const pl_prompt *prompt = &g->job->prompts[g->prompt];
    size_t length = prompt->text.size ? prompt->text.size : prompt->count;
    if (!g->job->request.echo || !g->job->served->text.tokenizer || c->echoed == length) return false;
    if (prompt->text.size) {
        size_t end = PL_MIN(c->echoed + PL_REPLY_TEXT_BYTES, length);
        while (end < length && pl_utf8_is_tail((uint8_t)prompt->text.data[end])) end--;
        pl_buffer_append(text, prompt->text.data + c->echoed, end - c->echoed);
        c->echoed = end;
    }
    while (!prompt->text.size && c->echoed < length && text->size < PL_REPLY_TEXT_BYTES)
        pl_decoder_push(&c->writer, prompt->tokens[c->echoed++], false, text);
    if (c->echoed == length) {
        pl_decoder_finish(&c->writer, text);
        c->writer = pl_job_decoder(g->job, g->prompt);
    }
    if (!text->failed) c->echoed_characters += (uint32_t)pl_utf8_count(pl_slice_of_buffer(text));
    return true;
}

/* Where the output's next unread token starts in the choice's text. */
static uint32_t output_offset(const pl_group *g, const pl_choice *c) {
    uint32_t offset = pl_decoder_offset(&c->writer, c->sequence.output[c->read]);
    bool met_stop_string = c->finish == PL_FINISH_STOP && !c->met_end_token;
    if (met_stop_string && pl_job_keeps_output(g->job))
        offset = PL_MIN(offset, pl_decoder_released(&c->watcher));
    return c->echoed_characters + offset;
}

static void read_tokens(pl_group *g, pl_choice *c, pl_reply_room *room, pl_reply *reply) {
    bool has_text = g->job->served->text.tokenizer != NULL;
    uint32_t count = 0;
    for (; c->read < c->made && has_room(room, count); c->read++) {
        if (g->job->request.sampling.has_logprobs) read_score(g, &c->scores, room, count);
        room->text_offsets[count] = has_text && g->job->request.text_offsets ? output_offset(g, c) : 0;
        room->tokens[count++] = c->sequence.output[c->read];
        bool is_end_token = c->met_end_token && c->read + 1 == c->made;
        if (has_text && (!is_end_token || pl_job_keeps_end_token(g->job)))
            decode(c, &c->writer, c->read, &room->text);
    }
    reply->token_count = count;
    reply->completion_tokens = c->read;
    if (g->job->request.sampling.has_logprobs) reply->logprobs = room->scores;
    move_horizon(g, c);
    if (c->read < c->made || c->finish == PL_UNFINISHED) return;
    if (has_text) pl_decoder_finish(&c->writer, &room->text);
    reply->finish = c->finish;
    c->sent = true;
    g->unsent--;
}

bool pl_group_read(pl_group *g, pl_reply_room *room, pl_reply *reply) {
    if (!pl_group_has_reply(g)) return false;
    const pl_job *job = g->job;
    const pl_sequence *first = &g->choices[0].sequence;
    *reply = (pl_reply){.index = g->prompt * job->n,
                        .tokens = room->tokens,
                        .logprob_alternatives = job->alternatives,
                        .prompt_logprob_alternatives = job->prompt_alternatives,
                        .text_offsets = job->request.text_offsets ? room->text_offsets : NULL,
                        .prompt_tokens = first->prompt_tokens,
                        .cached_tokens = first->progress.cached_tokens};
    pl_buffer_truncate(&room->text, 0);
    room->score_bytes = 0;
    if (owes_prompt_scores(g)) {
        if (g->sought) reply->index += g->next_read;
        read_prompt_scores(g, room, reply);
    } else {
        uint32_t place = next_readable(g);
        if (!g->sought) g->next_read = place + 1;
        reply->index += place;
        if (!read_echo(g, g->ranking[place], &room->text)) read_tokens(g, g->ranking[place], room, reply);
    }
    reply->text = (pl_slice){pl_buffer_text(&room->text), room->text.size};
    return true;
}

bool pl_group_has_run(const pl_group *g) {
    return g->unfinished == 0 && g->prompt_scores.pushed == prompt_score_total(g);
}

void pl_group_seek(pl_group *g, uint32_t place) {
    pl_choice *c = g->ranking[place];
    g->sought = true;
    g->next_read = place;
    g->unsent = 1;
    g->prompt_scores.popped = c->scores.popped = c->read = 0;
    c->echoed = c->echoed_characters = 0;
    c->sent = false;
    start_writer(g, c);
}
