/* markers.h: finds out which of a tokenizer's added tokens a template uses as markers. Many, such as <think>
 * and <tool_call>, are not special, so only the template can tell them from the runs of spaces and the HTML
 * tags that vocabularies add too. */
#pragma once

#include "coordinator/text/jinja/jinja.h"
#include "coordinator/text/tokenizer.h"

/* Adds to `controls` the markers in the template's literal text, and those that it puts together from pieces
 * for a few sample chats. `defaults` is an object with the model's special tokens. Fails only for want of
 * memory. */
bool pl_find_markers(const pl_jinja *t, const json_t *defaults, const pl_tokenizer *tokenizer,
                     pl_controls *controls, pl_status *st);
