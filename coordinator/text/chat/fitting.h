/* fitting.h: fits messages and tools, as OpenAI's clients send them, to a template's habits.
 * Like messages.h, it works on a rendering's own copy of the variables.
 *
 * - A result gets the name of the tool whose call it answers.
 * - The ids of calls, and of their results, take the form that the template wants.
 * - Calls are written into their message's content, if the template reads nothing else.
 * - A tool gets empty descriptions or parameters, if the template cannot do without.
 * - The system messages that open a chat become one, if the template takes no more.
 * - A system message that the template would lose after a result goes where it was a turn earlier. */
#pragma once

#include "coordinator/text/chat/habits.h"

/* It may remove messages, so it comes after any other change. */
void pl_fit_chat(pl_sandbox *s, const pl_habits *h, const pl_value *variables);
