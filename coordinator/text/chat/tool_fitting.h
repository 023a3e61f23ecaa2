/* tool_fitting.h: the part of fitting.h that concerns the tools on offer. It changes only what the model is
 * shown, since calls are held to the request's own schemas.
 *
 * - A tool gets empty descriptions or parameters, if the template cannot do without.
 * - A parameter's default or list of types is spelled another way, if the template would fail for it.
 * - A chat without tools gets an empty list of them, if the template needs one. */
#pragma once

#include "coordinator/text/chat/habits.h"

void pl_fit_tools(pl_sandbox *s, const pl_habits *h, const pl_value *variables);
