#include "common/model/codings.h"

#include <stdio.h>

bool pl_any_reordered(const pl_codings *c) {
    for (size_t i = 0; i < PL_COUNT(c->kinds); i++)
        if (c->kinds[i].reordered) return true;
    return false;
}

bool pl_codings_set(pl_codings *c, uint32_t layer, pl_role role, pl_coding coding, pl_status *st) {
    uint8_t kind = coding.bits != 0;
    while (kind > 0 && kind < PL_COUNT(c->kinds) && c->kinds[kind].bits &&
           !pl_same_coding(c->kinds[kind], coding))
        kind++;
    if (kind == PL_COUNT(c->kinds))
        return pl_fail(st, PL_INVALID,
                       "the weights are quantised in more than %d ways; use a plainer checkpoint", kind - 1);
    c->kinds[kind] = coding;
    for (pl_role part = pl_first_part(role); part <= role; part++) c->of[layer][part] = kind;
    return true;
}

static bool is_layer_matrix(const pl_model *m, pl_role role, pl_tensor *t) {
    return role >= PL_ATTENTION_NORM && role != PL_ROUTER && pl_model_tensor(m, role, false, t) && !t->vector;
}

void pl_codings_set_layers(pl_codings *c, const pl_model *m, pl_coding coding) {
    pl_tensor t;
    for (pl_role role = 0; role < PL_ROLE_COUNT; role++) {
        if (!is_layer_matrix(m, role, &t)) continue;
        pl_coding own = coding;
        if (own.group == 0 || own.group > t.cols) own.group = t.cols;
        for (uint32_t layer = 0; layer < m->layers; layer++)
            pl_codings_set(c, layer, role, own, &(pl_status){0});
    }
}

/* The head loses most from few bits, so it keeps eight; and as in published fp8 models, beside those it stays
 * dense. */
pl_codings pl_codings_for(const pl_model *m, pl_quantize_mode mode) {
    const pl_coding int8 = {8, PL_CENTRED, PL_F16, false, 32}, int4 = {4, PL_CENTRED, PL_F16, false, 32};
    const pl_coding fp8 = {8, PL_FLOAT8, PL_F32, false, 128};
    pl_codings c = {0};
    if (mode != PL_KEEP)
        pl_codings_set_layers(&c, m, mode == PL_TO_INT8 ? int8 : mode == PL_TO_INT4 ? int4 : fp8);
    if (mode == PL_TO_INT8 || mode == PL_TO_INT4) {
        pl_codings_set(&c, 0, PL_EMBEDDING, int8, &(pl_status){0});
        pl_codings_set(&c, 0, PL_HEAD, int8, &(pl_status){0});
    }
    return c;
}

pl_codings_name pl_name_codings(const pl_codings *c, const pl_model *m) {
    unsigned fewest = UINT8_MAX, most = 0;
    bool all_fp8 = true;
    for (uint32_t layer = 0; layer < m->layers; layer++) {
        for (pl_role role = PL_ATTENTION_NORM; role < PL_ROLE_COUNT; role++) {
            pl_coding coding = pl_coding_of(c, layer, role);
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
