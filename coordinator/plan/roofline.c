/* roofline.c: sums the weights and the attention of a model's sublayers. */
#include "coordinator/plan/roofline.h"

#include <math.h>

#include "common/tensor/codes.h"

/* What one step does in the layers. */
typedef struct {
    double weights;                 /* that each row multiplies */
    double weight_bytes;            /* that the step reads */
    double query_values, kv_values; /* of each token */
} layer_work;

static double matrix_bytes(const pl_settings *s, uint32_t layer, const pl_weight *w) {
    pl_coding c = pl_coding_of(&s->codings, layer, (uint32_t)(w - s->model.weights));
    double each = c.bits ? c.bits / 8.0 + (double)(pl_scale_bytes(c) + pl_extra_bytes(c)) / c.group
                         : (double)pl_dtype_bytes(s->dtype);
    return each * w->rows * w->cols;
}

/* The streams are taken to choose their experts evenly and independently. */
static void add_sublayer(const pl_settings *s, uint32_t layer, const pl_sublayer *sub, uint32_t streams,
                         layer_work *work) {
    PL_FOR_EACH_WEIGHT(w, &s->model, sub) {
        double all = pl_stack_size(sub, w), used = w->stacked ? sub->experts.used : 1;
        work->weights += used * w->rows * w->cols;
        work->weight_bytes += matrix_bytes(s, layer, w) * all * (1 - pow(1 - used / all, streams));
    }
    if (sub->kind != PL_ATTENTION_SUBLAYER) return;
    work->query_values += (double)sub->sizes[PL_HEADS_AXIS] * sub->attention.head_size;
    work->kv_values += 2.0 * sub->sizes[PL_KV_HEADS_AXIS] * sub->attention.head_size;
}

static layer_work work_of_layers(const pl_settings *s, uint32_t streams) {
    const pl_model *m = &s->model;
    layer_work work = {0};
    for (uint32_t layer = 0; layer < m->layer_count; layer++)
        for (uint32_t i = 0; i < m->layers[layer].count; i++)
            add_sublayer(s, layer, &m->sublayers[m->layers[layer].sublayers[i]], streams, &work);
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
    const layer_work work = work_of_layers(s, streams);
    double kv_values = work.kv_values * context * streams;
    return work.weight_bytes + head_bytes(s) + kv_values * (double)pl_dtype_bytes(s->kv_dtype);
}

double pl_prefill_token_flops(const pl_settings *s, uint32_t tokens) {
    const layer_work work = work_of_layers(s, 1);
    double attention = 2 * work.query_values * (tokens + 1.0);
    double head = 2.0 * s->model.vocab * s->model.hidden / tokens; /* Only the last token needs logits. */
    return 2 * work.weights + attention + head;
}
