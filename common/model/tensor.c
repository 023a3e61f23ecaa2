#include "common/model/tensor.h"

/* `role` is the weight's own or its fused role. A fused tensor is found from the first of its weights. */
static bool describe(const pl_model *m, const pl_sublayer *s, const pl_weight *w, pl_role role, bool bias,
                     pl_tensor *t) {
    bool vector = bias || pl_is_vector(w);
    *t = (pl_tensor){.role = role,
                     .weight = (uint32_t)(w - m->weights),
                     .weight_count = 1,
                     .stack_size = w->stacked ? pl_stack_size(s, w) : 0,
                     .bias = bias,
                     .vector = vector,
                     .rows = w->rows,
                     .cols = vector ? 1 : w->cols};
    const pl_weight *end = m->weights + s->first_weight + s->weight_count;
    for (const pl_weight *next = w + 1; next < end && next->fused_role == role; next++) {
        t->weight_count++;
        t->rows += next->rows;
    }
    return !bias || w->has_bias;
}

bool pl_tensor_find(const pl_model *m, uint32_t layer, pl_role role, bool bias, pl_tensor *t) {
    const pl_layer *l = pl_layer_at(m, layer);
    for (uint32_t i = 0; i < l->count && role != PL_NO_ROLE; i++) {
        const pl_sublayer *s = &m->sublayers[l->sublayers[i]];
        PL_FOR_EACH_WEIGHT(w, m, s) {
            if (w->role != role && w->fused_role != role) continue;
            bool exists = describe(m, s, w, role, bias, t);
            t->layer = layer;
            return exists;
        }
    }
    return false;
}

pl_tensor pl_tensor_beside(const pl_model *m, const pl_tensor *t, pl_role role) {
    pl_tensor other;
    bool found = pl_tensor_find(m, t->layer, role, t->bias, &other);
    PL_ASSERT(found);
    other.expert = t->expert;
    return other;
}

pl_tensor pl_tensor_matrix_leader(const pl_model *m, const pl_tensor *t) {
    const pl_weight *w = &m->weights[t->weight];
    while (w->merge != PL_ALONE) w--;
    return pl_tensor_beside(m, t, w->role);
}

/* Each item of a weight's stack has a number for itself and one for the fused tensor that it may begin, and
 * two more if it has a bias. This counts those of the table's rows before `end`. */
static size_t numbers_before(const pl_model *m, uint32_t end) {
    size_t count = 0;
    for (const pl_sublayer *s = m->sublayers; s < m->sublayers + m->sublayer_count; s++) {
        PL_FOR_EACH_WEIGHT(w, m, s) {
            if (w < m->weights + end) count += (size_t)pl_stack_size(s, w) * (w->has_bias ? 4 : 2);
        }
    }
    return count;
}

/* The embedding and the head are numbered with layer 0, since their weights are rows of their own. */
size_t pl_tensor_number(const pl_model *m, const pl_tensor *t) {
    size_t layer = pl_is_outer_layer(t->layer) ? 0 : t->layer;
    size_t item = (t->bias ? PL_MAX(t->stack_size, 1U) : 0) + t->expert;
    return (numbers_before(m, t->weight) + 2 * item + (t->weight_count > 1)) * m->layer_count + layer;
}

size_t pl_tensor_number_count(const pl_model *m) {
    return m->layer_count * numbers_before(m, m->weight_count);
}

/* Each weight offers four candidates: itself, its bias, and the fused tensor and bias that it may begin. */
enum { CANDIDATES_OF_WEIGHT = 4 };

static bool take_candidate(pl_tensor_walk *walk, const pl_sublayer *s) {
    const pl_model *m = walk->model;
    uint32_t index = walk->candidate / CANDIDATES_OF_WEIGHT,
             variant = walk->candidate++ % CANDIDATES_OF_WEIGHT;
    const pl_weight *w = &m->weights[s->first_weight + index];
    bool bias = variant % 2 == 1, fused = variant >= 2;
    bool begins_fused = w->fused_role != PL_NO_ROLE && (index == 0 || w[-1].fused_role != w->fused_role);
    if ((fused && !begins_fused) || (w->tied && !bias) || walk->expert >= pl_stack_size(s, w)) return false;
    pl_tensor *t = &walk->tensor;
    if (!describe(m, s, w, fused ? w->fused_role : w->role, bias, t)) return false;
    t->layer = walk->layer;
    t->expert = walk->expert;
    t->transposed = walk->transposed && !pl_is_outer_layer(t->layer) && !t->vector;
    return true;
}

/* A sublayer's experts come one after another, each with all of its tensors. */
static bool next_in_sublayer(pl_tensor_walk *w, const pl_sublayer *s) {
    uint32_t experts = w->only_distinct ? 1 : PL_MAX(s->sizes[PL_EXPERTS_AXIS], 1U);
    for (; w->expert < experts; w->expert++, w->candidate = 0)
        while (w->candidate < s->weight_count * CANDIDATES_OF_WEIGHT)
            if (take_candidate(w, s)) return true;
    return false;
}

bool pl_tensor_next(pl_tensor_walk *w) {
    if (!w->started) w->layer = PL_EMBEDDING_LAYER;
    w->started = true;
    for (; w->layer != PL_NO_LAYER; w->layer = pl_next_layer(w->model, w->layer), w->sublayer = 0) {
        const pl_layer *layer = pl_layer_at(w->model, w->layer);
        for (; w->sublayer < layer->count; w->sublayer++, w->expert = 0) {
            uint8_t index = layer->sublayers[w->sublayer];
            if (!w->seen[index] && next_in_sublayer(w, &w->model->sublayers[index])) return true;
            w->seen[index] = w->only_distinct;
        }
    }
    return false;
}
