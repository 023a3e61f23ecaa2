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
    ALL = LAYERS | CACHE | HEAD
};

/* Every head size has kernels of its own. The other sizes fall just off the tiles that kernels use. */
static const struct {
    const char *name;
    unsigned uses;
    suite_effort effort;
    bool shared; /* also runs on several ranks, where the last has no heads and no MLP if it is `tiny` */
    uint32_t hidden, heads, kv_heads, head_stride, mlp_width, gated, vocab, max_rows, max_spans;
} shapes[] = {
    {"tiny", ALL | BASICS, QUICK, true, 16, 1, 1, 16, 48, false, 13, 37, 34},
    {"grouped", ALL | INVARIANCE, QUICK, true, 80, 6, 2, 32, 112, true, 1003, 47, 5},
    {"head64", ALL, QUICK, false, 144, 3, 3, 64, 176, false, 97, 40, 4},
    {"head80", CACHE | INVARIANCE, QUICK, false, 48, 2, 1, 80, 80, false, 300, 70, 4},
    {"head96", CACHE, QUICK, false, 32, 1, 1, 96, 16, true, 16, 33, 4},
    {"head128", CACHE, QUICK, false, 32, 4, 1, 128, 16, true, 16, 35, 4},
    {"head256", CACHE, QUICK, false, 16, 2, 1, 256, 16, false, 16, 34, 4},
    {"one_kv_head", CACHE, QUICK, false, 16, 19, 1, 16, 16, true, 16, 34, 4},
    {"few_experts", EXPERTS, QUICK, false, 48, 1, 1, 16, 16, true, 16, 100, 4},
    {"many_experts", EXPERTS, QUICK, false, 32, 1, 1, 16, 48, true, 16, 35, 4},
    {"coded", CODES, QUICK, false, 80, 1, 1, 16, 288, true, 16, 67, 4},
    {"fp8", FP8, QUICK, false, 48, 1, 1, 16, 144, true, 16, PL_FP8_PRODUCT_ROWS + 14, 4},
    {"tall", LAYERS, QUICK, false, 144, 1, 1, 16, 272, true, 16, 133, 4},
    {"tall_qkv", QKV, QUICK, false, 32, 2, 1, 16, 16, true, 16, 300, 4},
    {"far", FAR, QUICK, false, 16, 32, 32, 128, 16, true, 16, 16, 2},
    {"wide", LAYERS, FULL, true, 1104, 2, 1, 64, 528, true, 50, 41, 4},
    {"wordy", HEAD, FULL, true, 32, 1, 1, 16, 16, true, 17011, 35, 19},
    {"large", ALL, LARGE, true, 4096, 8, 2, 128, 1040, true, 1501, 200, 140},
    {"vast", HEAD, LARGE, true, 64, 1, 1, 16, 16, true, 151936, 70, 40},
};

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
    {CHECK(the_residual_outgrows_fp16), LAYERS, true},
    {CHECK(expand_activates), LAYERS, true},
    {CHECK(project_multiplies), LAYERS, true},
    {CHECK(quantised_matrices_multiply), CODES, false},
    {CHECK(fp8_products_multiply), FP8, false},
    {CHECK(experts_are_chosen_and_mixed), EXPERTS, false},
    {CHECK(attend_keeps_to_its_window), CACHE, false},
    {CHECK(qkv_rotates_and_caches), CACHE | QKV, true},
    {CHECK(attend_reads_paged_contexts), CACHE, false},
    {CHECK(kv_offsets_pass_32_bits), FAR, false},
    {CHECK(logits_are_gathered), HEAD, true},
    {CHECK(score_walks_the_vocabulary), HEAD, true},
    {CHECK(nan_spoils_its_own_row_alone), HEAD, true},
    {CHECK(sample_follows_its_definition), HEAD, true},
    {CHECK(sample_reports_impossible_rows), HEAD, false},
    {CHECK(draws_have_the_right_distribution), BASICS, false},
    {CHECK(bits_depend_on_the_request_alone), INVARIANCE, true},
};

static pl_shape shape_of(const suite_choice *c, size_t index, pl_dtype dtype, pl_dtype kv_dtype) {
    uint32_t vocab = shapes[index].vocab;
    uint32_t stride = (uint32_t)pl_round_up(pl_ceil_div(vocab, c->ranks), PL_MATRIX_UNIT);
    uint32_t first = PL_MIN(vocab, c->rank * stride);
    bool idle = index == 0 && c->ranks > 1 && c->rank == c->ranks - 1;
    uint32_t expert_width = shapes[index].uses & EXPERTS ? shapes[index].mlp_width : 0;
    return (pl_shape){.device = c->device,
                      .dtype = dtype,
                      .kv_dtype = kv_dtype,
                      .ranks = c->ranks,
                      .threads =
                          c->device == PL_CPU ? 1 + (uint32_t)(index + dtype) % (c->ranks > 1 ? 2 : 3) : 0,
                      .gpu = c->gpu,
                      .hidden = shapes[index].hidden,
                      .heads = idle ? 0 : shapes[index].heads,
                      .kv_heads = idle ? 0 : shapes[index].kv_heads,
                      .head_stride = c->model && shapes[index].uses & CACHE ? c->model->head_stride
                                                                            : shapes[index].head_stride,
                      .mlp_width = idle ? 0 : shapes[index].mlp_width,
                      .experts = expert_width > 16 ? 40 : expert_width / 4,
                      .experts_used = expert_width / 8,
                      .expert_width = expert_width,
                      .reorders = shapes[index].uses & CODES,
                      .gated = shapes[index].gated,
                      .vocab = vocab,
                      .vocab_stride = stride,
                      .vocab_first = first,
                      .vocab_count = PL_MIN(stride, vocab - first),
                      .max_rows = shapes[index].max_rows,
                      .max_spans = shapes[index].max_spans};
}

/* The fewest shapes that reach all of a model's kernels. */
static unsigned uses_for_model(const suite_choice *c, const char *shape) {
    const struct {
        const char *shape;
        unsigned uses;
    } needs[] = {{"grouped", CACHE | HEAD},
                 {"tall", LAYERS},
                 {"tall_qkv", QKV},
                 {"few_experts", c->model->experts ? EXPERTS : 0},
                 {"coded", c->coded ? CODES : 0},
                 {"fp8", FP8}};
    for (size_t i = 0; i < PL_COUNT(needs); i++)
        if (strcmp(shape, needs[i].shape) == 0) return needs[i].uses;
    return 0;
}

static bool applies(const suite_choice *c, size_t shape, size_t check, pl_dtype kv_dtype) {
    unsigned use = checks[check].use;
    if (c->model) return use & uses_for_model(c, shapes[shape].name) && (use != FP8 || c->gpu.fp8_products);
    if (!(use & shapes[shape].uses) || shapes[shape].effort > c->effort) return false;
    if (c->ranks > 1 && !(shapes[shape].shared && checks[check].shared)) return false;
    if ((use == INVARIANCE && c->device != PL_CPU) || (use == FP8 && !c->gpu.fp8_products) ||
        (use == FAR && !c->far))
        return false;
    if (checks[check].run == the_second_queue_awaits_the_first && !op->set_aside) return false;
    return !c->every_type || kv_dtype != PL_INT8 || use & (CACHE | FAR | INVARIANCE);
}

size_t suite_list(const suite_choice *c, suite_case cases[SUITE_MAX_CASES]) {
    const pl_dtype dtypes[] = {PL_F16, PL_BF16, PL_F32};
    size_t count = 0, variants = c->device == PL_CPU ? 6 : c->capability >= 80 ? 4 : 2;
    for (size_t s = 0; s < PL_COUNT(shapes); s++)
        for (size_t v = 0; v < variants; v++) {
            pl_dtype dtype = dtypes[v / 2], kv_dtype = v % 2 ? PL_INT8 : dtype;
            bool chosen = c->model ? dtype == c->model->dtype && kv_dtype == c->model->kv_dtype
                                   : c->every_type || v == (3 * s + s / 2 + c->seed + c->ranks) % variants;
            for (size_t i = 0; i < PL_COUNT(checks) && chosen; i++) {
                PL_ASSERT(count < SUITE_MAX_CASES);
                suite_case *made = &cases[count];
                *made = (suite_case){.shape = shape_of(c, s, dtype, kv_dtype),
                                     .rig = s * variants + v + 1,
                                     .run = checks[i].run,
                                     .seed = c->seed};
                snprintf(made->name, sizeof made->name, "%s/%s%s/%s", shapes[s].name, pl_dtype_name(dtype),
                         v % 2 ? "+int8" : "", checks[i].name);
                for (const char *letter = made->name; *letter; letter++)
                    made->seed = pl_random_at(made->seed, (uint64_t)*letter);
                count += applies(c, s, i, kv_dtype) &&
                         (!c->only || fnmatch(c->only, made->name, FNM_EXTMATCH) == 0);
            }
        }
    return count;
}

/* Checks in a row share a device, as a worker's steps do. */
static suite_verdict attempt(suite *s, const suite_case *c) {
    rig *r = &s->rig;
    if (s->open_rig != c->rig) {
        rig_close(r);
        bool far = c->run == kv_offsets_pass_32_bits && c->shape.device == PL_CUDA;
        s->open_rig = 0;
        if (!rig_open(r, &c->shape, far ? (FAR_PAGE + 2) * pl_cuda_sizes.page_bytes(&c->shape) : 0))
            return SUITE_NO_ROOM;
    }
    s->open_rig = 0;
    rig_begin_check(r, c->seed);
    c->run(r);
    rig_end_check(r);
    s->open_rig = c->rig;
    return SUITE_PASSED;
}

suite_verdict suite_run(suite *s, const suite_case *c) {
    s->rig.setting = &s->setting;
    if (setjmp(s->setting.escape) != 0) return SUITE_FAILED;
    return attempt(s, c);
}
