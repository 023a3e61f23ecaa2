/* responses.h: OpenAI's Responses API, as a dialect (adapter.h), and the state of one of its requests.
 *     request.c        the options, and the settings that a response repeats
 *     input.c          the conversation
 *     tools.c          the tools, and the choice among them
 *     output.c         the response and its events
 *     custom_input.c   the text that a custom tool is called with */
#pragma once

#include "coordinator/api/adapter/adapter.h"
#include "coordinator/api/responses/custom_input.h"

/* A chat has only functions, with plain names. So the model sees a custom tool as a function of one string,
 * and a tool in a namespace as NAMESPACE__NAME. An alias leads back from such a function to its tool. */
typedef struct {
    char text[PL_MAX_TOOL_NAME_BYTES];
    size_t bytes;
    size_t namespace_bytes, name_start; /* Both are 0 outside a namespace. */
    bool custom;
} pl_tool_alias;

typedef struct {
    pl_adapter adapter;
    int64_t created;
    pl_buffer aliases;  /* of pl_tool_alias, for the tools that need one */
    pl_buffer settings; /* the members of a response that repeat its request, as a JSON object */
    bool seals_reasoning, has_logprobs;

    int64_t event_count;
    size_t settings_written;
    bool listed_logprob;
    pl_custom_input custom_input;
} pl_responses;

static inline pl_responses *pl_responses_of(pl_adapter *a) {
    return (pl_responses *)a;
}

void pl_responses_read_input(pl_responses *s, pl_draft *d);

/* Offers a list of tools, which may be NULL. */
void pl_responses_offer(pl_responses *s, pl_draft *d, const json_t *tools);
void pl_responses_read_tool_choice(pl_draft *d);
/* The function that stands for the tool which an object names, by `name` and perhaps `namespace`. */
pl_tool_alias pl_responses_alias_of(pl_form *f, const json_t *object, const char *owner);
/* NULL if the function is the tool itself. */
const pl_tool_alias *pl_responses_find_alias(const pl_responses *s, pl_slice function);

static inline pl_slice pl_alias_text(const pl_tool_alias *alias) {
    return (pl_slice){alias->text, alias->bytes};
}

extern const pl_answer_stencils pl_responses_stencils;
