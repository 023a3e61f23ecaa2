/* operations.h: the routes for operators and their tools. */
#pragma once

#include "coordinator/api/http/route.h"

void pl_show_health(pl_exchange *x);
void pl_show_liveness(pl_exchange *x);
void pl_show_memory(pl_exchange *x);
void pl_show_status(pl_exchange *x);
void pl_show_version(pl_exchange *x);
void pl_show_page(pl_exchange *x);
void pl_show_metrics(pl_exchange *x); /* metrics.c */

/* What a rank's block holds now: its workspace, the weights that have arrived, and the KV pages in use. */
size_t pl_rank_used_bytes(const pl_rank_plan *rank, const pl_engine_stats *stats);

/* status_page.html; the build generates the definitions. */
extern const uint8_t pl_status_page[];
extern const size_t pl_status_page_bytes;
