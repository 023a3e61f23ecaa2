/* dropped_input.h: finds the parts of a conversation that a template would silently leave out of the prompt.
 *
 * It renders an outline of the conversation, in which each message's or document's text, and each call's or
 * tool's name, is replaced by a sentinel, and then looks for the sentinels. With any template, that catches
 * what is lost because of its role or its place. It allows what a template cuts from a text on purpose, such
 * as earlier reasoning, since a sentinel has nothing to cut. It also allows the loss of prose beside tool
 * calls, for which several formats have no place. If the template rejects the outline, the check passes. */
#pragma once

#include "coordinator/text/chat/habits.h"

/* `variables` is the rendering's, with "messages", "tools" and "documents". Fails as PL_INVALID, naming the
 * first thing that would be lost. It borrows up to `max_bytes` at the end of `scratch`, and restores it. */
bool pl_check_nothing_dropped(const pl_jinja *t, const pl_habits *habits, const json_t *variables,
                              size_t max_bytes, pl_taint_buffer *scratch, pl_status *st);
