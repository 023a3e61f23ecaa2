/* estimate.h: the codings that a checkpoint probably has, from what its settings say of its modules. A plan
 * needs them before any weights are at hand. Nothing that is loaded depends on them, since the tensors'
 * headers replace them. A later call overrides an earlier one, and a coding of zeros is dense.
 *     pl_estimate *e = pl_estimate_create(config, st);
 *     pl_estimate_layers(e, pl_mxfp4_coding());
 *     pl_estimate_named(e, "model.layers.*.self_attn", (pl_coding){0});
 *     pl_estimate_finish(e, &config->codings);   // which frees it
 * A group of 0 stands for a whole row. */
#pragma once

#include "coordinator/checkpoint/checkpoint.h"

typedef struct pl_estimate pl_estimate;

pl_estimate *pl_estimate_create(const pl_config *config, pl_status *st); /* NULL with a failure */

void pl_estimate_layers(pl_estimate *e, pl_coding coding);  /* all of the layers' matrices but routers */
void pl_estimate_experts(pl_estimate *e, pl_coding coding); /* the routed ones */

/* The matrices in the modules that a pattern names, which may include the head. Tools write a module's name,
 * some of its words, a glob, or a regular expression, which compressed-tensors marks with "re:". */
void pl_estimate_named(pl_estimate *e, const char *pattern, pl_coding coding);

void pl_estimate_finish(pl_estimate *e, pl_codings *codings);
