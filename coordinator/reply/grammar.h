/* grammar.h: the terms of a whole reply. They allow only what parser.c reads as it was meant. */
#pragma once

#include "coordinator/grammar/schema/schema.h"
#include "coordinator/reply/markup_terms.h"
#include "coordinator/reply/rules.h"

/* The term of one tool's arguments in the format, from its schema or NULL. Where the parser will need the
 * schema's outline, `outline` gets one that the caller frees. */
bool pl_arguments_term(pl_terms *t, const pl_call_format *calls, const json_t *schema, bool strict,
                       pl_term *term, pl_outline **outline, pl_status *st);

/* `tools` has the names and arguments of those on offer. `content` counts only if there is a constraint. */
pl_term pl_reply_term(pl_terms *t, const pl_reply_terms *request, pl_markup_fillers tools, pl_term content);
