/* answer_writer.c: runs an answer's fields over the engine's replies, and writes the JSON around them. */
#include "common/base/utf8.h"
#include "coordinator/api/openai/routes.h"

#define PIECE_ITEMS 512 /* the most token ids, or bytes of text, that one piece takes from a prompt */

/* Parts of both kinds of answer */

/* Writes up to the first element of the list of choices. */
static void begin_answer(pl_answer *a) {
    if (a->stream) pl_buffer_append_text(a->json.out, "data: ");
    pl_json_begin_object(&a->json, NULL);
    pl_json_put_text(&a->json, "id", a->id);
    pl_json_put_text(&a->json, "object", a->object);
    pl_json_put_integer(&a->json, "created", a->created);
    pl_json_put_text(&a->json, "model", a->model);
    pl_json_begin_array(&a->json, "choices");
}

static void end_answer(pl_answer *a) {
    pl_json_end_object(&a->json);
    if (a->stream) pl_buffer_append_text(a->json.out, "\n\n");
}

/* With NULL, it only closes the object that is open. */
static void enter_object(pl_answer *a, const pl_answer_object *object) {
    if (a->open_object == object) return;
    if (a->open_object) pl_json_end_object(&a->json);
    if (object) pl_json_begin_object(&a->json, a->stream ? object->stream_key : object->key);
    a->open_object = object;
}

static void begin_field(pl_answer *a, const pl_answer_field *field) {
    enter_object(a, field->parent);
    a->value_begun = false;
    switch (field->kind) {
    case PL_CUSTOM_FIELD: break;
    case PL_NULL_FIELD: pl_json_put_null(&a->json, field->key); break;
    case PL_LIST_FIELD: pl_json_begin_array(&a->json, field->key); break;
    case PL_STRING_FIELD: pl_json_begin_string(&a->json, field->key); break;
    }
    if (field->begin) field->begin(a);
}

static void end_field(pl_answer *a, const pl_answer_field *field) {
    if (field->end) field->end(a);
    if (field->kind == PL_LIST_FIELD) pl_json_end_array(&a->json);
    if (field->kind == PL_STRING_FIELD) pl_json_end_string(&a->json);
}

static void begin_choice(pl_answer *a) {
    pl_json_begin_object(&a->json, NULL);
    pl_json_put_integer(&a->json, "index", a->choice);
}

static const char *finish_reason(const pl_answer *a, const pl_reply *reply) {
    if (reply->finish == PL_UNFINISHED) return NULL;
    if (reply->finish != PL_FINISH_STOP || reply->calls == 0) return pl_finish_name(reply->finish);
    return a->as_function_call ? "function_call" : "tool_calls";
}

static void end_choice(pl_answer *a, const char *reason) {
    enter_object(a, NULL);
    pl_json_put_text(&a->json, "finish_reason", reason);
    pl_json_end_object(&a->json);
}

/* Writes a piece of what a field has left unwritten. Returns false if there is nothing. */
static bool write_unwritten(pl_answer *a) {
    pl_slice text = a->unwritten_text;
    size_t ids = PL_MIN(a->unwritten_id_count, PIECE_ITEMS), bytes = PL_MIN(text.size, PIECE_ITEMS);
    for (size_t i = 0; i < ids; i++) pl_json_put_integer(&a->json, NULL, *a->unwritten_ids++);
    a->unwritten_id_count -= ids;
    if (bytes == 0) return ids > 0;
    while (bytes < text.size && pl_utf8_is_tail((uint8_t)text.data[bytes])) bytes++;
    pl_json_extend_string(&a->json, pl_slice_between(text, 0, bytes));
    a->unwritten_text = pl_slice_between(text, bytes, text.size);
    return true;
}

/* A prompt counts once, however many choices it has. */
static void count_choice(pl_answer *a, const pl_reply *last) {
    a->usage.completion += last->completion_tokens;
    a->usage.reasoning += last->reasoning_tokens;
    if (last->index % a->n > 0) return;
    a->usage.prompt += last->prompt_tokens;
    a->usage.cached += last->cached_tokens;
}

static void put_details(pl_json_writer *w, const char *key, const char *name, uint64_t tokens) {
    pl_json_begin_object(w, key);
    pl_json_put_integer(w, name, (int64_t)tokens);
    pl_json_end_object(w);
}

static void put_usage(pl_answer *a, pl_answer_usage usage) {
    pl_json_writer *w = &a->json;
    pl_json_begin_object(w, "usage");
    pl_json_put_integer(w, "prompt_tokens", (int64_t)usage.prompt);
    pl_json_put_integer(w, "completion_tokens", (int64_t)usage.completion);
    pl_json_put_integer(w, "total_tokens", (int64_t)(usage.prompt + usage.completion));
    put_details(w, "prompt_tokens_details", "cached_tokens", usage.cached);
    if (a->is_chat) put_details(w, "completion_tokens_details", "reasoning_tokens", usage.reasoning);
    pl_json_end_object(w);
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
    begin_answer(a);
    begin_choice(a);
}

/* An event has just one choice. */
static void end_choices_of_event(pl_answer *a, const char *reason) {
    end_choice(a, reason);
    pl_json_end_array(&a->json);
}

static void end_event(pl_answer *a, const pl_reply *so_far) {
    if (a->include_usage && a->continuous_usage) {
        put_usage(a, (pl_answer_usage){.prompt = so_far->prompt_tokens,
                                       .cached = so_far->cached_tokens,
                                       .completion = so_far->completion_tokens,
                                       .reasoning = so_far->reasoning_tokens});
    } else if (a->include_usage) {
        pl_json_put_null(&a->json, "usage");
    }
    end_answer(a);
}

/* An opening event numbers the choice's own fields first, and then the outer ones. */
static const pl_answer_field *opening_field(const pl_answer *a, size_t number) {
    size_t own = a->opening_fields.count;
    return number < own ? a->opening_fields.items[number] : a->outer_fields.items[number - own];
}

/* Goes one field further in the opening event of the next choice that has had none. It returns after it
 * begins a field, so that what the field leaves unwritten goes out in pieces. */
static void continue_opening_event(pl_answer *a) {
    if (a->field == 0) {
        begin_event(a, a->opened_choices);
    } else {
        end_field(a, opening_field(a, a->field - 1));
    }
    size_t own = a->opening_fields.count, total = own + a->outer_fields.count;
    if (a->field == own) end_choices_of_event(a, NULL);
    while (a->field >= own && a->field < total && !opening_field(a, a->field)->once) a->field++;
    if (a->field < total) {
        begin_field(a, opening_field(a, a->field++));
        return;
    }
    size_t prompt_tokens = 0;
    pl_call_prompt_tokens(a->call, a->choice / a->n, &prompt_tokens);
    end_event(a, &(pl_reply){.prompt_tokens = (uint32_t)prompt_tokens});
    a->field = 0;
    a->opened_choices++;
}

static bool says_nothing(const pl_answer *a, const pl_reply *reply) {
    for (size_t i = 0; i < reply->part_count; i++)
        if (reply->parts[i].kind != PL_REASONING_PART || !a->hides_reasoning) return false;
    return reply->text.size == 0 && reply->finish == PL_UNFINISHED;
}

static pl_produce_state write_event(pl_answer *a, const pl_reply *reply) {
    a->holds_reply = a->opening_fields.count > 0 && a->opened_choices <= reply->index;
    if (a->holds_reply) {
        continue_opening_event(a);
        return PL_MORE_NOW;
    }
    if (a->skips_empty_events && says_nothing(a, reply)) return PL_MORE_NOW;
    begin_event(a, reply->index);
    run_fields(a, &a->fields, reply);
    end_choices_of_event(a, finish_reason(a, reply));
    if (reply->prompt_logprob_count > 0) run_fields(a, &a->outer_fields, reply);
    end_event(a, reply);
    if (reply->finish != PL_UNFINISHED) count_choice(a, reply);
    return PL_MORE_NOW;
}

static pl_produce_state end_events(pl_answer *a) {
    if (a->include_usage) {
        begin_answer(a);
        pl_json_end_array(&a->json);
        put_usage(a, a->usage);
        end_answer(a);
    }
    pl_buffer_append_text(a->json.out, "data: [DONE]\n\n");
    return PL_NO_MORE;
}

/* An unstreamed answer. A pass runs one field over all the replies of one choice. */

static const pl_answer_field *current_field(const pl_answer *a) {
    return (a->stage == PL_ANSWER_OUTER ? &a->outer_fields : &a->fields)->items[a->field];
}

static pl_produce_state begin_pass(pl_answer *a) {
    if (a->stage == PL_ANSWER_CHOICES && a->field == 0) begin_choice(a);
    pl_call_seek(a->call, a->choice);
    begin_field(a, current_field(a));
    return PL_MORE_NOW;
}

static pl_produce_state end_pass(pl_answer *a) {
    end_field(a, current_field(a));
    a->field++;
    if (a->stage == PL_ANSWER_CHOICES) {
        if (a->field < a->fields.count) return begin_pass(a);
        end_choice(a, a->finish_reason);
        a->field = 0;
        if (++a->choice < a->choice_count) return begin_pass(a);
        pl_json_end_array(&a->json);
        a->stage = PL_ANSWER_OUTER;
        a->choice = 0;
    }
    if (a->field < a->outer_fields.count) return begin_pass(a);
    put_usage(a, a->usage);
    end_answer(a);
    return PL_NO_MORE;
}

static pl_produce_state write_piece(pl_answer *a, const pl_reply *reply) {
    if (a->stage == PL_ANSWER_WAITING) {
        a->stage = PL_ANSWER_CHOICES;
        begin_answer(a);
        return begin_pass(a);
    }
    const pl_answer_field *field = current_field(a);
    if (!field->write) return end_pass(a);
    field->write(a, reply);
    if (reply->finish != PL_UNFINISHED && a->stage == PL_ANSWER_CHOICES && a->field == 0) {
        a->finish_reason = finish_reason(a, reply);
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
