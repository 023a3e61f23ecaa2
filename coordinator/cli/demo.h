/* demo.h: `serve --demo`, which streams one answer from the server, and prints how to call it. */
#pragma once

#include "coordinator/node/api_servers.h"
#include "coordinator/node/node.h"

/* It waits for the answer like any client, so the thread that restarts the ranks must not call it. */
void pl_demonstrate(const pl_node *n, const pl_api_servers *s);
