/* slice.c: cuts a chunk into the pieces that the back end places. The weight's row in the model's table says
 * how: which rows or columns are the rank's, how heads are padded, and which rows become neighbours. The
 * layout says where. */
#include "worker/load/slice.h"

#include "worker/load/tables.h"
#include "worker/offload.h"

typedef struct {
    pl_worker *worker;
    const pl_chunk *chunk;
    const char *data;
    bool landed;                   /* the data is in the block */
    pl_range rows, cols;           /* of the tensor, that the chunk covers */
    size_t row_stride, col_stride; /* in elements */

    /* The rest is for the one of the tensor's weights that is being placed. */
    const pl_weight *weight;
    const pl_placed_weight *placed;
    pl_matrix matrix;    /* the placed one, with the expert's own tables */
    uint32_t expert_row; /* where the expert starts in the matrix */
} slicer;

/* Where the first of some rows and columns goes, and how far apart the rows land. */
typedef struct {
    uint32_t row, row_step, col;
} destination;

static pl_range overlap(pl_range a, pl_range b) {
    uint32_t first = PL_MAX(a.first, b.first);
    uint32_t end = PL_MIN(a.first + a.count, b.first + b.count);
    return (pl_range){first, end > first ? end - first : 0};
}

static bool is_coded(const slicer *s) {
    return !s->chunk->tensor.vector && s->matrix.coding.bits;
}

/* A GPU recodes from its own memory, so the chunk goes there the first time that any of it is needed. */
static const char *data_to_recode(slicer *s) {
    pl_worker *w = s->worker;
    if (s->landed || w->layout.shape.device == PL_CPU) return s->data;
    w->op->upload(w->device, w->layout.landing, s->data, pl_chunk_bytes(s->chunk));
    s->landed = true;
    return s->data = w->layout.landing;
}

/* The rows and columns are the tensor's, and lie within the chunk. For factors, `cols.count` and `to.col`
 * count groups. */
static void place(slicer *s, pl_range rows, pl_range cols, destination to, bool factors) {
    pl_worker *w = s->worker;
    const pl_tensor *t = &s->chunk->tensor;
    const pl_storage *storage = &s->chunk->storage;
    uint32_t row = rows.first - s->rows.first, col = cols.first - s->cols.first;
    if (is_coded(s)) {
        /* The piece starts at its own row of the grid. It lies within one period, if the grid has those. */
        const uint32_t grid_row = pl_grid_row_of(storage, rows.first);
        const size_t skipped = (grid_row - pl_grid_row_of(storage, s->rows.first)) * s->row_stride;
        const pl_coded_piece piece = {.data = data_to_recode(s) + skipped * storage->element_bytes,
                                      .storage = *storage,
                                      .row_stride = s->row_stride * storage->element_bytes,
                                      .col_stride = s->col_stride * storage->element_bytes,
                                      .width = s->cols.count,
                                      .factors = factors,
                                      .row = rows.first - pl_first_row_of(storage, grid_row),
                                      .rows = rows.count,
                                      .first_row = to.row,
                                      .row_step = to.row_step,
                                      .col = col,
                                      .cols = cols.count,
                                      .first_col = to.col};
        w->op->place_coded(w->device, &s->matrix, &piece);
        return;
    }
    const pl_piece piece = {.host_data = s->data +
                                         (row * s->row_stride + col * s->col_stride) * storage->element_bytes,
                            .dtype = storage->dtype,
                            .row_stride = s->row_stride,
                            .col_stride = s->col_stride,
                            .rows = rows.count,
                            .cols = cols.count,
                            .first_row = to.row,
                            .row_step = to.row_step,
                            .first_col = to.col,
                            .landed = s->landed,
                            .addend = t->bias ? 0 : s->weight->addend};
    if (t->vector) {
        w->op->place_vector(w->device, t->bias ? s->placed->bias : s->placed->vector, &piece);
    } else {
        w->op->place_matrix(w->device, &s->matrix, &piece);
    }
}

/* Places what the chunk has of some of the tensor's rows. `to` counts within one expert's part of the matrix.
 */
static void place_present(slicer *s, pl_range rows, pl_range cols, destination to, bool factors) {
    pl_range present = overlap(rows, s->rows);
    if (present.count == 0 || cols.count == 0) return;
    to.row += s->expert_row + (present.first - rows.first) * to.row_step;
    if (!s->chunk->tensor.vector || s->chunk->storage.row_span == 1) {
        place(s, present, cols, to, factors);
        return;
    }
    /* The file has one number for all of the vector's rows. */
    for (uint32_t i = 0; i < present.count; i++, to.row += to.row_step)
        place(s, (pl_range){0, 1}, cols, to, false);
}

/* Places some of the weight's rows. From here on, `rows` and `to` count within the weight, as if it shared
 * neither its tensor nor its matrix. */
static void place_rows(slicer *s, pl_range rows, pl_range cols, destination to, bool factors) {
    const pl_weight *w = s->weight;
    const pl_tensor *t = &s->chunk->tensor;
    to.row = s->placed->first_row + to.row * s->placed->row_step;
    to.row_step *= s->placed->row_step;
    if (t->weight_count == 1) {
        place_present(s, rows, cols, to, factors);
        return;
    }
    uint32_t part_rows = w->rows / w->fused_chunks, chunk_rows = t->rows / w->fused_chunks;
    if (part_rows == 1 && s->placed->row_step == 2) {
        /* The two weights alternate in the tensor as they do in the matrix, so the first takes both. */
        to.row_step = 1;
        if (w->fused_first == 0)
            place_present(s, (pl_range){2 * rows.first, 2 * rows.count}, cols, to, factors);
        return;
    }
    for (uint32_t row = rows.first, end = rows.first + rows.count; row < end;) {
        uint32_t count = PL_MIN(end - row, part_rows - row % part_rows);
        place_present(s, (pl_range){row / part_rows * chunk_rows + w->fused_first + row % part_rows, count},
                      cols, to, factors);
        row += count;
        to.row += count * to.row_step;
    }
}

/* Places the values or codes of a rectangle. */
static void put_values(slicer *s, pl_range rows, pl_range cols, destination to) {
    pl_part part = s->chunk->storage.part;
    pl_range present = overlap(cols, s->cols);
    to.col += present.first - cols.first;
    if (part == PL_VALUES || part == PL_BLOCKS || part == PL_CODES) place_rows(s, rows, present, to, false);
}

/* Places the factors of every group that the matrix has. They go before its codes, which may be made with
 * them. */
static void put_factors(slicer *s, pl_range rows, uint32_t to_row, uint32_t row_step) {
    if (!is_coded(s) || s->chunk->storage.part == PL_CODES) return;
    const pl_matrix *m = &s->matrix;
    uint32_t size = m->coding.group;
    pl_range groups = overlap((pl_range){m->first_group, m->groups},
                              (pl_range){s->cols.first / size, (uint32_t)pl_ceil_div(s->cols.count, size)});
    place_rows(s, rows, (pl_range){groups.first * size, groups.count},
               (destination){to_row, row_step, groups.first - m->first_group}, true);
}

static void put_rows(slicer *s, pl_range rows, uint32_t to_row, uint32_t row_step) {
    put_factors(s, rows, to_row, row_step);
    put_values(s, rows, (pl_range){0, s->chunk->tensor.cols}, (destination){to_row, row_step, 0});
}

/* `items` are heads, or else single rows. */
static void put_items_by_rows(slicer *s, pl_range items) {
    uint32_t size = s->weight->head_size, pairs = s->weight->rotary_pairs;
    if (!size || (pairs == 0 && size == pl_item_stride(s->weight))) {
        put_rows(s, (pl_range){items.first * PL_MAX(size, 1U), items.count * PL_MAX(size, 1U)}, 0, 1);
        return;
    }
    for (uint32_t h = 0; h < items.count; h++) {
        uint32_t from = (items.first + h) * size, to = h * pl_item_stride(s->weight);
        put_rows(s, (pl_range){from, pairs}, to, 2);
        put_rows(s, (pl_range){from + pairs, pairs}, to + 1, 2);
        put_rows(s, (pl_range){from + 2 * pairs, size - 2 * pairs}, to + 2 * pairs, 1);
    }
}

/* Heads that need no padding go in one piece. */
static void put_items_by_columns(slicer *s, pl_range items) {
    const pl_range rows = {0, s->weight->rows};
    uint32_t size = PL_MAX(s->weight->head_size, 1U),
             stride = s->weight->head_size ? pl_item_stride(s->weight) : 1;
    uint32_t together = size == stride ? items.count : 1;
    put_factors(s, rows, 0, 1);
    for (uint32_t i = 0; i < items.count; i += together)
        put_values(s, rows, (pl_range){(items.first + i) * size, together * size},
                   (destination){0, 1, i * stride});
}

static void put_own_part(slicer *s, const pl_range *ranges) {
    const pl_weight *w = s->weight;
    switch (w->split) {
    case PL_COPIED: put_items_by_rows(s, (pl_range){0, w->rows / PL_MAX(w->head_size, 1U)}); break;
    case PL_BY_ROWS: put_items_by_rows(s, ranges[w->axis]); break;
    case PL_BY_COLUMNS:
        if (s->chunk->tensor.bias) {
            put_rows(s, (pl_range){0, w->rows}, 0, 1);
        } else {
            put_items_by_columns(s, ranges[w->axis]);
        }
        break;
    }
}

static void put_weight(slicer *s, const pl_placed_layer *layer, const pl_placed_sublayer *sublayer) {
    const pl_tensor *t = &s->chunk->tensor;
    const pl_matrix *m = &s->placed->matrix;
    pl_range stack = s->weight->stacked ? sublayer->ranges[PL_EXPERTS_AXIS] : (pl_range){0, 1};
    if (!pl_range_has(stack, t->expert) || m->rows == 0 || (!t->vector && m->cols == 0)) return;
    s->matrix = pl_with_tables_of(*m, t->expert - stack.first);
    s->expert_row = m->rows / stack.count * (t->expert - stack.first);
    if (s->chunk->storage.part == PL_GROUP_IDS) {
        pl_tables_fill_reordered(s->worker, s->weight, sublayer, &s->matrix, s->data, s->landed);
        return;
    }
    if (!t->vector) pl_offload_receive_into(s->worker, layer);
    put_own_part(s, sublayer->ranges);
}

static slicer slicer_of(pl_worker *w, const pl_chunk *chunk, const void *host_data) {
    const pl_tensor *t = &chunk->tensor;
    const pl_storage *s = &chunk->storage;
    uint32_t end_line = chunk->first_line + chunk->line_count;
    uint32_t first = s->transposed ? chunk->first_line * s->col_span : pl_first_row_of(s, chunk->first_line);
    uint32_t end = s->transposed ? end_line * s->col_span : pl_first_row_of(s, end_line);
    const pl_range lines = {first, end - first};
    const pl_range rows = {0, t->rows}, cols = {0, t->cols};
    return (slicer){.worker = w,
                    .chunk = chunk,
                    .data = host_data ? host_data : w->layout.landing,
                    .landed = !host_data,
                    .rows = s->transposed ? rows : overlap(rows, lines),
                    .cols = s->transposed ? overlap(cols, lines) : cols,
                    .row_stride = s->transposed ? 1 : pl_grid_cols(t, s),
                    .col_stride = s->transposed ? pl_grid_rows(t, s) : 1};
}

static const pl_placed_sublayer *sublayer_with(const pl_placed_layer *layer, uint32_t weight) {
    const pl_placed_sublayer *s = layer->sublayers;
    while (!pl_range_has((pl_range){s->sublayer->first_weight, s->sublayer->weight_count}, weight)) s++;
    return s;
}

void pl_slice_place(pl_worker *w, const pl_chunk *chunk, const void *host_data) {
    const pl_tensor *t = &chunk->tensor;
    const pl_placed_layer *layer = pl_placed_layer_of(&w->layout, &w->assignment.shard, t->layer);
    if (!layer) return;
    const pl_placed_sublayer *sublayer = sublayer_with(layer, t->weight);
    slicer s = slicer_of(w, chunk, host_data);
    for (uint32_t i = t->weight; i < t->weight + t->weight_count; i++) {
        s.weight = &w->assignment.settings.model.weights[i];
        s.placed = &sublayer->weights[i - sublayer->sublayer->first_weight];
        put_weight(&s, layer, sublayer);
    }
}
