#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <time.h>

#include "common/base/utf8.h"
#include "coordinator/api/json_text.h"
#include "coordinator/api/openai/routes.h"

/* What a reply's JSON may take beyond a small message. */
#define TEXT_ALLOWANCE_BYTES (16 * PL_KIB)
#define LOGPROBS_ALLOWANCE_BYTES (48 * PL_KIB)
#define PIECE_ITEMS 512 /* of a prompt's token ids, or of its bytes */

/* Fields that both routes have */

static void write_prompt_logprobs(pl_answer *a, const pl_reply *reply) {
    for (size_t i = 0; i < reply->prompt_logprob_count; i++) {
        pl_put_separator(a->out, &a->items);
        pl_put_ranked_logprobs(a->out, a->engine, &reply->prompt_logprobs[i],
                               reply->prompt_logprob_alternatives);
    }
}

const pl_answer_field pl_prompt_logprobs_field = {",\"prompt_logprobs\":[", "]",
                                                  .write = write_prompt_logprobs};

static void write_token_ids(pl_answer *a, const pl_reply *reply) {
    for (size_t i = 0; i < reply->token_count; i++) {
        pl_put_separator(a->out, &a->items);
        pl_buffer_printf(a->out, "%d", reply->tokens[i]);
    }
}

static const pl_answer_field token_ids_field = {",\"token_ids\":[", "]", .write = write_token_ids};

static void begin_prompt_token_ids(pl_answer *a) {
    a->unwritten_ids = pl_call_prompt_tokens(a->call, a->choice / a->n, &a->unwritten_id_count);
}

const pl_answer_field pl_prompt_token_ids_field = {",\"prompt_token_ids\":[", "]",
                                                   .begin = begin_prompt_token_ids, .once = true};

/* The request */

static void read_stream_options(pl_answer *a, pl_form *f) {
    json_t *given = pl_form_value(f, "stream_options");
    if (given && !json_is_object(given)) pl_form_refuse(f, "stream_options", "an object");
    pl_form options = pl_form_open(given, false, f->scratch, f->st);
    pl_form_flag(&options, "include_usage", &a->include_usage);
    pl_form_flag(&options, "continuous_usage_stats", &a->continuous_usage);
    pl_form_flag(&options, "include_obfuscation", &(bool){0}); /* padding, which is no part of the answer */
    pl_form_close(&options);
}

pl_answer *pl_answer_open(pl_exchange *x, pl_form *f, const char *id_prefix, pl_request *r) {
    pl_answer *a = pl_exchange_state(x);
    pl_frontend *frontend = pl_exchange_frontend(x);
    pl_text model = {"", 0};
    pl_form_text(f, "model", &model);
    *a = (pl_answer){.exchange = x,
                     .engine = frontend->engine,
                     .model = pl_exchange_find_model(x, model),
                     .created = time(NULL)};
    if (!a->model) return NULL;
    if (pl_form_ok(f))
        pl_engine_is_serving(a->engine, f->st); /* from then on, its defaults are the model's */
    *r = pl_engine_defaults(a->engine);
    r->tenant = pl_exchange_tenant(x);

    uint64_t random[2] = {0};
    if (getrandom(random, sizeof random, 0) != sizeof random) random[0] = (uint64_t)pl_now_ns();
    snprintf(a->id, sizeof a->id, "%s-%016" PRIx64 "%016" PRIx64, id_prefix, random[0], random[1]);

    pl_form_flag(f, "stream", &a->stream);
    pl_form_flag(f, "return_token_ids", &a->token_ids);
    pl_form_flag(f, "return_tokens_as_token_ids", &a->tokens_as_ids);
    read_stream_options(a, f);
    return a;
}

void pl_answer_add(pl_answer_fields *fields, const pl_answer_field *field) {
    PL_ASSERT(fields->count < PL_COUNT(fields->items));
    fields->items[fields->count++] = field;
}

void pl_answer_submit(pl_answer *a, pl_request *r) {
    bool scored = r->sampling.has_logprobs || r->sampling.has_prompt_logprobs;
    if (a->token_ids) pl_answer_add(&a->fields, &token_ids_field);
    a->quiet_without_text = !scored && !a->token_ids;
    a->n = (uint32_t)PL_MIN(PL_MAX(r->sampling.n, 1), PL_MAX_CHOICES); /* the engine refuses any other */
    a->choice_count = a->n * (uint32_t)PL_MIN(r->prompt_count, PL_MAX_PROMPTS);
    a->slot_count = a->stream && a->needs_notes ? a->choice_count : 1;
    size_t parsers = a->tools.format == PL_NO_TOOLS ? 0 : a->slot_count + 1;
    size_t allowance = scored ? LOGPROBS_ALLOWANCE_BYTES : TEXT_ALLOWANCE_BYTES;
    r->reader_bytes = allowance + a->slot_count * sizeof *a->notes + parsers * sizeof *a->tools.parsers;
    r->whole = !a->stream;

    pl_status st = {0};
    a->call = pl_engine_submit(a->engine, r, pl_exchange_wake, a->exchange, &st);
    if (a->call) {
        a->notes = calloc(a->slot_count, sizeof *a->notes);
        a->tools.parsers = parsers ? calloc(parsers, sizeof *a->tools.parsers) : NULL;
        if (!a->notes || (parsers && !a->tools.parsers)) pl_fail_memory(&st);
    }
    if (st.code != PL_OK) {
        pl_exchange_fail(a->exchange, &st);
        return;
    }
    pl_exchange_set_allowance(a->exchange, allowance);
    a->out = pl_exchange_respond(a->exchange, 200, a->stream ? PL_EVENTS_TYPE : PL_JSON_TYPE);
}

void pl_openai_release(pl_exchange *x) {
    pl_answer *a = pl_exchange_state(x);
    pl_call_release(a->call);
    free(a->notes);
    free(a->tools.parsers);
}

/* Parts of both kinds of answer */

static void put_head(pl_answer *a) {
    pl_buffer_printf(a->out, "{\"id\":\"%s\",\"object\":\"%s\",\"created\":%" PRId64 ",\"model\":", a->id,
                     a->object, a->created);
    pl_put_string(a->out, pl_slice_of(a->model));
    pl_buffer_append_text(a->out, ",\"choices\":[");
}

static void begin_field(pl_answer *a, const pl_answer_field *field) {
    a->items = 0;
    if (field->opening) pl_buffer_append_text(a->out, field->opening);
    if (field->begin) field->begin(a);
}

static void end_field(pl_answer *a, const pl_answer_field *field) {
    if (field->end) field->end(a);
    if (field->closing) pl_buffer_append_text(a->out, field->closing);
}

static void end_choice(pl_answer *a, pl_finish finish) {
    bool called = finish == PL_FINISH_STOP && a->tools.parsers && a->tools.parsers[a->slot].calls > 0;
    const char *call_reason = a->tools.as_function_call ? "function_call" : "tool_calls";
    if (finish == PL_UNFINISHED) {
        pl_buffer_append_text(a->out, ",\"finish_reason\":null}");
    } else {
        pl_buffer_printf(a->out, ",\"finish_reason\":\"%s\"}", called ? call_reason : pl_finish_name(finish));
    }
}

/* Writes a piece of what a field has left. False if it has left nothing. */
static bool write_unwritten(pl_answer *a) {
    pl_text text = a->unwritten_text;
    size_t ids = PL_MIN(a->unwritten_id_count, PIECE_ITEMS), bytes = PL_MIN(text.size, PIECE_ITEMS);
    for (size_t i = 0; i < ids; i++, a->unwritten_id_count--) {
        pl_put_separator(a->out, &a->items);
        pl_buffer_printf(a->out, "%d", *a->unwritten_ids++);
    }
    if (bytes == 0) return ids > 0;
    while (bytes < text.size && pl_utf8_is_tail((uint8_t)text.data[bytes])) bytes++;
    pl_put_escaped(a->out, pl_slice_between(text, 0, bytes));
    a->unwritten_text = pl_slice_between(text, bytes, text.size);
    return true;
}

/* A prompt counts once, however many choices it has. */
static void count_choice(pl_answer *a, const pl_reply *last) {
    a->completion_tokens += last->completion_tokens;
    if (last->index % a->n > 0) return;
    a->prompt_tokens += last->prompt_tokens;
    a->cached_tokens += last->cached_tokens;
}

static void put_usage(pl_buffer *out, uint64_t prompt, uint64_t cached, uint64_t completion) {
    pl_buffer_printf(out,
                     ",\"usage\":{\"prompt_tokens\":%" PRIu64 ",\"completion_tokens\":%" PRIu64
                     ",\"total_tokens\":%" PRIu64 ",\"prompt_tokens_details\":{\"cached_tokens\":%" PRIu64
                     "}}",
                     prompt, completion, prompt + completion, cached);
}

/* Events */

static void run_fields(pl_answer *a, const pl_answer_fields *fields, const pl_reply *reply) {
    for (size_t i = 0; i < fields->count; i++) {
        const pl_answer_field *field = fields->items[i];
        if (field->once) continue;
        begin_field(a, field);
        if (field->write) field->write(a, reply);
        end_field(a, field);
    }
}

static void write_empty_reply(pl_answer *a) {
    run_fields(a, &a->fields, &(pl_reply){.text = {"", 0}});
}

const pl_answer_field pl_empty_reply_field = {.begin = write_empty_reply};

static void begin_event(pl_answer *a, uint32_t choice) {
    a->choice = choice;
    a->slot = a->slot_count > 1 ? choice : 0;
    pl_buffer_append_text(a->out, "data: ");
    put_head(a);
    pl_buffer_printf(a->out, "{\"index\":%u", choice);
}

static void end_event(pl_answer *a, const pl_reply *so_far) {
    if (a->include_usage && a->continuous_usage) {
        put_usage(a->out, so_far->prompt_tokens, so_far->cached_tokens, so_far->completion_tokens);
    } else if (a->include_usage) {
        pl_buffer_append_text(a->out, ",\"usage\":null");
    }
    pl_buffer_append_text(a->out, "}\n\n");
}

/* Goes one field further in the opening event of the next choice that has had none. */
static void write_opening(pl_answer *a) {
    const pl_answer_fields *fields = &a->opening_fields;
    if (a->field == 0) {
        begin_event(a, a->opened_choices);
    } else {
        end_field(a, fields->items[a->field - 1]);
    }
    if (a->field < fields->count) {
        begin_field(a, fields->items[a->field++]);
        return;
    }
    size_t prompt_tokens = 0;
    pl_call_prompt_tokens(a->call, a->choice / a->n, &prompt_tokens);
    end_event(a, &(pl_reply){.prompt_tokens = (uint32_t)prompt_tokens});
    a->field = 0;
    a->opened_choices++;
}

static pl_produce_state write_event(pl_answer *a, const pl_reply *reply) {
    a->holds_reply = a->opening_fields.count > 0 && a->opened_choices <= reply->index;
    if (a->holds_reply) {
        write_opening(a);
        return PL_MORE_NOW;
    }
    if (a->quiet_without_text && reply->text.size == 0 && reply->finish == PL_UNFINISHED) return PL_MORE_NOW;
    begin_event(a, reply->index);
    run_fields(a, &a->fields, reply);
    end_choice(a, reply->finish);
    pl_buffer_append_text(a->out, "]");
    if (reply->prompt_logprob_count > 0) run_fields(a, &a->outer_fields, reply);
    end_event(a, reply);
    a->notes[a->slot].begun = true;
    if (reply->finish != PL_UNFINISHED) count_choice(a, reply);
    return PL_MORE_NOW;
}

static pl_produce_state end_events(pl_answer *a) {
    if (a->include_usage) {
        pl_buffer_append_text(a->out, "data: ");
        put_head(a);
        pl_buffer_append_text(a->out, "]");
        put_usage(a->out, a->prompt_tokens, a->cached_tokens, a->completion_tokens);
        pl_buffer_append_text(a->out, "}\n\n");
    }
    pl_buffer_append_text(a->out, "data: [DONE]\n\n");
    return PL_NO_MORE;
}

/* A whole answer */

static const pl_answer_field *field_in_hand(const pl_answer *a) {
    return (a->stage == PL_ANSWER_OUTER ? &a->outer_fields : &a->fields)->items[a->field];
}

static pl_produce_state begin_pass(pl_answer *a) {
    if (a->stage == PL_ANSWER_CHOICES && a->field == 0)
        pl_buffer_printf(a->out, "%s{\"index\":%u", a->choice > 0 ? "," : "", a->choice);
    a->notes[0] = (pl_choice_notes){0};
    pl_call_seek(a->call, a->choice);
    begin_field(a, field_in_hand(a));
    return PL_MORE_NOW;
}

static pl_produce_state end_pass(pl_answer *a) {
    end_field(a, field_in_hand(a));
    a->field++;
    if (a->stage == PL_ANSWER_CHOICES) {
        if (a->field < a->fields.count) return begin_pass(a);
        end_choice(a, a->finish);
        a->field = 0;
        if (++a->choice < a->choice_count) return begin_pass(a);
        pl_buffer_append_text(a->out, "]");
        a->stage = PL_ANSWER_OUTER;
        a->choice = 0;
    }
    if (a->field < a->outer_fields.count) return begin_pass(a);
    put_usage(a->out, a->prompt_tokens, a->cached_tokens, a->completion_tokens);
    pl_buffer_append_text(a->out, "}");
    return PL_NO_MORE;
}

static pl_produce_state write_piece(pl_answer *a, const pl_reply *reply) {
    if (a->stage == PL_ANSWER_WAITING) {
        a->stage = PL_ANSWER_CHOICES;
        put_head(a);
        return begin_pass(a);
    }
    const pl_answer_field *field = field_in_hand(a);
    if (!field->write) return end_pass(a);
    field->write(a, reply);
    a->notes[0].begun = true;
    if (reply->finish != PL_UNFINISHED && a->stage == PL_ANSWER_CHOICES && a->field == 0) {
        a->finish = reply->finish;
        count_choice(a, reply);
    }
    return PL_MORE_NOW;
}

pl_produce_state pl_openai_produce(pl_exchange *x) {
    pl_answer *a = pl_exchange_state(x);
    if (write_unwritten(a)) return PL_MORE_NOW;
    if (a->holds_reply) return write_event(a, &a->reply);
    pl_status st = {0};
    switch (pl_call_next(a->call, &a->reply, &st)) {
    case PL_CALL_WAIT: return PL_MORE_LATER;
    case PL_CALL_REPLY: return a->stream ? write_event(a, &a->reply) : write_piece(a, &a->reply);
    case PL_CALL_DONE: return a->stream ? end_events(a) : end_pass(a);
    case PL_CALL_FAILED: pl_exchange_fail(x, &st); break;
    }
    return PL_NO_MORE;
}
