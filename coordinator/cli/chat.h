/* chat.h: a conversation on the terminal, a line for each turn, until the input ends. */
#pragma once

#include "coordinator/node/node.h"

/* `options` is a request, of which the prompts are not used. */
bool pl_chat_on_terminal(pl_node *n, const pl_request *options, pl_status *st);
