#include "kernels/check/suite.h"

#include <fnmatch.h>
#include <stdio.h>

#include "common/base/size.h"

/* What a shape is for, and so which checks run on it. */
enum {
    LAYERS = 1,
    CACHE = 2,
    HEAD = 4,
    BASICS = 8,
    INVARIANCE = 16,
    FAR = 32,
    EXPERTS = 64,
    CODES = 128,
    FP8 = 256,
    QKV = 512,
    INNER_ROWS = 1024,
    FP8_ATTENTION = 2048,
    CODED_EXPERTS = 4096,
    FP8_EXPERTS = 8192,
    PADDING = 16384,
    ROUTES = 32768,
    HEAD_NORMS = 1 << 16,
    ENDINGS = 1 << 17, /* of attention */
    NORMS_ACROSS = 1 << 18,
    DEEP = 1 << 20, /* its products go round a GPU kernel's ring */
    SUMS = 1 << 24,
    SHARDS = 1 << 25,
    PROMPTS = 1 << 21,
    ROUTINGS = 1 << 19,
    STATES = 1 << 26,
    EXTREME_STATES = 1 << 27,
    ANY_STATES = 1 << 28,
    PADDED_STATES = 1 << 29,
    ALL = LAYERS | CACHE | HEAD
};

typedef struct {
    const char *name;
    unsigned uses;
    suite_effort effort;
    bool shared;    /* also runs on several ranks */
    bool idle_rank; /* the last of several ranks has no heads and no MLP */
    uint32_t max_rows, max_spans, hidden, vocab;
    /* One or two of each, and perhaps no experts. */
    pl_attention_shape attention[2];
    pl_mlp_shape mlp[2]; /* width, gated */
    pl_experts_shape experts[2];
    pl_recurrent_shape recurrent[2];
} named_shape;

/* Every head size has kernels of its own. The other sizes fall just off the tiles that kernels use. In
 * "mixed", neither shape of a kind is the larger in every size, so scratch memory must suit both. */
/* clang-format off */
#define HEADS(queries, keys, ...) {.heads = (queries), .kv_heads = (keys), .head_stride = __VA_ARGS__}
#define ROUTED(all, chosen, columns) {.count = (all), .used = (chosen), .width = (columns)}
#define RECURRENCE(kind, all, shared, keys, ...) \
    {.rule = (kind), .heads = (all), .groups = (shared), .key_size = (keys), .value_size = __VA_ARGS__}
static const named_shape shapes[] = {
    {.name = "tiny", .uses = ALL | BASICS | INNER_ROWS, .shared = true, .idle_rank = true,
     .max_rows = 37, .max_spans = 34,
     .hidden = 16, .vocab = 13, .attention = {HEADS(1, 1, 16)}, .mlp = {{48, false}}},
    {.name = "grouped", .uses = ALL | INVARIANCE | INNER_ROWS, .shared = true, .max_rows = 47, .max_spans = 5,
     .hidden = 80, .vocab = 1003, .attention = {HEADS(6, 2, 32)}, .mlp = {{112, true}}},
    {.name = "head64", .uses = ALL | ENDINGS, .max_rows = 40, .max_spans = 4,
     .hidden = 144, .vocab = 97, .attention = {HEADS(3, 3, 64)}, .mlp = {{176, false}}},
    {.name = "head80", .uses = CACHE | INVARIANCE | HEAD_NORMS, .max_rows = 70, .max_spans = 4,
     .hidden = 48, .vocab = 300, .attention = {HEADS(2, 1, 80)}, .mlp = {{80, false}}},
    {.name = "head96", .uses = CACHE, .max_rows = 33, .max_spans = 4,
     .hidden = 32, .vocab = 16, .attention = {HEADS(1, 1, 96)}, .mlp = {{16, true}}},
    {.name = "head128", .uses = CACHE, .max_rows = 35, .max_spans = 4,
     .hidden = 32, .vocab = 16, .attention = {HEADS(4, 1, 128)}, .mlp = {{16, true}}},
    {.name = "head256", .uses = CACHE | ENDINGS, .max_rows = 34, .max_spans = 4,
     .hidden = 16, .vocab = 16, .attention = {HEADS(2, 1, 256)}, .mlp = {{16, false}}},
    {.name = "one_kv_head", .uses = CACHE | ENDINGS, .max_rows = 34, .max_spans = 4,
     .hidden = 16, .vocab = 16, .attention = {HEADS(19, 1, 16)}, .mlp = {{16, true}}},
    {.name = "few_experts", .uses = EXPERTS | ROUTES, .max_rows = 100, .max_spans = 4,
     .hidden = 48, .vocab = 16, .attention = {HEADS(1, 1, 16)}, .mlp = {{16, true}}, .experts = {ROUTED(4, 2, 16)}},
    {.name = "many_experts", .uses = EXPERTS | ROUTES | PADDING | ROUTINGS, .max_rows = 35, .max_spans = 24,
     .hidden = 32, .vocab = 16, .attention = {HEADS(1, 1, 16)}, .mlp = {{48, true}}, .experts = {ROUTED(40, 6, 48)}},
    {.name = "coded", .uses = CODES, .max_rows = 67, .max_spans = 4,
     .hidden = 80, .vocab = 16, .attention = {HEADS(1, 1, 16)}, .mlp = {{288, true}}},
    {.name = "deep", .uses = CODES | DEEP, .max_rows = 33, .max_spans = 4,
     .hidden = 16, .vocab = 16, .attention = {HEADS(1, 1, 16)}, .mlp = {{720, true}}},
    {.name = "fp8", .uses = FP8 | FP8_ATTENTION, .max_rows = 40, .max_spans = 19,
     .hidden = 144, .vocab = 16, .attention = {HEADS(2, 1, 128)}, .mlp = {{272, true}},
     .recurrent = {RECURRENCE(PL_DELTA_RULE, 2, 1, 16, 128), RECURRENCE(PL_MAMBA_2, 6, 1, 16, 64)}},
    {.name = "fp8_ragged", .uses = FP8 | FP8_ATTENTION, .max_rows = 51, .max_spans = 17,
     .hidden = 272, .vocab = 16, .attention = {HEADS(2, 2, 80)}, .mlp = {{144, false}},
     .recurrent = {RECURRENCE(PL_DELTA_RULE, 3, 1, 16, 64)}},
    {.name = "fp8_wide", .uses = FP8, .effort = FULL, .max_rows = 24, .max_spans = 4,
     .hidden = 16, .vocab = 16, .attention = {HEADS(1, 1, 16)}, .mlp = {{28672, true}, {28816, false}}},
    {.name = "tall", .uses = LAYERS, .max_rows = 133, .max_spans = 4,
     .hidden = 144, .vocab = 16, .attention = {HEADS(1, 1, 16)}, .mlp = {{272, true}}},
    {.name = "sums", .uses = SUMS | SHARDS, .shared = true, .max_rows = 149, .max_spans = 35,
     .hidden = 272, .vocab = 101, .attention = {HEADS(1, 1, 16)}, .mlp = {{16, true}}},
    {.name = "widest_sums", .uses = SUMS, .effort = LARGE, .shared = true, .max_rows = 130, .max_spans = 1,
     .hidden = 18432, .vocab = 16, .attention = {HEADS(1, 1, 16)}, .mlp = {{16, true}}},
    {.name = "tall_qkv", .uses = QKV, .max_rows = 300, .max_spans = 4,
     .hidden = 32, .vocab = 16, .attention = {HEADS(2, 1, 16)}, .mlp = {{16, true}}},
    {.name = "far", .uses = FAR, .max_rows = 16, .max_spans = 2,
     .hidden = 16, .vocab = 16, .attention = {HEADS(32, 32, 128)}, .mlp = {{16, true}}},
    {.name = "wide", .uses = LAYERS, .effort = FULL, .shared = true, .max_rows = 41, .max_spans = 4,
     .hidden = 1104, .vocab = 50, .attention = {HEADS(2, 1, 64)}, .mlp = {{528, true}}},
    {.name = "wordy", .uses = HEAD, .effort = FULL, .shared = true, .max_rows = 35, .max_spans = 19,
     .hidden = 32, .vocab = 17011, .attention = {HEADS(1, 1, 16)}, .mlp = {{16, true}}},
    {.name = "large", .uses = ALL, .effort = LARGE, .shared = true, .max_rows = 200, .max_spans = 140,
     .hidden = 4096, .vocab = 1501, .attention = {HEADS(8, 2, 128)}, .mlp = {{1040, true}}},
    {.name = "vast", .uses = HEAD, .effort = LARGE, .shared = true, .max_rows = 70, .max_spans = 40,
     .hidden = 64, .vocab = 151936, .attention = {HEADS(1, 1, 16)}, .mlp = {{16, true}}},
    {.name = "mixed", .uses = LAYERS | CACHE | EXPERTS, .max_rows = 36, .max_spans = 4,
     .hidden = 32, .vocab = 16, .attention = {HEADS(6, 2, 16), HEADS(1, 1, 128)}, .mlp = {{48, true}, {80, false}},
     .experts = {ROUTED(20, 5, 16), ROUTED(3, 2, 48)}},
    {.name = "most_experts", .uses = EXPERTS, .max_rows = 18, .max_spans = 4,
     .hidden = 16, .vocab = 16, .attention = {HEADS(1, 1, 16)}, .mlp = {{16, true}}, .experts = {ROUTED(499, 10, 16)}},
    {.name = "wide_router", .uses = EXPERTS | ROUTINGS, .max_rows = 19, .max_spans = 4,
     .hidden = 1040, .vocab = 16, .attention = {HEADS(1, 1, 16)}, .mlp = {{16, true}}, .experts = {ROUTED(5, 1, 16)}},
    {.name = "tall_router", .uses = EXPERTS | ROUTES | ROUTINGS, .max_rows = 530, .max_spans = 4,
     .hidden = 48, .vocab = 16, .attention = {HEADS(1, 1, 16)}, .mlp = {{16, true}}, .experts = {ROUTED(18, 2, 16)}},
    {.name = "coded_experts", .uses = CODED_EXPERTS | FP8_EXPERTS, .max_rows = 70, .max_spans = 4,
     .hidden = 160, .vocab = 16, .attention = {HEADS(1, 1, 16)}, .mlp = {{16, true}}, .experts = {ROUTED(3, 2, 144)}},
    {.name = "prompts64", .uses = PROMPTS, .max_rows = 135, .max_spans = 4,
     .hidden = 16, .vocab = 16, .attention = {HEADS(6, 2, 64)}, .mlp = {{16, true}}},
    {.name = "prompts128", .uses = PROMPTS, .max_rows = 135, .max_spans = 4,
     .hidden = 16, .vocab = 16, .attention = {HEADS(3, 1, 128)}, .mlp = {{16, true}}},
    {.name = "prompts256", .uses = PROMPTS, .effort = FULL, .max_rows = 135, .max_spans = 4,
     .hidden = 16, .vocab = 16, .attention = {HEADS(3, 1, 256)}, .mlp = {{16, true}}},
    {.name = "busy_experts", .uses = EXPERTS | FP8_EXPERTS, .max_rows = 200, .max_spans = 4,
     .hidden = 272, .vocab = 16, .attention = {HEADS(1, 1, 16)}, .mlp = {{16, true}}, .experts = {ROUTED(3, 1, 144)}},
    {.name = "states", .uses = STATES | EXTREME_STATES, .max_rows = 80, .max_spans = 6,
     .hidden = 16, .vocab = 16, .attention = {HEADS(1, 1, 16)}, .mlp = {{16, true}},
     .recurrent = {RECURRENCE(PL_DELTA_RULE, 2, 1, 128, 128), RECURRENCE(PL_MAMBA_2, 3, 1, 128, 64)}},
    {.name = "small_states", .uses = STATES | ANY_STATES | PADDED_STATES, .max_rows = 80, .max_spans = 6,
     .hidden = 16, .vocab = 16, .attention = {HEADS(1, 1, 16)}, .mlp = {{16, true}},
     .recurrent = {RECURRENCE(PL_DELTA_RULE, 4, 2, 32, 16), RECURRENCE(PL_MAMBA_2, 2, 2, 16, 80)}},
    {.name = "tiled_states", .uses = STATES, .max_rows = 80, .max_spans = 6,
     .hidden = 16, .vocab = 16, .attention = {HEADS(1, 1, 16)}, .mlp = {{16, true}},
     .recurrent = {RECURRENCE(PL_DELTA_RULE, 3, 2, 80, 32, .tiled = true, .first_head = 3),
                   RECURRENCE(PL_DELTA_RULE, 2, 3, 16, 16, .tiled = true, .first_head = 2)}},
    {.name = "many_states", .uses = STATES, .effort = FULL, .max_rows = 80, .max_spans = 6,
     .hidden = 16, .vocab = 16, .attention = {HEADS(1, 1, 16)}, .mlp = {{16, true}},
     .recurrent = {RECURRENCE(PL_DELTA_RULE, 18, 1, 16, 96), RECURRENCE(PL_MAMBA_2, 17, 1, 16, 128)}},
    {.name = "large_states", .uses = STATES | EXTREME_STATES | ANY_STATES, .effort = LARGE,
     .max_rows = 300, .max_spans = 6,
     .hidden = 16, .vocab = 16, .attention = {HEADS(1, 1, 16)}, .mlp = {{16, true}},
     .recurrent = {RECURRENCE(PL_DELTA_RULE, 12, 4, 128, 128), RECURRENCE(PL_MAMBA_2, 32, 2, 128, 64)}},
    {.name = "latent_experts", .uses = ROUTINGS, .max_rows = 9, .max_spans = 4,
     .hidden = 32, .vocab = 16, .attention = {HEADS(1, 1, 16)}, .mlp = {{16, true}},
     .experts = {{.count = 512, .used = 22, .width = 16, .ungated = true, .latent = 16}, ROUTED(6, 2, 0)}},
    {.name = "ungated_experts", .uses = ROUTINGS | CODED_EXPERTS | FP8_EXPERTS, .max_rows = 35, .max_spans = 4,
     .hidden = 32, .vocab = 16, .attention = {HEADS(1, 1, 16)}, .mlp = {{16, true}},
     .experts = {{.count = 4, .used = 2, .width = 48, .ungated = true, .latent = 272}}},
    {.name = "head192", .uses = CACHE | HEAD_NORMS | ENDINGS, .max_rows = 35, .max_spans = 4,
     .hidden = 16, .vocab = 16, .attention = {HEADS(6, 3, 192, .value_stride = 128)}, .mlp = {{16, true}}},
    {.name = "head512", .uses = CACHE | HEAD_NORMS | ENDINGS, .max_rows = 34, .max_spans = 4,
     .hidden = 16, .vocab = 16, .attention = {HEADS(4, 2, 512, .keys_are_values = true)}, .mlp = {{16, false}}},
    {.name = "across", .uses = NORMS_ACROSS, .shared = true, .max_rows = 41, .max_spans = 4,
     .hidden = 32, .vocab = 16, .attention = {HEADS(6, 2, 64, .norms_across = true)}, .mlp = {{16, false}}},
    {.name = "prompts192", .uses = PROMPTS, .max_rows = 135, .max_spans = 4,
     .hidden = 16, .vocab = 16, .attention = {HEADS(2, 1, 192, .value_stride = 128)}, .mlp = {{16, true}}},
    {.name = "prompts512", .uses = PROMPTS, .effort = FULL, .max_rows = 135, .max_spans = 4,
     .hidden = 16, .vocab = 16, .attention = {HEADS(8, 1, 512)}, .mlp = {{16, true}}},
    {.name = "fp8_long_heads", .uses = FP8_ATTENTION, .max_rows = 19, .max_spans = 17,
     .hidden = 144, .vocab = 16, .mlp = {{16, true}},
     .attention = {HEADS(1, 1, 192, .value_stride = 128), HEADS(1, 1, 512, .keys_are_values = true)}},
};
/* clang-format on */

#define CHECK(function) #function, function

static const struct {
    const char *name;
    void (*run)(rig *r);
    unsigned use;
    bool shared;
} checks[] = {
    {CHECK(copies_take_any_alignment), BASICS, false},
    {CHECK(fences_follow_their_work), BASICS, false},
    {CHECK(the_second_queue_awaits_the_first), BASICS, false},
    {CHECK(vectors_are_placed_in_pieces), BASICS, false},
    {CHECK(matrices_are_placed_in_pieces), LAYERS, false},
    {CHECK(embed_finds_tokens_and_positions), LAYERS, true},
    {CHECK(angles_hold_at_far_positions), LAYERS, false},
    {CHECK(reduce_norm_sums_over_ranks), LAYERS, true},
    {CHECK(sums_hold_through_steps_of_any_size), SUMS, true},
    {CHECK(a_nan_from_one_rank_spoils_one_row), SUMS, true},
    {CHECK(two_branches_have_norms_of_their_own), SUMS | LAYERS, true},
    {CHECK(rescale_applies_its_gains), LAYERS, false},
    {CHECK(the_residual_outgrows_fp16), LAYERS, true},
    {CHECK(expand_activates), LAYERS, true},
    {CHECK(project_multiplies), LAYERS | DEEP, true},
    {CHECK(project_adds_to_its_output), LAYERS, false},
    {CHECK(quantised_matrices_multiply), CODES, false},
    {CHECK(fp8_products_multiply), FP8, false},
    {CHECK(fp8_activations_reach_the_next_product), FP8, false},
    {CHECK(fp8_norms_and_attention_reach_the_next_product), FP8_ATTENTION, false},
    {CHECK(experts_are_chosen_and_mixed), EXPERTS, false},
    {CHECK(experts_are_routed_in_every_way), ROUTINGS, false},
    {CHECK(experts_follow_given_routes), ROUTES, false},
    {CHECK(the_router_keeps_all_of_its_bits), ROUTES, false},
    {CHECK(padding_rows_take_no_experts), PADDING, false},
    {CHECK(quantised_experts_are_mixed), CODED_EXPERTS, false},
    {CHECK(fp4_experts_are_mixed), CODED_EXPERTS, false},
    {CHECK(fp8_experts_are_mixed), FP8_EXPERTS, false},
    {CHECK(attend_keeps_to_its_window), CACHE, false},
    {CHECK(qkv_rotates_and_caches), CACHE | QKV, true},
    {CHECK(qkv_norms_and_scales_heads), HEAD_NORMS, false},
    {CHECK(norms_span_the_heads_of_all_ranks), NORMS_ACROSS, true},
    {CHECK(attend_ends_with_sinks_and_gates), ENDINGS, false},
    {CHECK(attend_reads_paged_contexts), CACHE, false},
    {CHECK(the_cache_rounds_to_its_codes), CACHE, false},
    {CHECK(attend_takes_long_prompts), PROMPTS, false},
    {CHECK(kv_offsets_pass_32_bits), FAR, false},
    {CHECK(recurrences_follow_their_definition), STATES, false},
    {CHECK(recurrences_take_extreme_inputs), EXTREME_STATES, false},
    {CHECK(recurrences_take_any_steps), ANY_STATES, false},
    {CHECK(padding_rows_touch_no_state), PADDED_STATES, false},
    {CHECK(recurrences_keep_their_bits_in_any_cuts), EXTREME_STATES | ANY_STATES, false},
    {CHECK(logits_are_gathered), HEAD, true},
    {CHECK(logits_follow_each_samplers_row), INNER_ROWS, true},
    {CHECK(score_walks_the_vocabulary), HEAD, true},
    {CHECK(nan_spoils_its_own_row_alone), HEAD, true},
    {CHECK(sample_follows_its_definition), HEAD, true},
    {CHECK(shards_choose_what_whole_rows_do), SHARDS, true},
    {CHECK(masks_ban_tokens_before_the_filters), HEAD | SHARDS, true},
    {CHECK(masks_can_leave_no_token), HEAD, true},
    {CHECK(masks_follow_a_recorded_step), PADDING, false},
    {CHECK(a_span_has_several_samplers), INNER_ROWS, true},
    {CHECK(sample_reports_impossible_rows), HEAD, true},
    {CHECK(draws_have_the_right_distribution), BASICS, false},
    {CHECK(bits_depend_on_the_request_alone), INVARIANCE, true},
};

/* A model's own head sizes take the place of the listed one. */
static void add_attention(pl_shape *s, const suite_choice *c, const named_shape *named,
                          pl_attention_shape listed) {
    if (!c->model || !(named->uses & CACHE)) {
        pl_shape_add_attention(s, listed);
        return;
    }
    for (uint32_t i = 0; i < c->model->attention_shapes; i++) {
        const pl_attention_shape *own = &c->model->attention[i];
        listed.head_stride = own->head_stride;
        listed.value_stride = own->value_stride;
        listed.keys_are_values = own->keys_are_values;
        pl_shape_add_attention(s, listed);
    }
}

/* Only a model's own rule is checked, at its own sizes. */
static void add_recurrent(pl_shape *s, const suite_choice *c, pl_recurrent_shape listed) {
    if (!c->model) pl_shape_add_recurrent(s, listed);
    for (uint32_t i = 0; c->model && i < c->model->recurrent_shapes; i++) {
        const pl_recurrent_shape *own = &c->model->recurrent[i];
        listed.key_size = own->key_size;
        listed.value_size = own->value_size;
        if (own->rule == listed.rule) pl_shape_add_recurrent(s, listed);
    }
}

static pl_shape shape_of(const suite_choice *c, size_t index, pl_dtype dtype, pl_dtype kv_dtype) {
    const named_shape *named = &shapes[index];
    uint32_t stride = (uint32_t)pl_round_up(pl_ceil_div(named->vocab, c->ranks), PL_MATRIX_UNIT);
    uint32_t first = PL_MIN(named->vocab, c->rank * stride);
    pl_shape s = {.device = c->device,
                  .dtype = dtype,
                  .kv_dtype = kv_dtype,
                  .ranks = c->ranks,
                  .threads = c->device == PL_CPU ? 1 + (uint32_t)(index + dtype) % (c->ranks > 1 ? 2 : 3) : 0,
                  .gpu = c->gpu,
                  .undivided = named->uses & DEEP,
                  .coded = named->uses & (CODES | FP8 | FP8_ATTENTION | EXPERTS | CODED_EXPERTS),
                  .reorders = named->uses & (CODES | CODED_EXPERTS),
                  .hidden = named->hidden,
                  .vocab = named->vocab,
                  .vocab_stride = stride,
                  .vocab_first = first,
                  .vocab_count = PL_MIN(stride, named->vocab - first),
                  .max_rows = named->max_rows,
                  .max_spans = named->max_spans};
    if (named->uses & CODES) s.gpu.fp8_products = false; /* that check allows for no rounded inputs */
    for (pl_fp8_scaling i = PL_FP8_BY_ROW; i < PL_FP8_SCALINGS; i++)
        s.unused_scalings[i] =
            !(named->uses & (FP8 | FP8_ATTENTION)) || (c->model && c->model->unused_scalings[i]);
    s.gpu.graphs |= c->device == PL_CUDA && named->uses & (PADDING | PADDED_STATES);
    bool idle = named->idle_rank && c->ranks > 1 && c->rank == c->ranks - 1;
    if (idle) {
        pl_shape_add_attention(&s, (pl_attention_shape){.head_stride = named->attention[0].head_stride});
        pl_shape_add_mlp(&s, (pl_mlp_shape){.gated = named->mlp[0].gated});
        return s;
    }
    for (size_t i = 0; i < PL_COUNT(named->attention); i++) {
        if (named->attention[i].heads > 0) add_attention(&s, c, named, named->attention[i]);
        if (named->mlp[i].width > 0) pl_shape_add_mlp(&s, named->mlp[i]);
        if (named->experts[i].count > 0) pl_shape_add_experts(&s, named->experts[i]);
        if (named->recurrent[i].heads > 0) add_recurrent(&s, c, named->recurrent[i]);
    }
    for (uint32_t i = 0; i < s.recurrent_shapes && named->uses & FP8; i++)
        pl_shape_add_projection(
            &s, (pl_projection_shape){.outputs = s.hidden, .inputs = pl_recurrent_width(&s.recurrent[i])});
    return s;
}

static bool has_norms_across(const pl_shape *s) {
    for (uint32_t i = 0; i < s->attention_shapes; i++)
        if (s->attention[i].norms_across) return true;
    return false;
}

/* The fewest shapes that reach all of a model's kernels. */
static unsigned uses_for_model(const suite_choice *c, const char *shape) {
    const bool *unused = c->model->unused_scalings;
    bool rounds = c->gpu.fp8_products && !(unused[PL_FP8_BY_ROW] && unused[PL_FP8_BY_BLOCK]);
    bool experts = c->model->experts_shapes > 0;
    const struct {
        const char *shape;
        unsigned uses;
    } needs[] = {{"grouped", CACHE | HEAD_NORMS | ENDINGS | HEAD},
                 {"across", has_norms_across(c->model) ? NORMS_ACROSS : 0},
                 {"tall", LAYERS},
                 {"tall_qkv", QKV},
                 {"states", c->model->recurrent_shapes > 0 ? STATES : 0},
                 {"few_experts", experts ? EXPERTS | ROUTINGS : 0},
                 {"latent_experts", pl_largest_sizes_of(c->model).experts > 128 ? ROUTINGS : 0},
                 {"tall_router", experts ? EXPERTS : 0},
                 {"coded_experts", experts && c->gpu.fp8_products ? FP8_EXPERTS : 0},
                 {"coded", c->coded ? CODES : 0},
                 {"deep", c->coded ? CODES | DEEP : DEEP},
                 {"fp8", rounds ? FP8 | FP8_ATTENTION : 0}};
    for (size_t i = 0; i < PL_COUNT(needs); i++)
        if (strcmp(shape, needs[i].shape) == 0) return needs[i].uses;
    return 0;
}

static bool applies(const suite_choice *c, size_t shape, size_t check, pl_dtype kv_dtype) {
    unsigned use = checks[check].use;
    if (checks[check].run == the_cache_rounds_to_its_codes && !pl_is_8_bit(kv_dtype)) return false;
    if (c->model) return use & uses_for_model(c, shapes[shape].name);
    if (!(use & shapes[shape].uses) || shapes[shape].effort > c->effort) return false;
    if (c->ranks > 1 && !(shapes[shape].shared && checks[check].shared)) return false;
    if ((use == INVARIANCE && c->device != PL_CPU) || (use & (FP8 | FP8_ATTENTION) && !c->gpu.fp8_products) ||
        (use == FAR && !c->far))
        return false;
    if (use & (PADDING | PADDED_STATES) && !op->record) return false;
    if (checks[check].run == recurrences_keep_their_bits_in_any_cuts && c->device != PL_CPU) return false;
    if (checks[check].run == the_second_queue_awaits_the_first && !op->use_copy_queue) return false;
    return !c->every_type || !pl_is_8_bit(kv_dtype) ||
           use & (CACHE | HEAD_NORMS | ENDINGS | NORMS_ACROSS | PROMPTS | FAR | INVARIANCE | FP8_ATTENTION);
}

size_t suite_list(const suite_choice *c, suite_case cases[SUITE_MAX_CASES]) {
    const pl_dtype dtypes[] = {PL_F16, PL_BF16, PL_F32};
    size_t count = 0, typings = c->device == PL_CPU ? 9 : c->capability >= 80 ? 6 : 3;
    for (size_t s = 0; s < PL_COUNT(shapes); s++)
        for (size_t v = 0; v < typings; v++) {
            pl_dtype dtype = dtypes[v / 3], kv_dtype = (pl_dtype[]){dtype, PL_INT8, PL_E4M3}[v % 3];
            bool chosen = c->model ? dtype == c->model->dtype && kv_dtype == c->model->kv_dtype
                                   : c->every_type || v == (s + s / 3 * 3 + c->seed + c->ranks) % typings;
            for (size_t i = 0; i < PL_COUNT(checks) && chosen; i++) {
                PL_ASSERT(count < SUITE_MAX_CASES);
                suite_case *made = &cases[count];
                *made = (suite_case){.shape = shape_of(c, s, dtype, kv_dtype),
                                     .rig = s * typings + v + 1,
                                     .run = checks[i].run,
                                     .seed = c->seed};
                snprintf(made->name, sizeof made->name, "%s/%s%s/%s", shapes[s].name, pl_dtype_name(dtype),
                         (const char *[]){"", "+int8", "+fp8"}[v % 3], checks[i].name);
                for (const char *letter = made->name; *letter; letter++)
                    made->seed = pl_random_at(made->seed, (uint64_t)*letter);
                count += applies(c, s, i, kv_dtype) &&
                         (!c->only || fnmatch(c->only, made->name, FNM_EXTMATCH) == 0);
            }
        }
    return count;
}

/* Consecutive checks share a device, as a worker's steps do. */
static suite_verdict attempt(suite *s, const suite_case *c) {
    rig *r = &s->rig;
    if (s->open_rig != c->rig) {
        rig_close(r);
        bool far = c->run == kv_offsets_pass_32_bits && c->shape.device == PL_CUDA;
        s->open_rig = 0;
        size_t page_bytes = pl_cuda_sizes.page_bytes(c->shape.kv_dtype, &c->shape.attention[0]);
        if (!rig_open(r, &c->shape, far ? (FAR_PAGE + 2) * page_bytes : 0)) return SUITE_NO_ROOM;
    }
    s->open_rig = 0;
    for (uint32_t variant = 0; variant < rig_variants(&c->shape); variant++) {
        rig_begin_check(r, variant, c->seed);
        c->run(r);
        rig_end_check(r);
    }
    s->open_rig = c->rig;
    return SUITE_PASSED;
}

suite_verdict suite_run(suite *s, const suite_case *c) {
    s->rig.setting = &s->setting;
    if (setjmp(s->setting.escape) != 0) return SUITE_FAILED;
    return attempt(s, c);
}
