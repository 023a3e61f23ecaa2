/* tools.h: reads which tools a chat offers and how the model is to choose among them. OpenAI's older
 * `functions` and `function_call` are the same things in other words. */
#pragma once

#include "coordinator/api/openai/answer.h"

/* Returns a new reference to the list that the template is to see, or NULL if there are none. `out` is NULL
 * if no answer will be parsed. */
json_t *pl_read_tools(pl_form *f, pl_tool_format format, pl_answer_tools *out);
