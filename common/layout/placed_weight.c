#include "common/layout/placed_weight.h"

#include "common/layout/shape.h"

size_t pl_matrix_bytes(pl_device_kind device, const pl_matrix *m) {
    if (m->rows == 0 || m->cols == 0) return 0;
    if (m->coding.bits) return pl_mul(m->rows / PL_CODE_LANES, pl_bytes_per_panel(m));
    return pl_sizes_of(device)->matrix_bytes(m->dtype, m->rows, m->cols);
}

/* The rows or columns that so many items of the weight's axis take. */
static uint32_t padded_items(const pl_weight *w, uint32_t count) {
    return w->head_size ? count * pl_item_stride(w) : pl_padded(count);
}

uint32_t pl_most_columns(const pl_model *m) {
    uint32_t most = 0;
    for (const pl_weight *w = m->weights; w < m->weights + m->weight_count; w++) {
        uint32_t cols =
            w->split == PL_BY_COLUMNS ? padded_items(w, w->cols / PL_MAX(w->head_size, 1U)) : w->cols;
        most = PL_MAX(most, cols);
    }
    return most;
}

static uint32_t own_rows(const pl_weight *w, pl_range own) {
    if (w->split == PL_BY_ROWS) return padded_items(w, own.count);
    if (w->split == PL_BY_COLUMNS) return pl_padded(w->rows);
    return own.count > 0 ? padded_items(w, w->rows / PL_MAX(w->head_size, 1U)) : 0;
}

/* A rank has the factors of every group that it has a column of. In a reordered matrix, that may be any
 * group. */
static void describe_groups(const pl_weight *w, pl_range own, pl_coding coding, pl_matrix *m) {
    uint32_t item_cols = PL_MAX(w->head_size, 1U);
    bool is_split = w->split == PL_BY_COLUMNS;
    pl_range covered = is_split && !coding.reordered
                           ? (pl_range){own.first * item_cols, own.count * item_cols}
                           : (pl_range){0, w->cols};
    m->coding = coding;
    m->first_group = covered.first / coding.group;
    if (pl_is_nested(coding)) m->first_group -= m->first_group % (1U << pl_nest_shift(coding));
    m->groups = (uint32_t)pl_ceil_div(covered.first + covered.count, coding.group) - m->first_group;
    m->phase = covered.first - m->first_group * coding.group;

    bool pads_heads = is_split && w->head_size && w->head_size != pl_item_stride(w);
    bool is_regular = !pads_heads && __builtin_popcount(coding.group) == 1 &&
                      (coding.group | m->phase) % PL_CODE_CHUNK == 0;
    /* Sorting a reordered matrix's columns makes its groups regular, unless other ranks have some of them. */
    bool is_ragged = coding.reordered && is_split && own.count * item_cols < w->cols;
    if (m->groups == 1) {
        m->group_shift = 31; /* which takes every column to group 0 */
    } else if (is_regular && !is_ragged) {
        m->group_shift = (uint32_t)__builtin_ctz(coding.group);
    }
}

static bool shares_matrix(const pl_codings *codings, uint32_t layer, uint32_t weight, pl_merge merge) {
    return merge == PL_BETWEEN_PREVIOUS ||
           (merge == PL_BELOW_PREVIOUS && codings->of[layer][weight] == codings->of[layer][weight - 1]);
}

void pl_describe_weights(const pl_assignment *a, uint32_t layer, const pl_sublayer *s,
                         pl_placed_weight *out) {
    const pl_settings *settings = &a->settings;
    const pl_weight *weights = settings->model.weights + s->first_weight;
    const pl_range *ranges = pl_shard_ranges(&settings->model, &a->shard, s);
    for (uint32_t first = 0, end = 0; first < s->weight_count; first = end) {
        const pl_weight *w = &weights[first];
        pl_range own = ranges[w->axis];
        pl_matrix m = {.dtype = w->full_precision ? PL_F32 : settings->dtype,
                       .cols = w->split == PL_BY_COLUMNS ? padded_items(w, own.count) : w->cols};
        do {
            out[end] = (pl_placed_weight){.first_row = m.rows, .row_step = 1, .leads = end == first};
            if (weights[end].merge == PL_BETWEEN_PREVIOUS) {
                out[end].first_row = out[end - 1].first_row + 1;
                out[end].row_step = out[end - 1].row_step = 2;
            }
            m.rows += own_rows(&weights[end], ranges[weights[end].axis]);
            end++;
        } while (end < s->weight_count &&
                 shares_matrix(&settings->codings, layer, s->first_weight + end, weights[end].merge));

        if (w->scales_cache && settings->kv_dtype != PL_E4M3) m.rows = 0;
        if (w->stacked) m.rows *= ranges[PL_EXPERTS_AXIS].count;
        pl_coding coding = pl_coding_of(&settings->codings, layer, s->first_weight + first);
        if (coding.bits && m.rows > 0 && m.cols > 0) {
            describe_groups(w, own, coding, &m);
            pl_arrange_codes(&m, settings->device);
        }
        for (uint32_t i = first; i < end; i++) out[i].matrix = m;
    }
}
