#include "kernels/sizes.h"

#include "common/base/size.h"
#include "kernels/cpu/layout.h"
#include "kernels/cpu/simd.h"

static size_t matrix_bytes(pl_dtype dtype, uint32_t rows, uint32_t cols) {
    return pl_mul(pl_mul(rows, cols), pl_dtype_bytes(dtype));
}

pl_page_layout pl_page_layout_of(pl_dtype kv_dtype, const pl_attention_shape *s) {
    size_t keys_bytes = matrix_bytes(kv_dtype, PL_PAGE_TOKENS, s->head_stride);
    size_t both_bytes = keys_bytes + matrix_bytes(kv_dtype, PL_PAGE_TOKENS, pl_value_stride(s));
    size_t head_bytes = both_bytes + (pl_is_8_bit(kv_dtype) ? sizeof(float) * 2 * PL_PAGE_TOKENS : 0);
    return (pl_page_layout){.values_offset = keys_bytes,
                            .scales_offset = both_bytes,
                            .head_bytes = head_bytes,
                            .page_bytes = pl_mul(head_bytes, s->kv_heads)};
}

static size_t page_bytes(pl_dtype kv_dtype, const pl_attention_shape *s) {
    return pl_page_layout_of(kv_dtype, s).page_bytes;
}

/* A message that is longer than a slot goes in several parts. */
size_t pl_cpu_comm_slot_bytes(const pl_shape *s) {
    const size_t unit = 4 * PL_KIB;
    size_t floats = PL_MAX(pl_mul(s->max_rows, s->hidden), pl_mul(s->max_spans, s->vocab_stride));
    size_t most = PL_MIN(PL_MIB, 4 * PL_MIB / s->ranks / unit * unit);
    return PL_MIN(most, pl_round_up(pl_mul(PL_MAX(floats, 1), sizeof(float)), unit));
}

static size_t comm_bytes(const pl_shape *s) {
    return s->ranks > 1 ? sizeof(pl_cpu_comm_header) + pl_cpu_comm_slot_bytes(s) * 2 * s->ranks : 0;
}

static size_t take_floats(size_t *used_bytes, size_t rows, size_t row_floats) {
    size_t offset = *used_bytes;
    *used_bytes = pl_add(offset, pl_mul(pl_mul(rows, row_floats), sizeof(float)));
    return offset;
}

pl_attention_buffers pl_attention_buffers_of(const pl_attention_shape *s) {
    size_t queries = PL_MAX(PL_ATTENTION_QUERIES, pl_heads_per_kv_head(s));
    pl_attention_buffers b = {0};
    b.queries = take_floats(&b.bytes, queries, s->head_stride);
    b.running = take_floats(&b.bytes, queries, pl_partial_floats(s));
    b.fresh = take_floats(&b.bytes, PL_TILE_ROWS, pl_partial_floats(s));
    b.scores = take_floats(&b.bytes, PL_TILE_ROWS, PL_SEGMENT_TOKENS);
    b.weights = take_floats(&b.bytes, PL_TILE_ROWS, PL_SEGMENT_TOKENS);
    b.last_page = take_floats(&b.bytes, PL_PAGE_TOKENS, pl_value_stride(s));
    return b;
}

void pl_cpu_scratch_carve(pl_arena *a, const pl_shape *s, pl_cpu_scratch *scratch) {
    const pl_largest_sizes most = pl_largest_sizes_of(s);
    size_t row_partial_floats = 0;
    scratch->thread_bytes = (PL_PRODUCT_SUMS + PL_PRODUCT_SLAB) * sizeof(float);
    for (uint32_t i = 0; i < s->attention_shapes; i++) {
        const pl_attention_shape *attention = &s->attention[i];
        scratch->thread_bytes = PL_MAX(scratch->thread_bytes, pl_attention_buffers_of(attention).bytes);
        row_partial_floats = PL_MAX(row_partial_floats, attention->heads * pl_partial_floats(attention));
    }
    scratch->of_threads = pl_take(a, s->threads, scratch->thread_bytes);

    scratch->packed = pl_take(a, s->max_rows, pl_mul(most.input_width, sizeof(float)));
    scratch->head_rows = pl_take(a, s->max_rows, sizeof(uint32_t));

    size_t routed_rows = most.experts ? s->max_rows : 0;
    scratch->routing =
        pl_take(a, routed_rows, (pl_round_up(most.experts, PL_MATRIX_UNIT) + PL_MATRIX_UNIT) * sizeof(float));
    scratch->expert_ends = pl_take(a, most.experts, sizeof(uint32_t));
    scratch->expert_rows = pl_take(a, routed_rows, most.experts_used * sizeof(uint32_t));
    scratch->expert_weights = pl_take(a, routed_rows, most.experts_used * sizeof(float));
    scratch->expert_outputs = pl_take(a, routed_rows, most.expert_width * sizeof(float));

    scratch->pieces = pl_take(a, s->max_rows, sizeof(pl_attention_piece));
    scratch->wave = pl_take(a, PL_WAVE_SEGMENTS + 1, row_partial_floats * sizeof(float));

    size_t convolved_floats = 0;
    for (uint32_t i = 0; i < s->recurrent_shapes; i++)
        convolved_floats =
            PL_MAX(convolved_floats, (size_t)2 * s->recurrent[i].groups * s->recurrent[i].key_size);
    scratch->convolved = pl_take(a, s->max_rows, convolved_floats * sizeof(float));

    scratch->sampler_slots = PL_MIN(PL_MIN(s->threads, s->max_spans), PL_SAMPLER_SLOTS);
    scratch->candidate_logits = pl_take(a, scratch->sampler_slots, s->vocab * sizeof(float));
    scratch->candidate_tokens = pl_take(a, scratch->sampler_slots, s->vocab * sizeof(uint32_t));

    scratch->score_tile = pl_take(a, s->max_rows, PL_MIN(PL_SCORE_TILE, s->vocab_stride) * sizeof(float));
    scratch->target_logits = pl_take(a, s->max_rows, sizeof(float));
    scratch->summaries = pl_take(a, pl_mul(s->ranks, s->max_rows), sizeof(pl_summary));
}

static size_t scratch_bytes(const pl_shape *s) {
    pl_arena count = {0};
    pl_cpu_scratch_carve(&count, s, &(pl_cpu_scratch){0});
    return count.used;
}

static size_t exchange_bytes(const pl_shape *s) {
    (void)s;
    return 0; /* the ranks meet in host memory */
}

const pl_sizes pl_cpu_sizes = {.matrix_bytes = matrix_bytes,
                               .page_bytes = page_bytes,
                               .scratch_bytes = scratch_bytes,
                               .comm_bytes = comm_bytes,
                               .exchange_bytes = exchange_bytes};
