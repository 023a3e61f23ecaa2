/* routes.h: the HTTP handlers for operators and their tools. pl_show_metrics is in metrics.c, and the others
 * are in status.c. */
#pragma once

#include "coordinator/api/http/route.h"

void pl_show_health(pl_exchange *x);
void pl_show_liveness(pl_exchange *x);
void pl_show_memory(pl_exchange *x);
void pl_show_status(pl_exchange *x);
void pl_show_version(pl_exchange *x);
void pl_show_page(pl_exchange *x);
void pl_show_metrics(pl_exchange *x);
