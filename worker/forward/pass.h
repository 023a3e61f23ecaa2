/* pass.h: one forward pass in progress, as every kind of sublayer sees it. */
#pragma once

#include "common/layout/layout.h"

typedef struct {
    const pl_ops *op;
    pl_device *device;
    const pl_settings *settings;
    const pl_model *model;
    const pl_layout *layout;
    pl_batch *batch;
    bool has_angles;
    size_t spare_bytes; /* that the sublayer at work has taken */

    /* What the sublayers have made since the last all-reduce. */
    bool has_delta;    /* a rank with no part of a sublayer makes nothing */
    float scale;       /* of the sum */
    const float *bias; /* is added once, after the sum */
} pl_pass;

/* All zeros if the sublayer has no weight in that role. */
const pl_placed_weight *pl_weight_in(const pl_pass *p, const pl_placed_sublayer *s, pl_role role);
pl_linear pl_linear_in(const pl_pass *p, const pl_placed_sublayer *s, pl_role role);
pl_consumer pl_sole_consumer(const pl_pass *p, const pl_placed_sublayer *s, pl_role role);

/* Room for a step's rows of activations, until the sublayer ends. pl_spare_width must have counted it. */
void *pl_take_spare(pl_pass *p, uint32_t width);
/* Multiplies the sublayer's input by a matrix, into such room. */
const void *pl_project_input(pl_pass *p, pl_linear weights);
/* The product that ends a sublayer, of which the ranks divide the columns. */
void pl_project_output(pl_pass *p, const void *in, pl_linear weights);
