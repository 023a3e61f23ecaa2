#include "tests/emulator/core/settings.h"

#include <ctype.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/size.h"
#include "tests/emulator/core/report.h"

static pl_emu_machine machine;

static const char *variable(const char *name, const char *otherwise) {
    const char *text = getenv(name);
    return text && *text ? text : otherwise;
}

/* Reads the digits at `*text`, and moves past them. */
static bool take_number(char **text, uint64_t *number) {
    if (!isdigit((unsigned char)**text)) return false;
    *number = strtoull(*text, text, 10);
    return true;
}

static bool take_word(char **text, const char *word) {
    if (strncmp(*text, word, strlen(word)) != 0) return false;
    *text += strlen(word);
    return true;
}

static double number_variable(const char *name, double otherwise, double least, double most) {
    const char *text = variable(name, NULL);
    if (!text) return otherwise;
    char *end = NULL;
    double value = strtod(text, &end);
    pl_emu_require(!*end && value >= least && value <= most, "%s=%s is not a number from %g to %g", name,
                   text, least, most);
    return value;
}

/* Gives each item of a comma-separated list to `add`, and returns whether it took them all. */
static bool add_each(const char *list, bool (*add)(char *item)) {
    char *copy = memcpy(pl_emu_zeroed(strlen(list) + 1), list, strlen(list));
    bool ok = true;
    for (char *rest = copy; ok && rest;) ok = add(strsep(&rest, ","));
    free(copy);
    return ok;
}

static bool add_gpus(char *item) {
    uint64_t count = 1;
    if (strchr(item, 'x') && !(take_number(&item, &count) && take_word(&item, "x"))) return false;
    size_t bytes = 0;
    if (!pl_size_parse(item, &bytes) || count > (uint64_t)(PL_EMU_MAX_GPUS - machine.gpus)) return false;
    while (count-- > 0) machine.total_bytes[machine.gpus++] = bytes;
    return true;
}

static int gpu_named(char *item) {
    int found = -1;
    uint64_t index = 0;
    if (take_number(&item, &index)) return !*item && index < (uint64_t)machine.gpus ? (int)index : -1;
    for (int gpu = 0; gpu < machine.gpus && strlen(item) > strlen("GPU-"); gpu++) {
        char uuid[48];
        snprintf(uuid, sizeof uuid, PL_EMU_UUID_FORMAT, gpu);
        if (strncmp(uuid, item, strlen(item)) != 0) continue;
        if (found >= 0) return -1; /* a prefix must name one GPU */
        found = gpu;
    }
    return found;
}

/* As with the driver, the list ends at the first entry that names no GPU, and a repeat spoils all of it. */
static bool add_visible(char *item) {
    bool slice = !strncmp(item, "MIG-", strlen("MIG-"));
    if (slice) memcpy(item, "GPU", sizeof "GPU" - 1);
    int gpu = gpu_named(item);
    if (slice && gpu >= 0) {
        machine.sliced[gpu] = true;
        machine.total_bytes[gpu] /= 8;
    }
    for (int ordinal = 0; ordinal < machine.visible; ordinal++)
        if (machine.gpu_of_ordinal[ordinal] == gpu) machine.visible = 0, gpu = -1;
    if (gpu >= 0) machine.gpu_of_ordinal[machine.visible++] = gpu;
    return gpu >= 0;
}

static bool add_nvlink(char *item) {
    uint64_t a = 0, b = 0;
    if (!take_number(&item, &a) || !take_word(&item, "-") || !take_number(&item, &b) || *item ||
        PL_MAX(a, b) >= (uint64_t)machine.gpus)
        return false;
    machine.nvlinks[a][b] = machine.nvlinks[b][a] = true;
    return true;
}

static bool take_scope(char **text, const char *word, int *scope) {
    uint64_t number = 0;
    if (!take_word(text, word)) return true;
    if (!take_number(text, &number) || number > INT32_MAX) return false;
    *scope = (int)number;
    return true;
}

/* KIND:CALL:N[+][@gpuN][@rankN] */
static bool add_rule(char *item) {
    pl_emu_fault_rule rule = {.gpu = -1, .rank = -1};
    rule.fault = take_word(&item, "fail:")      ? PL_EMU_FAIL
                 : take_word(&item, "stall:")   ? PL_EMU_STALL
                 : take_word(&item, "break:")   ? PL_EMU_BREAK
                 : take_word(&item, "corrupt:") ? PL_EMU_CORRUPT
                 : take_word(&item, "skip:")    ? PL_EMU_SKIP
                 : take_word(&item, "skew:")    ? PL_EMU_SKEW
                                                : PL_EMU_NO_FAULT;
    snprintf(rule.call, sizeof rule.call, "%s", strsep(&item, ":"));
    if (!rule.fault || !item || !take_number(&item, &rule.first) || rule.first == 0) return false;
    rule.last = take_word(&item, "+") ? UINT64_MAX : rule.first;
    if (!take_scope(&item, "@gpu", &rule.gpu) || !take_scope(&item, "@rank", &rule.rank)) return false;
    if (*item || machine.rule_count == PL_EMU_MAX_FAULTS) return false;
    machine.rules[machine.rule_count++] = rule;
    return true;
}

/* CALL=MICROSECONDS[@gpuN] */
static bool add_duration(char *item) {
    pl_emu_duration duration = {.gpu = -1};
    uint64_t microseconds = 0;
    snprintf(duration.call, sizeof duration.call, "%s", strsep(&item, "="));
    if (!*duration.call || !item || !take_number(&item, &microseconds) || microseconds > INT32_MAX ||
        !take_scope(&item, "@gpu", &duration.gpu) || *item || machine.duration_count == PL_EMU_MAX_DURATIONS)
        return false;
    duration.ns = (int64_t)microseconds * 1000;
    machine.durations[machine.duration_count++] = duration;
    return true;
}

static bool add_fault(char *item) {
    if (!strcmp(item, "no-device"))
        machine.visible = 0;
    else if (!strcmp(item, "no-driver"))
        machine.no_driver = true;
    else if (!strcmp(item, "old-driver"))
        machine.old_driver = true;
    else if (!strcmp(item, "no-algorithm"))
        machine.no_algorithm = true;
    else if (!strcmp(item, "old-cublaslt"))
        machine.old_cublaslt = true;
    else if (!strcmp(item, "no-peer-access"))
        machine.no_peer_access = true;
    else if (!strcmp(item, "no-numa"))
        machine.no_numa = true;
    else if (!strcmp(item, "old-nccl"))
        machine.old_nccl = true;
    else if (!strcmp(item, "wrong-windows"))
        machine.wrong_windows = true;
    else if (!strcmp(item, "no-nvls"))
        machine.no_nvls = true;
    else if (!strcmp(item, "wrong-mma"))
        machine.wrong_mma = true;
    else
        return add_rule(item);
    return true;
}

static void read_capability(void) {
    static const struct {
        const char *name;
        int capability;
        size_t shared_kib;
    } known[] = {{"7.0", 70, 96}, {"7.5", 75, 64},  {"8.0", 80, 163},   {"8.6", 86, 99},
                 {"8.9", 89, 99}, {"9.0", 90, 227}, {"10.0", 100, 227}, {"12.0", 120, 99}};
    const char *text = variable("EMULATED_GPU_CAPABILITY", "9.0");
    for (size_t i = 0; i < PL_COUNT(known); i++) {
        if (strcmp(text, known[i].name) != 0) continue;
        machine.capability = known[i].capability;
        machine.block_shared_bytes = known[i].shared_kib * PL_KIB;
        return;
    }
    pl_emu_violation("EMULATED_GPU_CAPABILITY=%s is none of 7.0, 7.5, 8.0, 8.6, 8.9, 9.0, 10.0 and 12.0",
                     text);
}

static void read_environment(void) {
    const char *gpus = variable("EMULATED_GPUS", "2x1GiB");
    pl_emu_require(add_each(gpus, add_gpus),
                   "EMULATED_GPUS=%s is not up to %d GPUs, as in 2x1GiB or 96MiB,32MiB", gpus,
                   PL_EMU_MAX_GPUS);

    const char *nvlinks = variable("EMULATED_GPU_NVLINKS", NULL);
    pl_emu_require(!nvlinks || add_each(nvlinks, add_nvlink),
                   "EMULATED_GPU_NVLINKS=%s is not a list of pairs such as 0-1,2-3", nvlinks);

    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible) add_each(visible, add_visible);
    for (int gpu = 0; !visible && gpu < machine.gpus; gpu++) machine.gpu_of_ordinal[machine.visible++] = gpu;

    const char *faults = variable("EMULATED_GPU_FAULTS", NULL);
    pl_emu_require(!faults || add_each(faults, add_fault),
                   "EMULATED_GPU_FAULTS=%s is not a list such as fail:cudaMalloc:2@gpu1,no-algorithm",
                   faults);

    const char *durations = variable("EMULATED_GPU_DURATIONS", NULL);
    pl_emu_require(!durations || add_each(durations, add_duration),
                   "EMULATED_GPU_DURATIONS=%s is not a list such as cublasLtMatmul=50,norm_kernel=5@gpu1",
                   durations);

    read_capability();
    machine.code_capability = (int)number_variable("EMULATED_GPU_CODE", machine.capability, 50, 120);
    for (int gpu = 0; gpu < machine.gpus; gpu++) {
        /* Cards have about five for each GiB, and the plan's estimate of a context counts on that. */
        size_t usual = PL_MIN(pl_ceil_div(machine.total_bytes[gpu], PL_GIB / 5), 132);
        machine.multiprocessors[gpu] =
            (int)number_variable("EMULATED_GPU_MULTIPROCESSORS", (double)usual, 1, 1024);
    }
    const char *pin_limit = variable("EMULATED_GPU_PIN_LIMIT", NULL);
    machine.pin_limit_bytes = SIZE_MAX;
    pl_emu_require(!pin_limit || pl_size_parse(pin_limit, &machine.pin_limit_bytes),
                   "EMULATED_GPU_PIN_LIMIT=%s is not a size such as 4MiB", pin_limit);
    machine.overhead = number_variable("EMULATED_GPU_OVERHEAD", -1, 0, 1024);
    machine.seed = (uint64_t)number_variable("EMULATED_GPU_SEED", 1, 0, 1e15);
    machine.counts_traffic = number_variable("EMULATED_GPU_TRAFFIC", 0, 0, 1) != 0;
    machine.log_path = variable("EMULATED_GPU_LOG", NULL);
    machine.ledger_path = variable("EMULATED_GPU_LEDGER", NULL);
}

const pl_emu_machine *pl_emu_settings(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_environment);
    return &machine;
}
