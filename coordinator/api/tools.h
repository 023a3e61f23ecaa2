/* tools.h: reads which tools a chat offers and how the model is to choose among them. OpenAI's older
 * `functions` and `function_call` are the same things in other words. */
#pragma once

#include "coordinator/api/form.h"

/* Returns a new reference to the list that the template is to see, or NULL if there are none. `use` gets the
 * tools that may be called, and borrows from the form's object and scratch; it is NULL if no answer will be
 * split. `as_functions` says whether the request used the older words. */
json_t *pl_read_tools(pl_form *f, pl_tool_use *use, bool *as_functions);
