/* fitting.h: fits messages and tools, as OpenAI's clients send them, to a template's habits.
 * Like messages.h, it works on a rendering's own copy of the variables.
 *
 * - A result gets the name of the tool whose call it answers.
 * - The ids of calls, and of their results, take the form that the template wants.
 * - Calls are written into their message's content, if the template reads nothing else.
 * - Arguments become an object, and reasoning joins the prose beside a call, if the template needs that.
 * - Prose beside calls gets a message of its own, if the template would write it after their results.
 * - Each call gets a message of its own, if the template takes no more.
 * - An empty answer comes between a result and the user's next message, if the template needs one.
 * - Tools are fitted as tool_fitting.h says.
 * - The system messages that open a chat become one, if the template takes no more.
 * - A system message that the template would lose after a result or before a prefill goes where it was a
 *   turn earlier. */
#pragma once

#include "coordinator/text/chat/habits.h"

/* It may add and remove messages, so it comes after any other change. */
void pl_fit_chat(pl_sandbox *s, const pl_habits *h, const pl_value *variables);
