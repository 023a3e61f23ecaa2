#include "common/model/codings.h"

#include <stdio.h>

bool pl_any_reordered(const pl_codings *c) {
    for (size_t i = 0; i < PL_COUNT(c->kinds); i++)
        if (c->kinds[i].reordered) return true;
    return false;
}

bool pl_codings_set(pl_codings *c, const pl_tensor *t, pl_coding coding, pl_status *st) {
    uint8_t kind = coding.bits != 0;
    while (kind > 0 && kind < PL_COUNT(c->kinds) && c->kinds[kind].bits &&
           !pl_same_coding(c->kinds[kind], coding))
        kind++;
    if (kind == PL_COUNT(c->kinds))
        return pl_fail(st, PL_INVALID,
                       "the weights are quantised in more than %d ways; use a plainer checkpoint", kind - 1);
    c->kinds[kind] = coding;
    memset(&c->of[t->layer][t->weight], kind, t->weight_count);
    return true;
}

/* A group of 0 stands for a whole row. This needs a few kinds at most, so setting one cannot fail. */
static void set_layer(pl_codings *c, const pl_model *m, uint32_t number, pl_coding coding) {
    const pl_layer *layer = pl_layer_at(m, number);
    for (uint32_t i = 0; i < layer->count; i++) {
        PL_FOR_EACH_WEIGHT(w, m, &m->sublayers[layer->sublayers[i]]) {
            if (!pl_is_quantisable(w)) continue;
            pl_coding own = coding;
            if (!pl_is_outer_layer(number) && (own.group == 0 || own.group > w->cols)) own.group = w->cols;
            const pl_tensor t = {.layer = number, .weight = (uint32_t)(w - m->weights), .weight_count = 1};
            pl_codings_set(c, &t, own, &(pl_status){0});
        }
    }
}

/* The embedding and the head lose most from few bits, so they keep eight. Beside fp8 layers they stay dense,
 * as they do in published fp8 models. */
pl_codings pl_codings_for(const pl_model *m, pl_quantize_mode mode, bool row_scales) {
    const pl_coding targets[] = {
        [PL_TO_INT8] = {.bits = 8, .form = PL_CENTRED, .scale_dtype = PL_F16, .group = 32},
        [PL_TO_INT4] = {.bits = 4, .form = PL_CENTRED, .scale_dtype = PL_F16, .group = 32},
        [PL_TO_FP8] = {.bits = 8, .form = PL_FLOAT8, .scale_dtype = PL_F32, .group = row_scales ? 0 : 128},
    };
    pl_codings c = {0};
    for (uint32_t layer = 0; mode != PL_KEEP && layer < m->layer_count; layer++)
        set_layer(&c, m, layer, targets[mode]);
    if (mode == PL_TO_INT8 || mode == PL_TO_INT4) {
        set_layer(&c, m, PL_EMBEDDING_LAYER, targets[PL_TO_INT8]);
        set_layer(&c, m, PL_HEAD_LAYER, targets[PL_TO_INT8]);
    }
    return c;
}

pl_codings_name pl_name_codings(const pl_codings *c, const pl_model *m) {
    unsigned fewest = UINT8_MAX, most = 0;
    bool all_fp8 = true;
    for (uint32_t layer = 0; layer < m->layer_count; layer++) {
        for (uint32_t weight = 0; weight < m->weight_count; weight++) {
            pl_coding coding = pl_coding_of(c, layer, weight);
            if (!coding.bits) continue;
            fewest = PL_MIN(fewest, coding.bits);
            most = PL_MAX(most, coding.bits);
            all_fp8 &= coding.form == PL_FLOAT8;
        }
    }
    pl_codings_name name = {""};
    if (most > 0 && all_fp8) return (pl_codings_name){"fp8"};
    if (most > fewest) snprintf(name.text, sizeof name.text, "%u- to %u-bit", fewest, most);
    if (most == fewest) snprintf(name.text, sizeof name.text, "%u-bit", most);
    return name;
}
