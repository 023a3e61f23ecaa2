/* anthropic.h: Anthropic's Messages API, as a dialect (adapter.h), and the state of one of its requests.
 *     request.c   the options
 *     history.c   the system prompt and the messages
 *     tools.c     the tools, and the choice among them
 *     output.c    the answer and its events */
#pragma once

#include "coordinator/api/adapter/adapter.h"

typedef struct {
    pl_adapter adapter;
    bool omits_thinking; /* A block of thinking is empty, and its signature has the text. */
    bool has_stop_sequences;
} pl_anthropic;

static inline pl_anthropic *pl_anthropic_of(pl_adapter *a) {
    return (pl_anthropic *)a;
}

#define PL_EFFORTS PL_WORDS("low", "medium", "high", "xhigh", "max")

/* What a conversation changes in its request as it goes along. Each may be NULL. */
typedef struct {
    json_t *offered; /* owned: from a tool's name to whether it is on offer, which overrides defer_loading */
    json_t *defined; /* owned: from a tool's name to its latest definition */
    json_t *effort;
} pl_amendments;

void pl_anthropic_read_history(pl_draft *d, pl_amendments *a);

void pl_anthropic_load_tool(pl_draft *d, pl_amendments *a, const json_t *name);
/* `tool` is that of a tool_addition or a tool_removal block. */
void pl_anthropic_change_tool(pl_draft *d, pl_amendments *a, const json_t *tool, bool adds);
void pl_anthropic_read_tools(pl_draft *d, const pl_amendments *a);

extern const pl_answer_stencils pl_anthropic_stencils;
