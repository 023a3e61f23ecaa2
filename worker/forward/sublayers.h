/* sublayers.h: the sublayers inside a layer. Each reads the layout's `normed`, and leaves in `delta` a
 * partial sum over this rank's heads or columns. */
#pragma once

#include "worker/forward/pass.h"

void pl_run_attention(pl_pass *p, const pl_placed_sublayer *s);
void pl_run_recurrence(pl_pass *p, const pl_placed_sublayer *s);
void pl_run_mlp(pl_pass *p, const pl_placed_sublayer *s);
void pl_run_experts(pl_pass *p, const pl_placed_sublayer *s);
