/* chat.h: holds a conversation on the terminal until the input ends. Each line is one turn. */
#pragma once

#include "coordinator/node/node.h"

/* Every turn is a copy of the request `base`, with the conversation as its prompt. */
bool pl_chat_on_terminal(pl_node *n, const pl_request *base, pl_status *st);
