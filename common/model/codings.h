/* codings.h: how each of a model's matrices is quantised in memory. Plain data; zeroed, none is. */
#pragma once

#include "common/model/tensor.h"
#include "common/tensor/weights.h"

typedef struct {
    pl_coding kinds[16]; /* the first is dense */
    /* An index in `kinds`, for each layer and each row of the model's table of weights. */
    uint8_t of[PL_LAYER_NUMBERS][PL_MAX_WEIGHTS];
} pl_codings;

static inline bool pl_same_coding(pl_coding a, pl_coding b) {
    return memcmp(&a, &b, sizeof a) == 0;
}

static inline pl_coding pl_coding_of(const pl_codings *c, uint32_t layer, uint32_t weight) {
    return c->kinds[c->of[layer][weight]];
}

static inline bool pl_any_coded(const pl_codings *c) {
    return c->kinds[1].bits != 0;
}

bool pl_any_reordered(const pl_codings *c);

/* Sets the coding of each weight that the tensor holds. */
bool pl_codings_set(pl_codings *c, const pl_tensor *t, pl_coding coding, pl_status *st);
/* Gives every matrix of the layers, but those in full precision, a coding. A group of 0 stands for a whole
 * row. */
void pl_codings_set_layers(pl_codings *c, const pl_model *m, pl_coding coding);

typedef enum { PL_KEEP, PL_TO_INT8, PL_TO_INT4, PL_TO_FP8 } pl_quantize_mode;
/* `row_scales` gives fp8 one scale in each row, and not one for every 128 columns. */
pl_codings pl_codings_for(const pl_model *m, pl_quantize_mode mode, bool row_scales);

/* What the layers hold, for people: "4-bit", "fp8", "4- to 6-bit". Empty if they are dense. */
typedef struct {
    char text[32];
} pl_codings_name;
pl_codings_name pl_name_codings(const pl_codings *c, const pl_model *m);
