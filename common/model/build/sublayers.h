/* sublayers.h: the halves of a layer. Each function appends one or two sublayers to `layer`. */
#pragma once

#include "common/model/build/rows.h"

void pl_add_attention(const pl_hparams *h, pl_model *m, pl_layer *layer, bool windowed);
void pl_add_recurrence(const pl_hparams *h, pl_model *m, pl_layer *layer);
void pl_add_feed_forward(const pl_hparams *h, pl_model *m, pl_layer *layer, bool routed);
