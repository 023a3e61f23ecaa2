/* sizes.c: the CUDA back end's memory, as plain arithmetic. */
#include "kernels/sizes.h"

#include "common/base/size.h"
#include "kernels/cuda/exchange.h"
#include "kernels/cuda/layout.h"
#include "kernels/cuda/recurrent_work.h"

enum { MAX_PARTIALS = 16384, MAX_SAMPLER_SLOTS = 128, MAX_SCORE_ROWS = 1024, MAX_SCORE_TOKENS = 8192 };

static size_t matrix_bytes(pl_dtype dtype, uint32_t rows, uint32_t cols) {
    return pl_mul(pl_mul(rows, cols), pl_dtype_bytes(dtype));
}

static size_t page_bytes(pl_dtype kv_dtype, const pl_attention_shape *s) {
    return pl_mul(s->kv_heads, pl_cuda_head_bytes(kv_dtype, s->head_stride, pl_value_stride(s)));
}

static size_t clamp(size_t n, size_t lowest, size_t highest) {
    return n < lowest ? lowest : PL_MIN(n, highest);
}

static void add_matrix(pl_cuda_layer_matrices *list, uint32_t outputs, uint32_t depth) {
    list->of[list->count].outputs = outputs;
    list->of[list->count++].depth = depth;
}

pl_cuda_layer_matrices pl_cuda_list_layer_matrices(const pl_shape *s) {
    pl_cuda_layer_matrices list = {0};
    for (uint32_t i = 0; i < s->attention_shapes; i++) {
        add_matrix(&list, pl_qkv_width(&s->attention[i]), s->hidden);
        add_matrix(&list, s->hidden, pl_attended_width(&s->attention[i]));
    }
    for (uint32_t i = 0; i < s->mlp_shapes; i++) {
        add_matrix(&list, pl_up_width(&s->mlp[i]), s->hidden);
        add_matrix(&list, s->hidden, s->mlp[i].width);
    }
    for (uint32_t i = 0; i < s->projection_shapes; i++)
        add_matrix(&list, s->projections[i].outputs, s->projections[i].inputs);
    return list;
}

static pl_cuda_fp8_rows carve_fp8(pl_arena *a, size_t rows, uint32_t width) {
    pl_cuda_fp8_rows fp8 = {.group_shift = PL_FP8_BLOCK_SHIFT,
                            .scale_stride = (uint32_t)pl_round_up(rows, 4)};
    fp8.codes = pl_take(a, rows, width);
    fp8.scales = pl_take(a, pl_ceil_div(width, PL_FP8_BLOCK), fp8.scale_stride * sizeof(float));
    return fp8;
}

/* A slab grows with the step, as the other buffers do, and a matrix's slabs are about equal. They are
 * multiples of 128 rows, which keeps each one's part of the result aligned as cuBLASLt was promised. */
uint32_t pl_cuda_slab_outputs(const pl_shape *s, uint32_t outputs, uint32_t depth) {
    size_t wanted_bytes = PL_MIN(pl_mul(s->max_rows, 16 * PL_KIB), 64 * PL_MIB);
    size_t slabs = pl_ceil_div(matrix_bytes(s->dtype, outputs, depth), wanted_bytes);
    if (slabs <= 1) return outputs;
    return (uint32_t)PL_MIN(pl_round_up(pl_ceil_div(outputs, slabs), 128), outputs);
}

static size_t largest_slab_bytes(const pl_shape *s) {
    if (!s->coded || s->unused_scalings[PL_FP8_NEVER] || s->max_rows <= PL_CUDA_SLAB_ROWS) return 0;
    const pl_cuda_layer_matrices matrices = pl_cuda_list_layer_matrices(s);
    size_t bytes = 0;
    for (uint32_t i = 0; i < matrices.count; i++) {
        uint32_t depth = matrices.of[i].depth;
        bytes = PL_MAX(bytes,
                       matrix_bytes(s->dtype, pl_cuda_slab_outputs(s, matrices.of[i].outputs, depth), depth));
    }
    return bytes;
}

/* Each limit suits a large model on a large card, and shrinks with the model. */
void pl_cuda_carve_scratch(pl_arena *a, const pl_shape *s, pl_cuda_scratch *scratch) {
    const pl_largest_sizes most = pl_largest_sizes_of(s);
    uint32_t widest = PL_MAX(PL_MAX(most.qkv_width, most.up_width), most.projection_width);
    size_t widest_bytes = matrix_bytes(s->dtype, widest, s->hidden);
    size_t partials = pl_mul(pl_mul(s->max_rows, most.heads), PL_CUDA_MAX_SPLITS);
    size_t score_tokens = clamp(pl_round_up(pl_mul(s->hidden, 2), 256), 256, MAX_SCORE_TOKENS);
    *scratch = (pl_cuda_scratch){
        .partials = (uint32_t)PL_MIN(partials, MAX_PARTIALS),
        .sampler_slots = PL_MIN(s->max_spans, MAX_SAMPLER_SLOTS),
        .score_rows = PL_MIN(s->max_rows, MAX_SCORE_ROWS),
        .score_tokens = (uint32_t)PL_MIN(score_tokens, pl_cuda_head_width(s)),
        /* NVIDIA advises 32 MiB on Hopper. */
        .blas_bytes = s->max_rows > PL_CUDA_STREAMED_ROWS ? clamp(widest_bytes, 256 * PL_KIB, 32 * PL_MIB)
                                                          : clamp(widest_bytes, 64 * PL_KIB, 2 * PL_MIB),
        .slab_bytes = largest_slab_bytes(s),
    };

    scratch->arrival_count = PL_MAX(scratch->partials / 2, 256U);
    /* Routing has a counter for each expert, one for each block of rows, and one for the whole. */
    scratch->arrival_count =
        PL_MAX(scratch->arrival_count, most.experts + PL_CUDA_ROUTED_AT_ONCE / PL_CUDA_ROUTED_BLOCK_ROWS + 1);

    bool fp8 = s->gpu.fp8_products && s->max_rows > PL_FP8_PRODUCT_ROWS;
    size_t slots = (size_t)s->max_rows * most.experts_used;
    const size_t uses[] = {
        matrix_bytes(PL_F32, s->max_rows,
                     (uint32_t)pl_round_up(most.experts, PL_MATRIX_UNIT) + PL_MATRIX_UNIT),
        pl_mul(slots, matrix_bytes(s->dtype, 1, most.expert_size)),
        matrix_bytes(s->dtype, s->max_rows, PL_MAX(widest, s->hidden)),
        matrix_bytes(PL_F32, scratch->partials, most.head_stride + 2),
        pl_mul(scratch->sampler_slots * sizeof(float), pl_round_up(s->vocab, 4)),
        matrix_bytes(PL_F32, scratch->score_rows, scratch->score_tokens),
        pl_cuda_sum_work_bytes(s),
        matrix_bytes(PL_F32, s->max_rows, 2), /* the squares of each row's queries and keys */
        clamp(widest_bytes, 4 * PL_KIB, 4 * PL_MIB),
    };
    for (size_t i = 0; i < PL_COUNT(uses); i++) scratch->work_bytes = PL_MAX(scratch->work_bytes, uses[i]);
    /* A recurrence has a counter for each group of each span. */
    for (const pl_recurrent_shape *r = s->recurrent; r < s->recurrent + s->recurrent_shapes; r++) {
        scratch->work_bytes = PL_MAX(scratch->work_bytes, pl_cuda_lay_out_recurrent_work(s, r).bytes);
        scratch->arrival_count = PL_MAX(scratch->arrival_count, s->max_spans * r->groups);
    }

    scratch->work = pl_take(a, scratch->work_bytes, 1);
    scratch->blas = pl_take(a, scratch->blas_bytes, 1);
    scratch->slab = pl_take(a, scratch->slab_bytes, 1);
    scratch->arrivals = pl_take(a, scratch->arrival_count, sizeof *scratch->arrivals);
    if (fp8) scratch->fp8 = carve_fp8(a, s->max_rows, most.input_width);
    pl_cuda_routing *routing = &scratch->routing;
    routing->route_slots = pl_take(a, slots, sizeof *routing->route_slots);
    routing->slot_rows = pl_take(a, slots, sizeof *routing->slot_rows);
    routing->first_slots = pl_take(a, most.experts, sizeof *routing->first_slots);
    routing->tiles = pl_take(a, slots, sizeof *routing->tiles);
    routing->shared_weights = pl_take(a, most.experts ? s->max_rows : 0, sizeof *routing->shared_weights);
    routing->expanded = pl_take(a, slots, matrix_bytes(s->dtype, 1, most.expert_width));
    if (fp8) routing->narrowed = carve_fp8(a, slots, most.expert_width);
    scratch->reordered =
        pl_take(a, s->reorders ? PL_MAX(s->max_rows, slots) : 0, matrix_bytes(s->dtype, 1, most.input_width));
    scratch->picked =
        pl_take(a, PL_MAX(s->max_spans, scratch->score_rows), matrix_bytes(s->dtype, 1, s->hidden));
    scratch->target_logits = pl_take(a, scratch->score_rows, sizeof(float));
    scratch->bids =
        pl_take(a, s->ranks > 1 ? pl_mul(2 * (size_t)s->ranks, s->max_spans) : 0, sizeof *scratch->bids);
    scratch->tallies = pl_take(a, pl_mul(s->ranks, scratch->score_rows), sizeof(pl_cuda_tally));
}

static size_t scratch_bytes(const pl_shape *s) {
    pl_arena count = {0};
    pl_cuda_scratch scratch;
    pl_cuda_carve_scratch(&count, s, &scratch);
    return count.used;
}

static size_t comm_bytes(const pl_shape *s) {
    (void)s;
    return 0; /* NCCL brings its own */
}

const pl_sizes pl_cuda_sizes = {.matrix_bytes = matrix_bytes,
                                .page_bytes = page_bytes,
                                .scratch_bytes = scratch_bytes,
                                .comm_bytes = comm_bytes,
                                .exchange_bytes = pl_cuda_exchange_bytes};
