/* main.c: runs the kernel tests on the back end that it is linked with, for each shape and type.
 *     test_kernels_cpu [--ranks N] [--effort quick|full|large] [--only PATTERN] [--seed N]
 * A test's name is SHAPE/DTYPE/WHAT, and PATTERN may hold * and ?. With several ranks, only the tests that
 * depend on the others run. The exit status is 77 if the device or instruction set is not there. */
#include <fnmatch.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/size.h"
#include "tests/kernels/suite.h"
#include "tests/kernels/team.h"

enum { EXIT_USAGE = 2, EXIT_SKIPPED = 77, MAX_CASES = 2048 };

/* QUICK gives each shape one type, and FULL all. LARGE adds sizes that fill a real GPU. */
typedef enum { QUICK, FULL, LARGE } effort_level;

/* What a shape is for, and so which tests run on it. */
enum {
    LAYERS = 1,
    CACHE = 2,
    HEAD = 4,
    BASICS = 8,
    INVARIANCE = 16,
    FAR = 32,
    EXPERTS = 64,
    CODES = 128,
    ALL = LAYERS | CACHE | HEAD
};

/* Every head size has kernels of its own. The other sizes fall just off the tiles that kernels use. */
static const struct {
    const char *name;
    unsigned uses;
    effort_level effort;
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
    {"few_experts", EXPERTS, QUICK, false, 48, 1, 1, 16, 16, true, 16, 37, 4},
    {"many_experts", EXPERTS, QUICK, false, 32, 1, 1, 16, 48, true, 16, 35, 4},
    {"coded", CODES, QUICK, false, 80, 1, 1, 16, 288, true, 16, 67, 4},
    {"far", FAR, QUICK, false, 16, 32, 32, 128, 16, true, 16, 16, 2},
    {"wide", LAYERS, FULL, true, 1104, 2, 1, 64, 528, true, 50, 41, 4},
    {"wordy", HEAD, FULL, true, 32, 1, 1, 16, 16, true, 17011, 35, 19},
    {"large", ALL, LARGE, true, 4096, 8, 2, 128, 1040, true, 1501, 200, 140},
    {"vast", HEAD, LARGE, true, 64, 1, 1, 16, 16, true, 151936, 70, 40},
};

#define TEST(function) #function, function

static const struct {
    const char *name;
    void (*run)(rig *r);
    unsigned use;
    bool shared;
} tests[] = {
    {TEST(copies_take_any_alignment), BASICS, false},
    {TEST(fences_follow_their_work), BASICS, false},
    {TEST(the_second_queue_awaits_the_first), BASICS, false},
    {TEST(vectors_are_placed_in_pieces), BASICS, false},
    {TEST(matrices_are_placed_in_pieces), LAYERS, false},
    {TEST(embed_finds_tokens_and_positions), LAYERS, true},
    {TEST(angles_hold_at_far_positions), LAYERS, false},
    {TEST(reduce_norm_sums_over_ranks), LAYERS, true},
    {TEST(the_residual_outgrows_fp16), LAYERS, true},
    {TEST(expand_activates), LAYERS, true},
    {TEST(project_multiplies), LAYERS, true},
    {TEST(quantised_matrices_multiply), CODES, false},
    {TEST(experts_are_chosen_and_mixed), EXPERTS, false},
    {TEST(attend_keeps_to_its_window), CACHE, false},
    {TEST(qkv_rotates_and_caches), CACHE, true},
    {TEST(attend_reads_paged_contexts), CACHE, false},
    {TEST(kv_offsets_pass_32_bits), FAR, false},
    {TEST(logits_are_gathered), HEAD, true},
    {TEST(score_walks_the_vocabulary), HEAD, true},
    {TEST(nan_spoils_its_own_row_alone), HEAD, true},
    {TEST(sample_follows_its_definition), HEAD, true},
    {TEST(sample_reports_impossible_rows), HEAD, false},
    {TEST(draws_have_the_right_distribution), BASICS, false},
    {TEST(bits_depend_on_the_request_alone), INVARIANCE, true},
};

typedef struct {
    char name[96];
    size_t shape, test;
    pl_dtype dtype, kv_dtype;
} test_case;

static const pl_device_kind device = TESTED_DEVICE;
static struct {
    effort_level effort;
    const char *only;
    uint64_t seed;
    uint32_t ordinal;
} options = {.effort = FULL, .only = "*", .seed = 1};

static rig the_rig;
static const test_case *opened_for;
static bool last_case_failed;

static pl_shape shape_of(const test_case *c) {
    uint32_t ranks = team_ranks(), vocab = shapes[c->shape].vocab;
    uint32_t stride = (uint32_t)pl_round_up(pl_ceil_div(vocab, ranks), PL_MATRIX_UNIT);
    uint32_t first = PL_MIN(vocab, team_rank() * stride);
    bool idle = c->shape == 0 && ranks > 1 && team_rank() == ranks - 1;
    uint32_t expert_width = shapes[c->shape].uses & EXPERTS ? shapes[c->shape].mlp_width : 0;
    return (pl_shape){.device = device,
                      .dtype = c->dtype,
                      .kv_dtype = c->kv_dtype,
                      .ranks = ranks,
                      .threads =
                          device == PL_CPU ? 1 + (uint32_t)(c->shape + c->dtype) % (ranks > 1 ? 2 : 3) : 0,
                      .hidden = shapes[c->shape].hidden,
                      .heads = idle ? 0 : shapes[c->shape].heads,
                      .kv_heads = idle ? 0 : shapes[c->shape].kv_heads,
                      .head_stride = shapes[c->shape].head_stride,
                      .mlp_width = idle ? 0 : shapes[c->shape].mlp_width,
                      .experts = expert_width > 16 ? 40 : expert_width / 4,
                      .experts_used = expert_width / 8,
                      .expert_width = expert_width,
                      .gated = shapes[c->shape].gated,
                      .vocab = vocab,
                      .vocab_stride = stride,
                      .vocab_first = first,
                      .vocab_count = PL_MIN(stride, vocab - first),
                      .max_rows = shapes[c->shape].max_rows,
                      .max_spans = shapes[c->shape].max_spans};
}

/* Tests in a row share a device, as a worker's steps do. */
static bool open_for(const test_case *c) {
    const test_case *last = opened_for;
    if (last && !last_case_failed && last->shape == c->shape && last->dtype == c->dtype &&
        last->kv_dtype == c->kv_dtype)
        return true;
    opened_for = NULL;
    rig_close(&the_rig);
    pl_shape shape = shape_of(c);
    bool far = tests[c->test].use == FAR && device == PL_CUDA;
    if (!rig_open(&the_rig, &shape, options.ordinal,
                  far ? (FAR_PAGE + 2) * pl_cuda_sizes.page_bytes(&shape) : 0))
        return false;
    the_rig.thorough = options.effort >= FULL;
    opened_for = c;
    return true;
}

/* A rank that has failed is out of step with the others. */
static int leave_if_out_of_step(void **state) {
    (void)state;
    if (last_case_failed && team_ranks() > 1) _exit(1);
    return 0;
}

static void expect_no_allocation(void) {
#ifdef TESTED_ON_EMULATOR /* a real GPU has other users, such as a sanitizer */
    pl_status st = {0};
    size_t free_bytes = 0;
    assert_succeeds(op->free_bytes(the_rig.device, &free_bytes, &st), st);
    assert_int_equal(free_bytes, the_rig.free_bytes_at_start);
#endif
}

static void run_case(void **state) {
    const test_case *c = *state;
    leave_if_out_of_step(NULL);
    if (last_case_failed) opened_for = NULL;
    bool fits = open_for(c);
    last_case_failed = fits;
    if (!fits) {
        print_message("skipped: the GPU has too little memory for offsets this large\n");
        skip();
    }
    uint64_t seed = options.seed;
    for (const char *letter = c->name; *letter; letter++) seed = pl_random_at(seed, (uint64_t)*letter);
    rig_begin_test(&the_rig, seed);
    tests[c->test].run(&the_rig);
    rig_end_test(&the_rig);
    expect_no_allocation();
    last_case_failed = false;
}

static bool applies(const test_case *c) {
    unsigned use = tests[c->test].use;
    if (!(use & shapes[c->shape].uses) || shapes[c->shape].effort > options.effort) return false;
    if (team_ranks() > 1 && !(shapes[c->shape].shared && tests[c->test].shared)) return false;
    if (use == INVARIANCE && device != PL_CPU) return false;
    if (tests[c->test].run == the_second_queue_awaits_the_first && !op->set_aside) return false;
    bool repeats = options.effort > QUICK && c->kv_dtype == PL_INT8 && !(use & (CACHE | FAR | INVARIANCE));
    return !repeats && fnmatch(options.only, c->name, 0) == 0;
}

static size_t list_cases(test_case *cases, bool has_bf16) {
    const pl_dtype dtypes[] = {PL_F16, PL_BF16, PL_F32};
    size_t count = 0, variants = device == PL_CPU ? 6 : has_bf16 ? 4 : 2;
    for (size_t s = 0; s < PL_COUNT(shapes); s++)
        for (size_t v = 0; v < variants; v++) {
            if (options.effort == QUICK && v != (3 * s + s / 2 + options.seed + team_ranks()) % variants)
                continue;
            for (size_t t = 0; t < PL_COUNT(tests); t++) {
                PL_ASSERT(count < MAX_CASES);
                test_case *c = &cases[count];
                *c = (test_case){.shape = s, .test = t, dtypes[v / 2], v % 2 ? PL_INT8 : dtypes[v / 2]};
                snprintf(c->name, sizeof c->name, "%s/%s%s/%s", shapes[s].name, pl_dtype_name(c->dtype),
                         v % 2 ? "+int8" : "", tests[t].name);
                count += applies(c);
            }
        }
    return count;
}

/* NCCL refuses two ranks on one GPU, unless they seem to be on different hosts. */
static void share_a_gpu(void) {
    char host[32];
    snprintf(host, sizeof host, "plimsoll-rank-%u", team_rank());
    setenv("NCCL_HOSTID", host, 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
    setenv("NCCL_NVLS_ENABLE", "0", 1);
    setenv("NCCL_MAX_CTAS", "2", 1);
}

static int rank_main(void) {
    pl_device_info infos[PL_MAX_RANKS];
    uint32_t devices = 0;
    pl_status st = {0};
    bool listed = op->list(infos, PL_COUNT(infos), &devices, &st);
    if (!listed || devices == 0) {
        bool absent = listed || device == PL_CPU;
        fprintf(stderr, "%s: %s\n", absent ? "skipped" : "failed", listed ? "no GPU is visible" : st.text);
        return absent ? EXIT_SKIPPED : 1;
    }
    options.ordinal = team_rank() % devices;
    if (device == PL_CUDA && devices < team_ranks()) share_a_gpu();
    printf("testing %s on %u rank(s), seed %llu\n", infos[0].name, team_ranks(),
           (unsigned long long)options.seed);

    static test_case cases[MAX_CASES];
    static struct CMUnitTest units[MAX_CASES];
    size_t count = list_cases(cases, infos[options.ordinal].capability >= 80);
    if (count == 0) {
        fprintf(stderr, "no test matches '%s'; try a pattern such as '*/bfloat16/attend*'\n", options.only);
        return EXIT_USAGE;
    }
    for (size_t i = 0; i < count; i++)
        units[i] =
            (struct CMUnitTest){.name = cases[i].name, .test_func = run_case, .initial_state = &cases[i]};
    int failures = _cmocka_run_group_tests("kernels", units, count, NULL, leave_if_out_of_step);
    rig_close(&the_rig);
    return failures > 0;
}

static bool parse_number(const char *text, uint64_t lowest, uint64_t highest, uint64_t *number) {
    char *end = NULL;
    *number = strtoull(text, &end, 10);
    return end != text && !*end && *number >= lowest && *number <= highest;
}

static bool parse_effort(const char *text) {
    static const char *const names[] = {"quick", "full", "large"};
    for (options.effort = QUICK; options.effort < LARGE && strcmp(text, names[options.effort]);)
        options.effort++;
    return strcmp(text, names[options.effort]) == 0;
}

int main(int argc, char **argv) {
    static const struct option flags[] = {{"ranks", required_argument, NULL, 'r'},
                                          {"effort", required_argument, NULL, 'e'},
                                          {"only", required_argument, NULL, 'o'},
                                          {"seed", required_argument, NULL, 's'},
                                          {0}};
    uint64_t ranks = 1;
    bool ok = true;
    for (int flag = 0; ok && (flag = getopt_long(argc, argv, "", flags, NULL)) != -1;) {
        switch (flag) {
        case 'r': ok = parse_number(optarg, 1, 8, &ranks); break;
        case 's': ok = parse_number(optarg, 0, UINT32_MAX, &options.seed); break;
        case 'e': ok = parse_effort(optarg); break;
        case 'o': options.only = optarg; break;
        default: ok = false;
        }
    }
    if (!ok || optind < argc) {
        fprintf(stderr, "usage: %s [--ranks 1..8] [--effort quick|full|large] [--only PATTERN] [--seed N]\n",
                argv[0]);
        return EXIT_USAGE;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    return team_run((uint32_t)ranks, rank_main);
}
