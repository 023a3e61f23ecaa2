#include "coordinator/cli/bench_report.h"

#include <math.h>
#include <stdio.h>

#include "common/tensor/codes.h"
#include "coordinator/cli/terminal.h"

static const char *const operation_names[PL_OPERATIONS] = {"embed", "norm", "qkv",     "attention", "out",
                                                           "up",    "down", "experts", "logits",    "sample"};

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

static double decode_share(const pl_bench *b, double bytes_per_second) {
    const pl_settings *s = &b->node->plan.settings;
    uint32_t streams = b->options->streams;
    const layer_work work = work_of_layers(s, streams);
    double kv = work.kv_values * b->decode_context * streams;
    double bytes = work.weight_bytes + head_bytes(s) + kv * (double)pl_dtype_bytes(s->kv_dtype);
    return bytes * b->decode_rate / streams / bytes_per_second;
}

static double prefill_share(const pl_bench *b) {
    const pl_model *m = &b->node->plan.settings.model;
    double tokens = b->options->prompt_tokens;
    const layer_work work = work_of_layers(&b->node->plan.settings, 1);
    double attention = 2 * work.query_values * (tokens + 1), head = 2.0 * m->vocab * m->hidden / tokens;
    return (2 * work.weights + attention + head) * b->prefill_rate / b->ceilings.flops;
}

static json_t *describe_free(size_t bytes) {
    return bytes == SIZE_MAX ? json_null() : json_integer(pl_json_size(bytes));
}

static json_t *describe_profile(const pl_bench *b, size_t trial) {
    if (!b->options->profile) return json_null();
    json_t *seconds = json_object();
    for (pl_operation operation = 0; operation < PL_OPERATIONS; operation++)
        json_object_set_new(seconds, operation_names[operation],
                            json_real(b->operation_seconds[trial][operation]));
    const pl_trial_step *step = &b->trials[trial];
    return json_pack("{si si so}", "tokens", (int)(step->spans * step->rows), "context", (int)step->context,
                     "seconds", seconds);
}

static bool print_as_json(const pl_bench *b, pl_status *st) {
    json_t *ranks = json_array();
    /* clang-format off */
    for (uint32_t r = 0; r < b->node->plan.settings.ranks; r++)
        pl_json_append(&ranks, json_pack("{ss si so so}",
                                         "device_name", b->node->plan.ranks[r].device.name,
                                         "threads", (int)b->node->plan.ranks[r].threads,
                                         "free_bytes_at_ready", describe_free(b->free_at_ready[r]),
                                         "free_bytes_after", describe_free(b->free_after[r])));
    return pl_print_json(json_pack("{ss si s{sf sf sf} s{si si sf sf sf sf so} s{si sf sf so so} s{sf sf} so}",
        "dtype", pl_dtype_name(b->node->plan.settings.dtype),
        "rounds", (int)b->options->rounds,
        "ceilings", "bytes_per_second", b->ceilings.bytes_per_second, "flops", b->ceilings.flops,
                    "sustained_bytes_per_second", b->ceilings.sustained_bytes_per_second,
        "decode", "tokens", (int)b->options->decode_tokens, "streams", (int)b->options->streams,
                  "context", b->decode_context, "tokens_per_second", b->decode_rate,
                  "share", decode_share(b, b->ceilings.bytes_per_second),
                  "sustained_share", decode_share(b, b->ceilings.sustained_bytes_per_second),
                  "profile", describe_profile(b, 0),
        "prefill", "tokens", (int)b->options->prompt_tokens, "tokens_per_second", b->prefill_rate,
                   "share", prefill_share(b),
                   "tokens_per_second_with_logprobs", b->scoring_rate > 0 ? json_real(b->scoring_rate) : json_null(),
                   "profile", describe_profile(b, 1),
        "start", "seconds", b->start_seconds, "streaming_seconds", b->streaming_seconds,
        "ranks", ranks), st);
    /* clang-format on */
}

static void print_as_text(const pl_bench *b) {
    const pl_settings *s = &b->node->plan.settings;
    bool on_cpu = s->device == PL_CPU;
    printf("%u x %s", s->ranks, b->node->plan.ranks[0].device.name);
    if (on_cpu) printf(", %u threads in all", b->node->planner.devices.threads);
    printf(", %s; the median of %u rounds\n", pl_dtype_name(s->dtype), b->options->rounds);
    char streams[24] = "one stream";
    if (b->options->streams > 1) snprintf(streams, sizeof streams, "%u streams", b->options->streams);
    printf("  decode, %-13s%10.1f tokens/s  %3.0f%% of %.1f GB/s at peak, %.0f%% of %.1f sustained\n",
           streams, b->decode_rate, 100 * decode_share(b, b->ceilings.bytes_per_second),
           b->ceilings.bytes_per_second / 1e9, 100 * decode_share(b, b->ceilings.sustained_bytes_per_second),
           b->ceilings.sustained_bytes_per_second / 1e9);
    printf("  prefill of %-10u%10.1f tokens/s  %3.0f%% of %.0f GFLOP/s in %s\n", b->options->prompt_tokens,
           b->prefill_rate, 100 * prefill_share(b), b->ceilings.flops / 1e9,
           pl_dtype_name(on_cpu ? PL_F32 : s->dtype));
    if (b->scoring_rate > 0)
        printf("    with logprobs      %10.1f tokens/s  %+3.0f%% in time\n", b->scoring_rate,
               100 * (b->prefill_rate / b->scoring_rate - 1));
    printf("  start to ready       %10.1f s, of which %.1f streamed the weights\n", b->start_seconds,
           b->streaming_seconds);
}

static void print_profile(const pl_bench *b) {
    printf("\n  ms in a step of      %10s  %10s\n", "decode", "prefill");
    for (pl_operation operation = 0; operation < PL_OPERATIONS; operation++)
        printf("    %-19s%10.3f  %10.3f\n", operation_names[operation],
               1e3 * b->operation_seconds[0][operation], 1e3 * b->operation_seconds[1][operation]);
}

bool pl_bench_print(const pl_bench *b, pl_status *st) {
    if (b->options->json) return print_as_json(b, st);
    print_as_text(b);
    if (b->options->profile) print_profile(b);
    return true;
}
