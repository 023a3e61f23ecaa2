/* tools.h: reads which tools a chat offers and how the model is to choose among them. OpenAI's older
 * `functions` and `function_call` are the same things in other words. */
#pragma once

#include "coordinator/api/form.h"

typedef struct {
    pl_tool_format format; /* PL_NO_TOOLS if the answer is not to be parsed for calls */
    bool only_first;       /* Calls after the first are dropped. */
    bool as_function_call; /* The request had `functions`, and the answer takes that older form. */
    char opening[160];     /* The start of a forced call, in which the prompt ends; otherwise empty. */
} pl_tool_choice;

/* Returns a new reference to the list that the template is to see, or NULL if there are none. `out` is NULL
 * if no answer will be parsed. */
json_t *pl_read_tools(pl_form *f, pl_tool_format format, pl_tool_choice *out);
