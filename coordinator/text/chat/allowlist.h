/* allowlist.h: the few parts of a request that are trusted like the template's own text (taint.h), and so may
 * make control tokens. Everything else in a request is tainted.
 *
 * - An ordinary role, since some templates build a turn's marker from it, as in '<|' + role + '|>'.
 * - The markers around the reasoning that opens an assistant's content, which some templates pass on.
 * - The markers of reasoning and of tool calls in an assistant's prefill, which no template could write.
 *
 * None of them can start or end a turn that the request could not ask for outright. */
#pragma once

#include "coordinator/text/chat/prefill.h"
#include "coordinator/text/jinja/value.h"

/* The roles that are trusted, in lower case. NULL ends the list. */
extern const char *const pl_ordinary_roles[];

/* Both work on a rendering's own copy of its variables. `defaults` has the model's special tokens, and a
 * variable is trusted only if the request has not changed it. With `continues`, the last message is a
 * prefill. */
void pl_trust_special_tokens(pl_sandbox *s, const pl_value *variables, const json_t *defaults);
void pl_trust_allowed_parts(pl_sandbox *s, pl_value_list messages, bool continues);
