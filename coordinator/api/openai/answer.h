/* answer.h: writes the answer to a completion or a chat, as one object or as events, a small piece at a time.
 * A choice is a list of fields, each of which knows how to write its part of a reply. An event runs every
 * field over one reply. A whole answer runs one field over all of a choice's replies, then has the engine
 * start that choice again for the next field. So no answer is ever held as JSON, however many logprobs it
 * has. In a stream, a choice may open with an event of its own, made of other fields.
 *     pl_answer *a = pl_answer_open(x, &form, "cmpl");
 *     pl_answer_add(&a->fields, &text_field);
 *     pl_answer_submit(a, &request);   // after pl_form_close */
#pragma once

#include "coordinator/api/form.h"
#include "coordinator/api/http/route.h"

typedef struct pl_answer pl_answer;

/* Any member may be NULL. */
typedef struct {
    const char *opening, *closing;
    void (*begin)(pl_answer *a);
    void (*write)(pl_answer *a, const pl_reply *reply);
    void (*end)(pl_answer *a);
    bool once; /* a stream has it among the opening fields, and not in each event */
} pl_answer_field;

typedef struct {
    const pl_answer_field *items[12];
    size_t count;
} pl_answer_fields;

/* What a field remembers of a choice between replies. */
typedef struct {
    bool begun; /* it has had a reply before this one */
} pl_choice_notes;

/* A chat's tool calls. */
typedef struct {
    pl_tool_format format;
    bool only_first;
    bool as_function_call;   /* the request had `functions`, and the answer takes that older form */
    char opening[160];       /* of the call that the prompt ends in */
    pl_tool_parser *parsers; /* one for each of `notes`, then one more, which reads ahead for the content */
    size_t call_in_hand;     /* 1 more than the number of the call whose arguments are being written, or 0 */
} pl_answer_tools;

struct pl_answer {
    pl_exchange *exchange;
    pl_engine *engine;
    pl_call *call;
    pl_buffer *out;

    char id[48];
    const char *object, *model;
    int64_t created;
    bool stream, include_usage, continuous_usage, token_ids, tokens_as_ids, echo;
    bool quiet_without_text; /* an event that has no text would say nothing */
    bool needs_notes;
    uint32_t n, choice_count;
    pl_answer_fields fields;
    pl_answer_fields outer_fields;   /* the answer's own, written from the first choice */
    pl_answer_fields opening_fields; /* of each choice's first event, from its index to the event's usage */
    pl_answer_tools tools;

    /* For fields. */
    size_t items;           /* 0 when the field begins */
    uint32_t choice, slot;  /* the one in hand, and its place in `notes` */
    pl_choice_notes *notes; /* one for each choice of a stream that needs them, and otherwise just one */
    size_t slot_count;
    /* A field's `begin` may leave either of these, of any length, to be written a piece at a time. */
    const int32_t *unwritten_ids;
    size_t unwritten_id_count;
    pl_text unwritten_text;

    pl_reply reply;
    bool holds_reply;        /* it waits for the opening events */
    uint32_t opened_choices; /* they open in order, since OpenAI's client lists them as they come */

    enum { PL_ANSWER_WAITING, PL_ANSWER_CHOICES, PL_ANSWER_OUTER } stage;
    size_t field;
    pl_finish finish;
    uint64_t prompt_tokens, cached_tokens, completion_tokens;
};

/* Reads the fields that both routes have. NULL once it has refused the request. */
pl_answer *pl_answer_open(pl_exchange *x, pl_form *f, const char *id_prefix, pl_request *r);
void pl_answer_add(pl_answer_fields *fields, const pl_answer_field *field);
void pl_answer_submit(pl_answer *a, pl_request *r);

/* vLLM's, which both routes have. */
extern const pl_answer_field pl_prompt_logprobs_field, pl_prompt_token_ids_field;
/* For an opening event: the choice's own fields, with nothing in them yet. */
extern const pl_answer_field pl_empty_reply_field;
