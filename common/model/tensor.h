/* tensor.h: the tensors that a checkpoint may hold for a model. A tensor is a weight or its bias, in one
 * layer and for one item of a stack; or it is several such, fused.
 *     for (pl_tensor_walk w = {.model = model}; pl_tensor_next(&w);) use(&w.tensor); */
#pragma once

#include "common/model/model.h"

typedef struct {
    pl_role role;
    uint32_t layer;
    uint32_t weight, weight_count; /* its rows in the model's table; several, if it is fused */
    uint32_t stack_size;           /* 0 unless it is one of a stack */
    uint32_t expert;               /* which item of that stack */
    bool bias;                     /* else the weight, or a norm's gain */
    bool vector;                   /* stored with one dimension, `rows`; cols is 1 */
    bool transposed;               /* stored as [cols, rows] */
    uint32_t rows, cols;           /* outputs and inputs */
} pl_tensor;

/* Finds the weight or the bias in a role, as the first of its stack. False if the layer has none. A tied head
 * is found too, since files often hold one. */
bool pl_tensor_find(const pl_model *m, uint32_t layer, pl_role role, bool bias, pl_tensor *t);

/* The tensor in another role, beside `t`: in its layer, for its expert, and a bias if it is one. There must
 * be one. */
pl_tensor pl_tensor_beside(const pl_model *m, const pl_tensor *t, pl_role role);

/* Of the weights that may share a matrix with `t`, the first. */
pl_tensor pl_tensor_matrix_leader(const pl_model *m, const pl_tensor *t);

/* Gives each tensor its own number, which is below the count, so that a table can have an entry for each. */
size_t pl_tensor_number(const pl_model *m, const pl_tensor *t);
size_t pl_tensor_number_count(const pl_model *m);

/* A walk over all of a model's tensors. Weights that can be fused come both apart and fused. A tied head
 * does not come. */
typedef struct {
    const pl_model *model;
    bool transposed;    /* the layers' matrices are stored as [in, out] */
    bool only_distinct; /* leaves out a sublayer's later uses, and all of a stack but the first */
    pl_tensor tensor;

    /* Where the walk stands. */
    bool started;
    uint32_t layer, sublayer, expert, candidate;
    bool seen[PL_MAX_SUBLAYERS];
} pl_tensor_walk;

bool pl_tensor_next(pl_tensor_walk *w);
