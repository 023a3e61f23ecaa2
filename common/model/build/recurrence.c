/* recurrence.c: the rows of the gated delta rule and of Mamba 2 in a model's tables. The two have the same
 * parts, which their checkpoints store in different orders. */
#include "common/model/build/sublayers.h"

/* A vector, or the rows of a matrix, with `size` for each item of an axis. A size of 0 stands for one. */
static pl_weight by_items(const pl_sublayer *s, pl_role role, pl_axis axis, uint32_t size) {
    return (pl_weight){.role = role,
                       .rows = s->sizes[axis] * PL_MAX(size, 1U),
                       .split = PL_BY_ROWS,
                       .axis = axis,
                       .head_size = size};
}

/* Queries, keys and values, one below another, with so many rows for each of their channels. */
static void add_channels(pl_model *m, const pl_sublayer *s, const pl_role roles[3], uint32_t cols,
                         uint32_t taps) {
    for (size_t i = 0; i < 3; i++) {
        pl_weight w = i < 2 ? by_items(s, roles[i], PL_GROUPS_AXIS, s->recurrent.key_size * PL_MAX(taps, 1U))
                            : by_items(s, roles[i], PL_RECURRENT_HEADS_AXIS,
                                       s->recurrent.value_size * PL_MAX(taps, 1U));
        w.cols = cols;
        w.taps = taps;
        w.merge = i == 0 ? PL_ALONE : PL_BELOW_PREVIOUS;
        pl_add_weight(m, w);
    }
}

static void add_projection(const pl_hparams *h, pl_model *m, pl_weight w) {
    w.cols = h->hidden;
    w.merge = PL_BELOW_PREVIOUS;
    pl_add_weight(m, w);
}

static void add_inputs(const pl_hparams *h, pl_model *m, const pl_sublayer *s) {
    const pl_recurrent_hparams *r = &h->recurrent;
    add_channels(m, s, (pl_role[]){PL_RECURRENT_QUERY, PL_RECURRENT_KEY, PL_RECURRENT_VALUE}, h->hidden, 0);
    add_projection(h, m, by_items(s, PL_RECURRENT_GATE, PL_RECURRENT_HEADS_AXIS, r->value_size));
    if (r->rule == PL_DELTA_RULE) add_projection(h, m, by_items(s, PL_STRENGTH, PL_RECURRENT_HEADS_AXIS, 0));
    add_projection(h, m, by_items(s, PL_STEP, PL_RECURRENT_HEADS_AXIS, 0));
    if (r->rule == PL_MAMBA_2) {
        PL_FUSE(m, PL_RECURRENT_IN, 1, PL_RECURRENT_GATE, PL_RECURRENT_VALUE, PL_RECURRENT_KEY,
                PL_RECURRENT_QUERY, PL_STEP);
    } else if (r->interleaved_gates) {
        PL_FUSE(m, PL_RECURRENT_IN, r->groups, PL_RECURRENT_QUERY, PL_RECURRENT_KEY, PL_RECURRENT_VALUE,
                PL_RECURRENT_GATE);
    } else {
        PL_FUSE(m, PL_RECURRENT_IN, 1, PL_RECURRENT_QUERY, PL_RECURRENT_KEY, PL_RECURRENT_VALUE);
    }
    if (r->interleaved_steps) PL_FUSE(m, PL_STRENGTH_STEP, r->groups, PL_STRENGTH, PL_STEP);
}

static void add_convolution(pl_model *m, const pl_sublayer *s, pl_role fused_role, const pl_role roles[3],
                            uint32_t taps) {
    add_channels(m, s, roles, 0, taps);
    if (s->recurrent.rule == PL_MAMBA_2) {
        PL_FUSE(m, fused_role, 1, roles[2], roles[1], roles[0]);
    } else {
        PL_FUSE(m, fused_role, 1, roles[0], roles[1], roles[2]);
    }
}

void pl_add_recurrence(const pl_hparams *h, pl_model *m, pl_layer *layer) {
    const pl_recurrent_hparams *r = &h->recurrent;
    m->pools[PL_STATE_POOL] = (pl_cache_pool){.keeps = PL_KEEPS_STATE};
    pl_sublayer *s = pl_add_sublayer(
        m, layer,
        (pl_sublayer){.kind = PL_RECURRENT_SUBLAYER,
                      .sizes = {[PL_RECURRENT_HEADS_AXIS] = r->heads, [PL_GROUPS_AXIS] = r->groups},
                      .has_cache = true,
                      .pool = PL_STATE_POOL,
                      .recurrent = {.rule = r->rule,
                                    .key_size = r->key_size,
                                    .value_size = r->value_size,
                                    .tiled = r->tiled_heads && r->heads > r->groups,
                                    .logarithmic_rates = !r->direct_rates}});
    s->input_norm = pl_add_norm(h, m, PL_ATTENTION_NORM);
    add_inputs(h, m, s);
    add_convolution(m, s, PL_TAPS, (pl_role[]){PL_QUERY_TAPS, PL_KEY_TAPS, PL_VALUE_TAPS},
                    PL_CONVOLUTION_TAPS);
    if (r->tap_bias)
        add_convolution(m, s, PL_TAP_BIAS, (pl_role[]){PL_QUERY_TAP_BIAS, PL_KEY_TAP_BIAS, PL_VALUE_TAP_BIAS},
                        0);
    pl_add_weight(m, by_items(s, PL_RATE, PL_RECURRENT_HEADS_AXIS, 0));
    pl_add_weight(m, by_items(s, PL_STEP_BIAS, PL_RECURRENT_HEADS_AXIS, 0));
    /* This norm's gains are stored as they are, even where the model's others have an offset. */
    if (r->rule == PL_MAMBA_2) {
        pl_add_weight(m, by_items(s, PL_SKIP, PL_RECURRENT_HEADS_AXIS, 0));
        pl_add_weight(m, by_items(s, PL_RECURRENT_NORM, PL_RECURRENT_HEADS_AXIS, r->value_size));
    } else {
        pl_add_weight(m, (pl_weight){.role = PL_RECURRENT_NORM, .rows = r->value_size});
    }
    pl_add_weight(m, (pl_weight){.role = PL_RECURRENT_OUT,
                                 .rows = h->hidden,
                                 .cols = r->heads * r->value_size,
                                 .split = PL_BY_COLUMNS,
                                 .axis = PL_RECURRENT_HEADS_AXIS,
                                 .head_size = r->value_size});
}
