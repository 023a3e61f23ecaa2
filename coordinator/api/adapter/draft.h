/* draft.h: rewrites a request of another API as a chat in OpenAI's form. The chat's fields are supplied to
 * the request's own form, where conversation.h finds them. All that a draft holds counts against the scratch.
 *     pl_draft d = {.form = &form};
 *     pl_draft_turn(&d, PL_USER_SPEAKS);
 *     pl_draft_text(&d, text);
 *     pl_draft_finish(&d);
 *     ... read the chat, close the form and submit ...  pl_draft_free(&d);
 * Once the form has failed, the functions add nothing. */
#pragma once

#include "coordinator/api/adapter/fields.h"

/* Reasoning that a client is to send back unread travels as this, followed by its text. It is no secret. */
#define PL_SEAL "plain:"

typedef enum { PL_NOBODY, PL_SYSTEM_SPEAKS, PL_USER_SPEAKS, PL_ASSISTANT_SPEAKS, PL_TOOL_SPEAKS } pl_speaker;

typedef struct {
    pl_slice name;
    json_t *description, *parameters; /* Either may be NULL. */
    bool strict;
    /* More about the tool, for which a chat has no field. Those that have a value follow the description. */
    struct {
        const char *label;
        json_t *value;
    } notes[2];
} pl_draft_tool;

typedef struct {
    pl_form *form;
    /* If it forgets, only the turn in progress keeps its reasoning, and so many turns before it. */
    bool forgets_reasoning;
    size_t remembered_turns;

    json_t *messages, *tools, *supplied;
    /* The message that is being written. */
    pl_speaker speaker;
    pl_buffer content, reasoning;
    const char *separator; /* from the content so far, for the next text */
    json_t *calls, *call_id;
} pl_draft;

/* Templates expect the roles to alternate, so a turn joins the one before it if that has the same role. Many
 * take a system message only at the start, so a later one is the user's. */
void pl_draft_turn(pl_draft *d, pl_speaker speaker);
void pl_draft_drop_turn(pl_draft *d); /* the one that is being written, which must be the last */
void pl_draft_text(pl_draft *d, pl_slice text);
/* These two are the assistant's, and begin its turn if need be. */
void pl_draft_reasoning(pl_draft *d, pl_slice text);
void pl_draft_call(pl_draft *d, json_t *id, pl_slice name, json_t *arguments);
void pl_draft_result(pl_draft *d, json_t *call_id); /* begins a tool's turn */
pl_speaker pl_speaker_named(pl_slice role);         /* system, user or assistant, and else nobody */
void pl_refuse_part(pl_form *f, const char *noun, pl_slice type);
/* The text in a seal of this server's. It is empty for any other, which holds another model's reasoning. */
pl_slice pl_unseal(const json_t *seal);

void pl_draft_offer(pl_draft *d, pl_draft_tool tool);
json_t *pl_named_function(pl_slice name); /* a new reference, for a chat's tool_choice */
void pl_check_callers(pl_form *tool);     /* reads allowed_callers, in a tool's own form */
void pl_refuse_hosted_tool(pl_form *f, pl_slice type);

void pl_draft_effort(pl_draft *d, json_t *effort);
void pl_draft_thinking(pl_draft *d, bool enabled);

/* Gives the chat a field. It takes the reference, and NULL stands for a failed allocation. */
void pl_draft_supply(pl_draft *d, const char *name, json_t *value);
/* Counts memory that the caller holds for the request. */
bool pl_draft_charge(pl_draft *d, size_t bytes);
void pl_draft_finish(pl_draft *d);
void pl_draft_free(pl_draft *d);
