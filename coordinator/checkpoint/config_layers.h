/* config_layers.h: what config.json says of layers that differ: their kinds, and their heads. */
#pragma once

#include <jansson.h>

#include "common/model/family.h"

/* These are called in this order. The second needs the experts, and the third the model's shape. */
bool pl_read_layer_count(const json_t *root, const pl_family *f, pl_hparams *h, pl_status *st);
bool pl_read_layer_kinds(const json_t *root, const pl_family *f, pl_hparams *h, pl_status *st);
bool pl_read_heads_by_layer(const json_t *root, const pl_family *f, pl_hparams *h, pl_status *st);
