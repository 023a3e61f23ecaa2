#include "coordinator/engine/replies.h"

#include "common/base/size.h"
#include "common/base/utf8.h"

#define ENTRY_BYTES 16 /* what a logprob counts for in a reply's size, beside its token's bytes */

static bool owes_prompt_scores(const pl_prompt_run *run) {
    return run->prompt_scores.popped < pl_prompt_run_score_count(run);
}

/* Returns the place in the ranking of the next choice that has something to read, or n if none has. */
static uint32_t next_readable(const pl_prompt_run *run) {
    uint32_t n = run->job->n;
    if (pl_job_picks_best(run->job) && run->unfinished > 0) return n;
    for (uint32_t i = 0; i < (run->replaying ? 1 : n); i++) {
        uint32_t place = (run->next_read + i) % n;
        const pl_choice *c = run->ranking[place];
        if (c->read < c->generated || (c->finish != PL_UNFINISHED && !c->sent)) return place;
    }
    return n;
}

bool pl_prompt_run_has_reply(const pl_prompt_run *run) {
    if (owes_prompt_scores(run)) return run->prompt_scores.popped < run->prompt_scores.pushed;
    return next_readable(run) < run->job->n;
}

static bool has_room(const pl_reply_storage *storage, size_t entries) {
    return entries < PL_REPLY_ENTRIES && pl_part_count(&storage->parts) < PL_REPLY_PARTS &&
           PL_MAX(storage->text.size, storage->score_bytes) < PL_REPLY_TEXT_BYTES;
}

static size_t entry_bytes(const pl_tokenizer *tokenizer, int32_t token) {
    size_t bytes = 0;
    if (tokenizer) pl_tokenizer_token_bytes(tokenizer, token, &bytes);
    return ENTRY_BYTES + bytes;
}

static void read_score(const pl_prompt_run *run, pl_score_ring *ring, pl_reply_storage *storage,
                       size_t entry) {
    const pl_tokenizer *tokenizer = run->job->served->text.tokenizer;
    pl_score *score = &storage->scores[entry];
    pl_scores_pop(ring, score);
    storage->score_bytes += entry_bytes(tokenizer, score->token);
    for (uint32_t i = 0; i < ring->alternatives; i++)
        storage->score_bytes += entry_bytes(tokenizer, score->top_tokens[i]);
}

/* Where the prompt's token at `position` starts in its echo. Positions are asked for in order, from 0. */
static uint32_t echo_offset(pl_prompt_run *run, size_t position, pl_buffer *scratch) {
    const pl_served_model *served = run->job->served;
    const pl_prompt *prompt = &run->job->prompts[run->prompt];
    int32_t token = prompt->tokens[position];
    if (prompt->text.size == 0) {
        if (position == 0) run->echo_decoder = pl_job_echo_decoder(run->job);
        uint32_t offset = pl_decoder_offset(&run->echo_decoder, token);
        pl_decoder_push(&run->echo_decoder, token, false, scratch);
        pl_buffer_truncate(scratch, 0);
        return offset;
    }
    if (position == 0) run->echo_mapper = pl_offset_mapper_start(served->text.tokenizer, prompt->text);
    bool was_added =
        run->job->request.add_special_tokens &&
        (position < served->leading_tokens || prompt->count - position <= served->trailing_tokens);
    return was_added ? pl_offset_mapper_position(&run->echo_mapper)
                     : pl_offset_mapper_next(&run->echo_mapper, token, scratch);
}

static void read_prompt_scores(pl_prompt_run *run, pl_reply_storage *storage, pl_reply *reply) {
    pl_score_ring *ring = &run->prompt_scores;
    reply->prompt_logprobs = storage->scores;
    reply->prompt_logprob_first = ring->popped;
    const pl_request *r = &run->job->request;
    bool has_offsets = r->text_offsets && r->echo && run->job->served->text.tokenizer;
    while (ring->popped < ring->pushed && has_room(storage, reply->prompt_logprob_count)) {
        size_t entry = reply->prompt_logprob_count++;
        storage->text_offsets[entry] = has_offsets ? echo_offset(run, ring->popped, &storage->text) : 0;
        read_score(run, ring, storage, entry);
    }
    pl_prompt_run_move_horizon(run, &run->choices[0]);
}

/* Gives the next piece of the prompt, or returns false if the choice owes none. */
static bool decode_echo(pl_prompt_run *run, pl_choice *c, pl_buffer *text) {
    const pl_prompt *prompt = &run->job->prompts[run->prompt];
    size_t length = prompt->text.size ? prompt->text.size : prompt->count;
    if (!run->job->request.echo || !run->job->served->text.tokenizer || c->echoed == length) return false;
    if (prompt->text.size) {
        size_t end = PL_MIN(c->echoed + PL_REPLY_TEXT_BYTES, length);
        while (end < length && pl_utf8_is_tail((uint8_t)prompt->text.data[end])) end--;
        pl_buffer_append(text, prompt->text.data + c->echoed, end - c->echoed);
        c->echoed = end;
    }
    while (!prompt->text.size && c->echoed < length && text->size < PL_REPLY_TEXT_BYTES)
        pl_decoder_push(&c->text_decoder, prompt->tokens[c->echoed++], false, text);
    if (c->echoed == length) {
        pl_decoder_finish(&c->text_decoder, text);
        c->text_decoder = pl_job_decoder(run->job, run->prompt);
    }
    if (!text->failed) c->echoed_characters += (uint32_t)pl_utf8_count(pl_slice_of_buffer(text));
    return true;
}

/* Where a choice's decoder writes: into the reply, or into an empty buffer for its splitter. */
static pl_buffer *decoded_text(pl_prompt_run *run, const pl_choice *c, pl_reply_storage *storage) {
    if (!c->splitter) return &storage->text;
    pl_buffer_truncate(&run->context->scratch, 0);
    return &run->context->scratch;
}

static pl_part_list parts_of(pl_reply_storage *storage) {
    return (pl_part_list){.text = &storage->text, .parts = &storage->parts};
}

static void add_content(pl_reply_storage *storage, const pl_buffer *text) {
    pl_part_list parts = parts_of(storage);
    pl_part_list_add(&parts, (pl_reply_part){.kind = PL_CONTENT_PART, .text = pl_slice_of_buffer(text)});
}

static bool read_echo(pl_prompt_run *run, pl_choice *c, pl_reply_storage *storage) {
    pl_buffer *text = decoded_text(run, c, storage);
    if (!decode_echo(run, c, text)) return false;
    if (c->splitter) add_content(storage, text);
    return true;
}

static void read_text(pl_prompt_run *run, pl_choice *c, pl_reply_storage *storage) {
    bool is_end_token = c->met_end_token && c->read + 1 == c->generated;
    if (is_end_token && (c->splitter || !pl_job_keeps_end_token(run->job))) return;
    pl_buffer *text = decoded_text(run, c, storage);
    pl_choice_decode_unread(c, text);
    pl_part_list parts = parts_of(storage);
    if (c->splitter)
        pl_splitter_feed(c->splitter, pl_slice_of_buffer(text), pl_decoder_held(&c->text_decoder), &parts);
}

/* An end token is not for the parser, so one that is kept comes after all that the parser has to say. */
static void add_end_token(pl_prompt_run *run, const pl_choice *c, pl_reply_storage *storage) {
    const pl_job *job = run->job;
    pl_decoder_options options = {.skip_special_tokens = job->request.sampling.skip_special_tokens,
                                  .continues = true};
    pl_decoder decoder = pl_decoder_start(job->served->text.tokenizer, options);
    pl_buffer *text = decoded_text(run, c, storage);
    pl_decoder_push(&decoder, c->sequence.output[c->generated - 1], false, text);
    pl_decoder_finish(&decoder, text);
    add_content(storage, text);
}

/* Returns false if the parser was left inside a call, as it is by arguments that nest too deeply for it. */
static bool finish_text(pl_prompt_run *run, pl_choice *c, pl_reply_storage *storage) {
    pl_buffer *text = decoded_text(run, c, storage);
    pl_decoder_finish(&c->text_decoder, text);
    if (!c->splitter) return true;
    pl_part_list parts = parts_of(storage);
    bool is_whole = pl_splitter_finish(c->splitter, pl_slice_of_buffer(text), &parts);
    if (c->met_end_token && pl_job_keeps_end_token(run->job)) add_end_token(run, c, storage);
    return is_whole;
}

static void hand_over_parts(pl_prompt_run *run, const pl_choice *c, pl_reply_storage *storage,
                            pl_reply *reply) {
    pl_buffer *scratch = &run->context->scratch;
    storage->text.failed |= storage->parts.failed || scratch->failed;
    if (scratch->failed) pl_buffer_free(scratch);
    pl_part_list parts = parts_of(storage);
    reply->parts = pl_part_list_seal(&parts);
    reply->part_count = pl_part_count(&storage->parts);
    reply->reasoning_tokens = c->splitter->reasoning_tokens;
    reply->calls = c->splitter->parser.calls;
}

/* Where the output's next unread token starts in the choice's text. */
static uint32_t output_offset(const pl_prompt_run *run, const pl_choice *c) {
    uint32_t offset = pl_decoder_offset(&c->text_decoder, c->sequence.output[c->read]);
    if (pl_decoder_stop_string(&c->stop_decoder).size > 0 && pl_job_keeps_output(run->job))
        offset = PL_MIN(offset, pl_decoder_released(&c->stop_decoder));
    return c->echoed_characters + offset;
}

static void read_tokens(pl_prompt_run *run, pl_choice *c, pl_reply_storage *storage, pl_reply *reply) {
    bool has_text = run->job->served->text.tokenizer != NULL;
    uint32_t count = 0,
             end = run->job->request.token_by_token ? PL_MIN(c->read + 1, c->generated) : c->generated;
    for (; c->read < end && has_room(storage, count); c->read++) {
        if (run->job->request.sampling.has_logprobs) read_score(run, &c->scores, storage, count);
        storage->text_offsets[count] = has_text && run->job->request.text_offsets ? output_offset(run, c) : 0;
        storage->tokens[count++] = c->sequence.output[c->read];
        if (has_text) read_text(run, c, storage);
    }
    reply->token_count = count;
    reply->completion_tokens = c->read;
    if (run->job->request.sampling.has_logprobs) reply->logprobs = storage->scores;
    pl_prompt_run_move_horizon(run, c);
    if (c->read < c->generated || c->finish == PL_UNFINISHED) return;
    reply->stop_string = pl_decoder_stop_string(&c->stop_decoder);
    reply->finish = !has_text || finish_text(run, c, storage) ? c->finish : PL_FINISH_LENGTH;
    c->sent = true;
    run->unsent--;
}

static void note_place(const pl_choice *c, pl_bookmark *place) {
    place->read = c->read;
    place->read_scores = c->scores.popped;
    place->decoder = c->text_decoder;
    if (c->splitter) place->splitter = *c->splitter;
}

bool pl_prompt_run_read(pl_prompt_run *run, pl_reply_storage *storage, pl_reply *reply) {
    if (!pl_prompt_run_has_reply(run)) return false;
    const pl_job *job = run->job;
    const pl_sequence *first = &run->choices[0].sequence;
    *reply = (pl_reply){.index = run->prompt * job->n,
                        .text = pl_slice_of(""),
                        .tokens = storage->tokens,
                        .logprob_alternatives = job->alternatives,
                        .prompt_logprob_alternatives = job->prompt_alternatives,
                        .text_offsets = job->request.text_offsets ? storage->text_offsets : NULL,
                        .prompt_tokens = first->prompt_tokens,
                        .cached_tokens = first->progress.cached_tokens};
    pl_buffer_truncate(&storage->text, 0);
    pl_buffer_truncate(&storage->parts, 0);
    storage->score_bytes = 0;
    if (owes_prompt_scores(run)) {
        if (run->replaying) reply->index += run->next_read;
        read_prompt_scores(run, storage, reply);
        return true;
    }
    uint32_t place = next_readable(run);
    if (!run->replaying) run->next_read = place + 1;
    reply->index += place;
    pl_choice *c = run->ranking[place];
    if (run->bookmarks) note_place(c, &run->bookmarks->latest);
    if (!read_echo(run, c, storage)) read_tokens(run, c, storage, reply);
    if (c->splitter) {
        hand_over_parts(run, c, storage, reply);
    } else {
        reply->text = pl_slice_of_buffer(&storage->text);
    }
    return true;
}

void pl_prompt_run_seek(pl_prompt_run *run, uint32_t place) {
    pl_choice *c = run->ranking[place];
    run->replaying = true;
    run->next_read = place;
    run->unsent = 1;
    run->prompt_scores.popped = c->scores.popped = c->read = 0;
    c->echoed = c->echoed_characters = 0;
    c->sent = false;
    pl_choice_start_text(c, run->job, run->prompt);
    if (run->bookmarks) note_place(c, &run->bookmarks->mark);
}

void pl_prompt_run_mark(pl_prompt_run *run) {
    run->bookmarks->mark = run->bookmarks->latest;
}

void pl_prompt_run_rewind(pl_prompt_run *run) {
    const pl_bookmark *mark = &run->bookmarks->mark;
    pl_choice *c = &run->choices[0];
    run->unsent = 1;
    c->sent = false;
    c->read = mark->read;
    c->scores.popped = mark->read_scores;
    c->text_decoder = mark->decoder;
    if (c->splitter) *c->splitter = mark->splitter;
}
