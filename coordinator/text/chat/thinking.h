/* thinking.h: puts a request's wishes about reasoning into the variables that its template reads. What no
 * variable can express becomes a limit on the tokens of reasoning, so that no wish is ignored. */
#pragma once

#include "coordinator/text/chat/habits.h"

/* The first of these that says whether to think decides it. Either object may be NULL. */
typedef struct {
    const json_t *request_variables;
    pl_effort effort;
    const json_t *server_variables;
} pl_thinking_wishes;

/* `variables` already has the server's and the request's own. Returns false if memory runs out. */
bool pl_set_thinking_variables(const pl_habits *h, pl_thinking_wishes wishes, json_t *variables);

/* Returns a number of tokens, or -1 if the variables say it all. */
int64_t pl_thinking_limit(const pl_habits *h, pl_thinking_wishes wishes);
