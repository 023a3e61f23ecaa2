#include "common/model/family.h"

#include <stdio.h>

static void name_tensor(pl_tensor_walk *w) {
    const pl_family *f = w->family;
    const pl_tensor *t = &w->tensor;
    char layer[40] = "", stem[56];
    if (t->role >= PL_ATTENTION_NORM) snprintf(layer, sizeof layer, "%s%u.", f->layer_prefix, t->layer);
    snprintf(stem, sizeof stem, f->names[t->role], t->expert);
    snprintf(w->name, sizeof w->name, "%s%s%s.%s", t->role == PL_HEAD ? "" : f->prefix, layer, stem,
             t->bias ? "bias" : "weight");
}

bool pl_tensor_next(pl_tensor_walk *w) {
    if (w->tensor.role >= PL_EXPERT_GATE && w->tensor.expert + 1 < w->model->experts) {
        w->tensor.expert++;
        name_tensor(w);
        return true;
    }
    while (w->cursor < w->model->layers * PL_ROLE_COUNT * 2) {
        uint32_t at = w->cursor++;
        pl_role role = (pl_role)(at / 2 % PL_ROLE_COUNT);
        uint32_t layer = at / 2 / PL_ROLE_COUNT;
        bool in_layer = role >= PL_ATTENTION_NORM;
        pl_tensor t;
        if (!w->family->names[role] || (layer > 0 && !in_layer) ||
            !pl_model_tensor(w->model, role, at % 2 != 0, &t))
            continue;
        t.layer = layer;
        t.transposed = w->family->transposed && in_layer && !t.vector;
        w->tensor = t;
        name_tensor(w);
        return true;
    }
    return false;
}
