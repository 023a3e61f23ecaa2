#include "worker/load/tables.h"

#define PADDING UINT32_MAX

/* The weight's column that one of the rank's inputs is, or PADDING. */
static uint32_t column_of(const pl_weight *weight, const pl_range *ranges, uint32_t input) {
    if (weight->split != PL_BY_COLUMNS) return input;
    pl_range own = ranges[weight->axis];
    if (!weight->head_size) return input < own.count ? own.first + input : PADDING;
    uint32_t size = weight->head_size, stride = pl_item_stride(weight);
    return input % stride < size ? (own.first + input / stride) * size + input % stride : PADDING;
}

/* The parts of the layout's table_room. */
typedef enum { OWN_GROUP_IDS, ORDER, GROUP_STARTS, STORED_GROUP_IDS } room_part;

static void *room(const pl_worker *w, room_part part) {
    return w->layout.table_room + (size_t)part * pl_most_columns(&w->assignment.settings.model);
}

static bool fill_regular(pl_worker *w, const pl_weight *weight, const pl_range *ranges, const pl_matrix *m) {
    if (!m->group_ids || m->order) return true;
    uint16_t *ids = room(w, OWN_GROUP_IDS);
    for (uint32_t i = 0; i < m->cols; i++) {
        uint32_t column = column_of(weight, ranges, i);
        ids[i] = column == PADDING ? ids[i - 1] : (uint16_t)(column / m->coding.group - m->first_group);
    }
    w->op->upload(w->device, m->group_ids, ids, m->cols * sizeof *ids);
    return pl_worker_finish(w);
}

bool pl_tables_fill_regular(pl_worker *w) {
    const pl_layout *l = &w->layout;
    for (const pl_placed_sublayer *s = l->sublayers; s < l->sublayers + l->sublayer_count; s++) {
        const pl_weight *weights = w->assignment.settings.model.weights + s->sublayer->first_weight;
        for (uint32_t i = 0; i < s->sublayer->weight_count; i++)
            if (s->weights[i].leads && !fill_regular(w, &weights[i], s->ranges, &s->weights[i].matrix))
                return false;
    }
    return true;
}

static uint32_t group_of(const uint32_t *stored_ids, const pl_matrix *m, uint32_t column) {
    return column == PADDING ? m->groups - 1 : stored_ids[column];
}

/* The layout expects every group to have as many columns as its size says, but a file need not keep to that.
 * The weights that share a matrix each have a copy of its handle. */
static void forget_wrong_shift(const pl_placed_sublayer *s, const pl_matrix *m, const uint16_t *ids) {
    uint32_t col = 0;
    while (col < m->cols && ids[col] == col >> m->group_shift) col++;
    for (uint32_t i = 0; i < s->sublayer->weight_count && col < m->cols; i++)
        if (s->weights[i].matrix.data == m->data) s->weights[i].matrix.group_shift = 0;
}

/* This is a counting sort, which keeps the order of a group's columns. */
void pl_tables_fill_reordered(pl_worker *w, const pl_weight *weight, const pl_placed_sublayer *sublayer,
                              const pl_matrix *m, const void *group_ids, bool landed) {
    if (!m->order) return;
    const pl_range *ranges = sublayer->ranges;
    uint32_t *stored_ids = room(w, STORED_GROUP_IDS);
    if (landed) {
        w->op->download(w->device, stored_ids, group_ids, weight->cols * sizeof(uint32_t));
        if (!pl_worker_finish(w)) return;
    } else {
        memcpy(stored_ids, group_ids, weight->cols * sizeof(uint32_t));
    }
    uint16_t *ids = room(w, OWN_GROUP_IDS);
    uint32_t *order = room(w, ORDER), *starts = room(w, GROUP_STARTS);
    memset(starts, 0, (m->groups + 1) * sizeof *starts);
    for (uint32_t i = 0; i < m->cols; i++)
        starts[group_of(stored_ids, m, column_of(weight, ranges, i)) + 1]++;
    for (uint32_t group = 0; group < m->groups; group++) starts[group + 1] += starts[group];
    for (uint32_t i = 0; i < m->cols; i++) {
        uint32_t group = group_of(stored_ids, m, column_of(weight, ranges, i)), place = starts[group]++;
        order[place] = i;
        ids[place] = (uint16_t)group;
    }
    forget_wrong_shift(sublayer, m, ids);
    w->op->upload(w->device, m->group_ids, ids, m->cols * sizeof *ids);
    w->op->upload(w->device, m->order, order, m->cols * sizeof *order);
    pl_worker_finish(w);
}

static bool upload_frequencies(pl_worker *w, uint32_t index) {
    const pl_rope *rope = &w->assignment.settings.model.ropes[index].rope;
    float frequencies[PL_ROPE_TABLES * PL_MAX_ROPE_PAIRS];
    uint32_t pairs = w->assignment.settings.model.ropes[index].pairs,
             count = pl_rope_table_count(rope) * pairs;
    PL_ASSERT(count <= PL_COUNT(frequencies));
    for (uint32_t i = 0; i < count; i++)
        frequencies[i] = pl_rope_frequency(rope, pairs, (pl_rope_table)(i / pairs), i % pairs);
    w->op->upload(w->device, w->layout.ropes[index].frequencies, frequencies, count * sizeof(float));
    return pl_worker_finish(w);
}

bool pl_tables_fill_frequencies(pl_worker *w) {
    for (uint32_t i = 0; i < w->assignment.settings.model.rope_count; i++)
        if (!upload_frequencies(w, i)) return false;
    return pl_worker_finish(w);
}
