/* roofline.c: sums the weights, the attention and the recurrences of a model's sublayers. */
#include "coordinator/plan/roofline.h"

#include <math.h>

#include "common/layout/shape.h"
#include "common/tensor/codes.h"

/* What one step does in the layers, for sequences of `tokens`. */
typedef struct {
    uint32_t streams;
    double tokens;
    double weights;      /* that each row multiplies */
    double weight_bytes; /* that the step reads */
    double cache_bytes;  /* that it moves for each sequence's last token */
    double mixing_flops; /* of attention and recurrences, for a prompt's average token */
} layer_work;

static double matrix_bytes(const pl_settings *s, uint32_t layer, const pl_weight *w) {
    pl_coding c = pl_coding_of(&s->codings, layer, (uint32_t)(w - s->model.weights));
    double each = c.bits ? c.bits / 8.0 + (double)(pl_scale_bytes(c) + pl_extra_bytes(c)) / c.group
                         : (double)pl_dtype_bytes(s->dtype);
    return each * w->rows * w->cols;
}

static void add_attention(const pl_settings *s, const pl_sublayer *sub, layer_work *work) {
    double values = sub->attention.head_size + sub->attention.value_size;
    double seen = sub->attention.window ? fmin(sub->attention.window, work->tokens) : work->tokens;
    double mean_seen = seen - seen * (seen - 1) / (2 * work->tokens);
    work->cache_bytes += seen * sub->sizes[PL_KV_HEADS_AXIS] * values * (double)pl_dtype_bytes(s->kv_dtype);
    work->mixing_flops += 2 * mean_seen * sub->sizes[PL_HEADS_AXIS] * values;
}

/* A token reads the state and writes it back. It adds an outer product to it and multiplies it by a query,
 * and the delta rule first multiplies it by the key. */
static void add_recurrence(const pl_sublayer *sub, layer_work *work) {
    pl_range whole[PL_AXES];
    for (pl_axis axis = 0; axis < PL_AXES; axis++) whole[axis] = (pl_range){.count = sub->sizes[axis]};
    const pl_recurrent_shape shape = pl_recurrent_shape_of(sub, whole);
    double products = shape.rule == PL_DELTA_RULE ? 3 : 2;
    work->cache_bytes += 2 * (double)pl_state_bytes(&shape);
    work->mixing_flops += 2 * products * pl_recurrent_width(&shape) * shape.key_size;
}

/* The streams are taken to choose their experts evenly and independently. */
static void add_sublayer(const pl_settings *s, uint32_t layer, const pl_sublayer *sub, layer_work *work) {
    PL_FOR_EACH_WEIGHT(w, &s->model, sub) {
        double all = pl_stack_size(sub, w), used = w->stacked ? sub->experts.used : 1;
        work->weights += used * w->rows * w->cols;
        work->weight_bytes += matrix_bytes(s, layer, w) * all * (1 - pow(1 - used / all, work->streams));
    }
    if (sub->kind == PL_ATTENTION_SUBLAYER) add_attention(s, sub, work);
    if (sub->kind == PL_RECURRENT_SUBLAYER) add_recurrence(sub, work);
}

static layer_work work_of_layers(const pl_settings *s, uint32_t streams, double tokens) {
    const pl_model *m = &s->model;
    layer_work work = {.streams = streams, .tokens = tokens};
    for (uint32_t layer = 0; layer < m->layer_count; layer++)
        for (uint32_t i = 0; i < m->layers[layer].count; i++)
            add_sublayer(s, layer, &m->sublayers[m->layers[layer].sublayers[i]], &work);
    return work;
}

static double head_bytes(const pl_settings *s) {
    const pl_model *m = &s->model;
    const pl_weight *head = pl_sublayer_weight(m, pl_first_sublayer(m, PL_HEAD_SUBLAYER), PL_HEAD);
    const pl_weight *embedding =
        pl_sublayer_weight(m, pl_first_sublayer(m, PL_EMBEDDING_SUBLAYER), PL_EMBEDDING);
    return head->tied ? matrix_bytes(s, PL_EMBEDDING_LAYER, embedding) : matrix_bytes(s, PL_HEAD_LAYER, head);
}

double pl_decode_step_bytes(const pl_settings *s, uint32_t streams, double context) {
    const layer_work work = work_of_layers(s, streams, context);
    return work.weight_bytes + head_bytes(s) + work.cache_bytes * streams;
}

double pl_prefill_token_flops(const pl_settings *s, uint32_t tokens) {
    const layer_work work = work_of_layers(s, 1, tokens);
    double head = 2.0 * s->model.vocab * s->model.hidden / tokens; /* Only the last token needs logits. */
    return 2 * work.weights + work.mixing_flops + head;
}
