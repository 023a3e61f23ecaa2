/* dropped_input.h: finds the parts of a conversation that a template would silently leave out of the prompt.
 *
 * It renders an outline of the conversation, in which each message's or document's text, and each call's
 * or tool's name, is a marker, and looks for the markers. So it catches what is lost for its role or its
 * place, with any template. It does not object to what a template cuts from a text on purpose, such as
 * earlier reasoning, since a marker has nothing to cut; nor to the loss of prose beside tool calls, for
 * which several formats have no place. An outline that the template rejects shows nothing, and passes. */
#pragma once

#include "coordinator/text/jinja/jinja.h"

/* `variables` is the rendering's, with "messages", "tools" and "documents". Fails as PL_INVALID, naming the
 * first thing that would be lost. It borrows up to `max_bytes` at the end of `scratch`, and gives them back.
 */
bool pl_check_nothing_dropped(const pl_jinja *t, const json_t *variables, size_t max_bytes,
                              pl_taint_buffer *scratch, pl_status *st);
