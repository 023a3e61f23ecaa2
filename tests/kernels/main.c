/* main.c: runs kernels/check as tests, on the back end that it is linked with.
 *     test_kernels_cpu [--ranks N] [--effort quick|full|large] [--only PATTERN] [--seed N]
 *                      [--gpu-kernels LIST] [--custom-all-reduce] [--dependent-launch]
 * The list is as plimsoll takes it, here or in PLIMSOLL_GPU_KERNELS, but there are no trials: `auto` is
 * `likeliest`. A test's name is SHAPE/DTYPE/WHAT, and PATTERN is as in bash, with extglob. Quick gives each
 * shape one type. The exit status is 77 if the device or instruction set is not there. It is rebuilt on
 * machines that have nothing but CUDA, so it prints as cmocka does without linking it. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/choice/candidates.h"
#include "kernels/check/suite.h"
#include "tests/kernels/team.h"

enum { EXIT_USAGE = 2, EXIT_SKIPPED = 77 };

static suite_choice options = {.device = TESTED_DEVICE, .effort = FULL, .far = true, .seed = 1};
static suite the_suite;

static bool allocated_nothing(pl_status *st) {
#ifdef TESTED_ON_EMULATOR /* a real GPU has other users, such as a sanitizer */
    size_t free_bytes = 0, at_start = the_suite.rig.free_bytes_at_start;
    return op->free_bytes(the_suite.rig.device, &free_bytes, st) &&
           (free_bytes == at_start ||
            pl_fail(st, PL_INTERNAL, "free memory went from %zu bytes to %zu", at_start, free_bytes));
#else
    (void)st;
    return true;
#endif
}

static suite_verdict run_case(const suite_case *c) {
    pl_status *failure = &the_suite.setting.failure;
    *failure = (pl_status){0};
    printf("[ RUN      ] %s\n", c->name);
    suite_verdict verdict = suite_run(&the_suite, c);
    if (verdict == SUITE_PASSED && !allocated_nothing(failure)) verdict = SUITE_FAILED;
    switch (verdict) {
    case SUITE_PASSED: printf("[       OK ] %s\n", c->name); break;
    case SUITE_NO_ROOM:
        printf("skipped: the GPU has too little memory for offsets this large\n[  SKIPPED ] %s\n", c->name);
        break;
    case SUITE_FAILED:
        fprintf(stderr, "rank %u: %s\n[  FAILED  ] %s\n", team_rank(), failure->text, c->name);
        if (team_ranks() > 1) _exit(1); /* it is out of step with the others */
    }
    return verdict;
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
        bool absent = listed || options.device == PL_CPU;
        fprintf(stderr, "%s: %s\n", absent ? "skipped" : "failed", listed ? "no GPU is visible" : st.text);
        return absent ? EXIT_SKIPPED : 1;
    }
    rig_team team = {.rank = team_rank(),
                     .broadcast = team_broadcast,
                     .agrees = team_agrees,
                     .fresh_comm_memory = team_fresh_comm_memory};
    the_suite.setting =
        (rig_setting){.team = &team, .ordinal = team_rank() % devices, .thorough = options.effort > QUICK};
    options.rank = team_rank();
    options.ranks = team_ranks();
    options.every_type = options.effort > QUICK;
    options.capability = infos[the_suite.setting.ordinal].capability;
    options.gpu.fp8_products = options.capability >= PL_FP8_CAPABILITY;
    if (options.device == PL_CUDA && devices < team_ranks()) share_a_gpu();
    printf("testing %s on %u rank(s), seed %llu\n", infos[0].name, team_ranks(),
           (unsigned long long)options.seed);

    static suite_case cases[SUITE_MAX_CASES];
    size_t count = suite_list(&options, cases);
    if (count == 0) {
        fprintf(stderr, "no test matches '%s'; try a pattern such as '*/bfloat16/attend*'\n", options.only);
        return EXIT_USAGE;
    }
    size_t passes = 0, failures = 0;
    for (size_t i = 0; i < count; i++) {
        suite_verdict verdict = run_case(&cases[i]);
        passes += verdict == SUITE_PASSED;
        failures += verdict == SUITE_FAILED;
    }
    printf("[  PASSED  ] %zu test(s).\n", passes);
    if (failures > 0) printf("[  FAILED  ] %zu test(s).\n", failures);
    rig_close(&the_suite.rig);
    the_suite.setting.team = NULL;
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

static bool read_kernels(const char *list, uint32_t switched_on) {
    pl_kernel_policy *policy = &options.gpu.kernels;
    pl_status st = {0};
    if (!pl_kernel_policy_read(list && *list ? list : "likeliest", policy, &st)) {
        fprintf(stderr, "%s\n", st.text);
        return false;
    }
    policy->timed = false;
    for (pl_cuda_candidate c = PL_CUDA_BASELINE; c < PL_CUDA_CANDIDATES; c++)
        if (switched_on & PL_CUDA_BIT(c) || pl_candidates[c].needs_proof)
            pl_kernel_policy_set(policy, c, (switched_on | policy->forced) & PL_CUDA_BIT(c));
    options.gpu.peer_sums =
        policy->forced & (PL_CUDA_BIT(PL_CUDA_CUSTOM_ALL_REDUCE) | PL_CUDA_BIT(PL_CUDA_SYMMETRIC_WINDOWS));
    return true;
}

int main(int argc, char **argv) {
    static const struct option flags[] = {{.name = "ranks", .has_arg = required_argument, .val = 'r'},
                                          {.name = "effort", .has_arg = required_argument, .val = 'e'},
                                          {.name = "only", .has_arg = required_argument, .val = 'o'},
                                          {.name = "seed", .has_arg = required_argument, .val = 's'},
                                          {.name = "gpu-kernels", .has_arg = required_argument, .val = 'k'},
                                          {.name = "custom-all-reduce", .has_arg = no_argument, .val = 'c'},
                                          {.name = "dependent-launch", .has_arg = no_argument, .val = 'd'},
                                          {0}};
    uint64_t ranks = 1;
    const char *kernels = getenv("PLIMSOLL_GPU_KERNELS");
    uint32_t switched_on = 0;
    bool ok = true;
    for (int flag = 0; ok && (flag = getopt_long(argc, argv, "", flags, NULL)) != -1;) {
        switch (flag) {
        case 'r': ok = parse_number(optarg, 1, 8, &ranks); break;
        case 's': ok = parse_number(optarg, 0, UINT32_MAX, &options.seed); break;
        case 'e': ok = parse_effort(optarg); break;
        case 'o': options.only = optarg; break;
        case 'k': kernels = optarg; break;
        case 'c': switched_on |= PL_CUDA_BIT(PL_CUDA_CUSTOM_ALL_REDUCE); break;
        case 'd': switched_on |= PL_CUDA_BIT(PL_CUDA_DEPENDENT_LAUNCH); break;
        default: ok = false;
        }
    }
    if (!ok || optind < argc || !read_kernels(kernels, switched_on)) {
        fprintf(stderr,
                "usage: %s [--ranks 1..8] [--effort quick|full|large] [--only PATTERN] [--seed N] "
                "[--gpu-kernels LIST] [--custom-all-reduce] [--dependent-launch]\n",
                argv[0]);
        return EXIT_USAGE;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    return team_run((uint32_t)ranks, rank_main);
}
