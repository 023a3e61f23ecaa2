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

static inline pl_coding pl_mxfp4_coding(void) {
    return (pl_coding){
        .bits = 4, .form = PL_CENTRED, .table = PL_E2M1_TABLE, .scale_dtype = PL_E8M0, .group = 32};
}

static inline pl_coding pl_nvfp4_coding(void) {
    return (pl_coding){
        .bits = 4, .form = PL_ROW_SCALED, .table = PL_E2M1_TABLE, .scale_dtype = PL_E4M3, .group = 16};
}

/* The fp8 tensor cores take fp32 scales, for 128 columns or for a row. Smaller groups keep their bytes. */
static inline uint8_t pl_fp8_scale_dtype(bool stored_as_bytes, uint32_t group, uint32_t cols) {
    return stored_as_bytes && group < 128 && group < cols ? PL_E8M0 : PL_F32;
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

/* Whether it is a matrix that tools quantise, as they do all but routers and tables of positions. */
static inline bool pl_is_quantisable(const pl_weight *w) {
    return !pl_is_vector(w) && !w->full_precision && w->axis != PL_POSITIONS_AXIS;
}

typedef enum { PL_KEEP, PL_TO_INT8, PL_TO_INT4, PL_TO_FP8 } pl_quantize_mode;
/* `row_scales` gives fp8 one scale in each row, and not one for every 128 columns. */
pl_codings pl_codings_for(const pl_model *m, pl_quantize_mode mode, bool row_scales);

/* What the layers hold, for people: "4-bit", "fp8", "4- to 6-bit". Empty if they are dense. */
typedef struct {
    char text[32];
} pl_codings_name;
pl_codings_name pl_name_codings(const pl_codings *c, const pl_model *m);
