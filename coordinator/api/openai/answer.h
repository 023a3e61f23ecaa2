/* answer.h: the answer to a completion or a chat, which is written a small piece at a time, as one object or
 * as server-sent events. A choice is a list of fields, and each field writes one member from the engine's
 * replies. An event runs every field over one reply. An unstreamed answer runs one field over all of a
 * choice's replies, and then has the engine replay that choice for the next field. So no answer is ever held
 * as JSON, however many logprobs it has. answer.c sets an answer up, and answer_writer.c runs its fields.
 *     pl_answer *a = pl_answer_open(x, &form, "cmpl", &request);
 *     pl_answer_add(&a->fields, &text_field);
 *     if (pl_form_close(&form)) pl_answer_submit(a, &request); */
#pragma once

#include "coordinator/api/form.h"
#include "coordinator/api/http/route.h"
#include "coordinator/util/json_writer.h"

typedef struct pl_answer pl_answer;

/* An object within a choice that holds several fields. It is opened before the first of them and closed after
 * the last, so they must be added one after another. */
typedef struct {
    const char *key;
    const char *stream_key; /* in an event */
} pl_answer_object;

typedef enum {
    PL_CUSTOM_FIELD, /* Its hooks write all of it, its key included. */
    PL_NULL_FIELD,
    PL_LIST_FIELD,   /* Its hooks write the elements. */
    PL_STRING_FIELD, /* Its hooks extend the string. */
} pl_answer_field_kind;

/* The parent and each hook may be NULL. */
typedef struct {
    const pl_answer_object *parent;
    const char *key;
    pl_answer_field_kind kind;
    void (*begin)(pl_answer *a);
    void (*write)(pl_answer *a, const pl_reply *reply);
    void (*end)(pl_answer *a);
    bool once; /* A stream has it only in a choice's opening event. */
} pl_answer_field;

typedef struct {
    const pl_answer_field *items[12];
    size_t count;
} pl_answer_fields;

typedef struct {
    uint64_t prompt, cached, completion, reasoning;
} pl_answer_usage;

struct pl_answer {
    pl_exchange *exchange;
    pl_engine *engine;
    pl_call *call;
    pl_json_writer json;

    /* What the request asked for. */
    char id[48];
    const char *object, *model;
    int64_t created;
    bool stream, include_usage, continuous_usage, token_ids, tokens_as_ids, echo;
    bool skips_empty_events; /* An event without text would say nothing. */
    uint32_t n, choice_count;
    bool is_chat, as_function_call, hides_reasoning;
    uint64_t call_id_seed;
    pl_answer_fields fields;       /* of each choice */
    pl_answer_fields outer_fields; /* of the answer itself; they are written from the first choice */
    /* If there are any, each choice of a stream opens with an event of these, and of the outer fields that
     * are `once`. */
    pl_answer_fields opening_fields;

    /* For the fields' hooks. */
    uint32_t choice;  /* the one being written */
    bool value_begun; /* It is false when a field begins, and the field may set it. */
    /* A field's `begin` may leave either of these, of any length, to be written a piece at a time. */
    const int32_t *unwritten_ids;
    size_t unwritten_id_count;
    pl_slice unwritten_text;
    bool lacks_content; /* An empty content is written as null. */
    size_t open_call;   /* 1 more than the number of the tool call whose arguments are being written, or 0 */

    /* The rest belongs to answer_writer.c. */
    pl_reply reply;
    bool holds_reply;        /* `reply` waits for the opening events. */
    uint32_t opened_choices; /* They open in order, since OpenAI's client lists them as they come. */
    enum { PL_ANSWER_WAITING, PL_ANSWER_CHOICES, PL_ANSWER_OUTER } stage;
    size_t field; /* the position in the list of fields that is being written */
    const pl_answer_object *open_object;
    const char *finish_reason; /* of the choice being written, in an unstreamed answer */
    pl_answer_usage usage;
};

/* Reads the request's fields that both routes have, except for the sampling options. Returns NULL once it has
 * refused the request. */
pl_answer *pl_answer_open(pl_exchange *x, pl_form *f, const char *id_prefix, pl_request *r);
void pl_answer_add(pl_answer_fields *fields, const pl_answer_field *field);
void pl_answer_submit(pl_answer *a, pl_request *r);

/* Fields that both routes have. */
extern const pl_answer_field pl_no_logprobs_field, pl_prompt_logprobs_field, pl_prompt_token_ids_field;
/* For an opening event: the choice's own fields, with nothing in them yet. */
extern const pl_answer_field pl_empty_reply_field;
