#include "worker/load/tables.h"

static const pl_ops *const op = &pl_backend;

#define PADDING UINT32_MAX

/* The tensor's column that one of the rank's inputs is, or PADDING. */
static uint32_t column_of(const pl_worker *w, int linear, uint32_t input) {
    const pl_shard *shard = &w->assignment.shard;
    uint32_t size = w->assignment.settings.model.head_size, stride = w->layout.shape.head_stride;
    if (linear == PL_DOWN_LINEAR) return input < shard->mlp.count ? shard->mlp.first + input : PADDING;
    if (linear == PL_EXPERT_DOWN_LINEAR)
        return input < shard->expert.count ? shard->expert.first + input : PADDING;
    if (linear != PL_OUT_LINEAR) return input;
    return input % stride < size ? (shard->heads.first + input / stride) * size + input % stride : PADDING;
}

static void *room(const pl_worker *w, size_t quarter) {
    return w->layout.table_room + quarter * pl_most_columns(&w->assignment.settings.model);
}

static bool fill_regular(pl_worker *w, const pl_matrix *m, int linear) {
    if (!m->group_ids || m->order) return true;
    uint16_t *ids = room(w, 0);
    for (uint32_t i = 0; i < m->cols; i++) {
        uint32_t column = column_of(w, linear, i);
        ids[i] = column == PADDING ? ids[i - 1] : (uint16_t)(column / m->coding.group - m->first_group);
    }
    op->upload(w->device, m->group_ids, ids, m->cols * sizeof *ids);
    return op->finish(w->device, &w->status);
}

bool pl_tables_fill_regular(pl_worker *w) {
    const pl_layout *l = &w->layout;
    bool ok = fill_regular(w, &l->embedding, PL_QKV_LINEAR) &&
              fill_regular(w, &l->positions, PL_QKV_LINEAR) &&
              fill_regular(w, &l->head.matrix, PL_QKV_LINEAR);
    for (uint32_t layer = 0; layer < w->assignment.settings.model.layers; layer++)
        for (int i = 0; ok && i < PL_LAYER_LINEARS; i++)
            ok = fill_regular(w, &l->layers[layer].linears[i].matrix, i);
    return ok;
}

static uint32_t group_of(const pl_worker *w, const pl_matrix *m, int linear, uint32_t input) {
    uint32_t column = column_of(w, linear, input);
    return column == PADDING ? m->groups - 1 : ((const uint32_t *)room(w, 3))[column];
}

void pl_tables_fill_reordered(pl_worker *w, const pl_matrix *m, int linear, const void *group_ids,
                              uint32_t count, bool landed) {
    if (!m->order) return;
    if (landed) {
        op->download(w->device, room(w, 3), group_ids, count * sizeof(uint32_t));
        if (!op->finish(w->device, &w->status)) return;
    } else {
        memcpy(room(w, 3), group_ids, count * sizeof(uint32_t));
    }
    uint16_t *ids = room(w, 0);
    uint32_t *order = room(w, 1), *starts = room(w, 2);
    memset(starts, 0, (m->groups + 1) * sizeof *starts);
    for (uint32_t i = 0; i < m->cols; i++) starts[group_of(w, m, linear, i) + 1]++;
    for (uint32_t group = 0; group < m->groups; group++) starts[group + 1] += starts[group];
    for (uint32_t i = 0; i < m->cols; i++) {
        uint32_t group = group_of(w, m, linear, i), place = starts[group]++;
        order[place] = i;
        ids[place] = (uint16_t)group;
    }
    op->upload(w->device, m->group_ids, ids, m->cols * sizeof *ids);
    op->upload(w->device, m->order, order, m->cols * sizeof *order);
    op->finish(w->device, &w->status);
}
