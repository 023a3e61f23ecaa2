/* routes.h: the handlers of the Messages API, for the table of routes. Their state is a pl_anthropic. */
#pragma once

#include "coordinator/api/anthropic/anthropic.h"

void pl_anthropic_create(pl_exchange *x);
void pl_anthropic_count_tokens(pl_exchange *x);
