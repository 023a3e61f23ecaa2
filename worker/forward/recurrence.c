#include "worker/forward/sublayers.h"

/* The inputs are one product, unless they are quantised differently. */
static void project_inputs(pl_pass *p, const pl_placed_sublayer *s, pl_recur_args *a) {
    const struct {
        pl_role role;
        pl_columns *columns;
    } parts[] = {{PL_RECURRENT_QUERY, &a->queries}, {PL_RECURRENT_KEY, &a->keys},
                 {PL_RECURRENT_VALUE, &a->values},  {PL_RECURRENT_GATE, &a->gates},
                 {PL_STRENGTH, &a->strengths},      {PL_STEP, &a->steps}};
    const size_t value_bytes = pl_dtype_bytes(pl_activation_dtype(&p->layout->shape));
    const char *product = NULL;
    for (size_t i = 0; i < PL_COUNT(parts); i++) {
        const pl_placed_weight *w = pl_weight_in(p, s, parts[i].role);
        if (w->leads) product = pl_project_input(p, (pl_linear){.matrix = w->matrix});
        if (product && w->matrix.rows > 0)
            *parts[i].columns =
                (pl_columns){.data = product + w->first_row * value_bytes, .stride = w->matrix.rows};
    }
}

void pl_run_recurrence(pl_pass *p, const pl_placed_sublayer *s) {
    pl_recur_args args = {.shape = pl_recurrent_shape_of(s->sublayer, s->ranges),
                          .taps = pl_weight_in(p, s, PL_QUERY_TAPS)->vector,
                          .tap_biases = pl_weight_in(p, s, PL_QUERY_TAP_BIAS)->vector,
                          .rates = pl_weight_in(p, s, PL_RATE)->vector,
                          .logarithmic_rates = s->sublayer->recurrent.logarithmic_rates,
                          .step_biases = pl_weight_in(p, s, PL_STEP_BIAS)->vector,
                          .skips = pl_weight_in(p, s, PL_SKIP)->vector,
                          .gains = pl_weight_in(p, s, PL_RECURRENT_NORM)->vector,
                          .epsilon = p->model->norm_epsilon,
                          .states = s->kv,
                          .out = p->layout->mixed,
                          .consumer = pl_sole_consumer(p, s, PL_RECURRENT_OUT)};
    if (args.shape.heads == 0) return;
    project_inputs(p, s, &args);
    p->op->recur(p->device, p->batch, &args);
    pl_project_output(p, args.out, pl_linear_in(p, s, PL_RECURRENT_OUT));
}
