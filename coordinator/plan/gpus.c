/* gpus.c: the table of known GPUs, the parser of --gpus, and the estimate of the reserve. */
#include "coordinator/plan/gpus.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/buffer.h"
#include "common/base/size.h"

typedef struct {
    const char *name;
    uint32_t total_mib; /* the least that CUDA has been seen to report, which is below the name's figure */
    uint32_t capability;
    uint32_t sms;           /* streaming multiprocessors */
    uint32_t gb_per_second; /* its memory's bandwidth */
} known_gpu;

static const known_gpu known_gpus[] = {
    {.name = "T4", .total_mib = 14912, .capability = 75, .sms = 40, .gb_per_second = 320},
    {.name = "V100-16GB", .total_mib = 16130, .capability = 70, .sms = 80, .gb_per_second = 900},
    {.name = "V100-32GB", .total_mib = 32494, .capability = 70, .sms = 80, .gb_per_second = 900},
    /* No report of this size was found, so it is taken to be 200 MiB under the nominal one. */
    {.name = "RTX-A2000-4GB", .total_mib = 3896, .capability = 86, .sms = 20, .gb_per_second = 176},
    {.name = "A10G", .total_mib = 22587, .capability = 86, .sms = 80, .gb_per_second = 600},
    {.name = "L4", .total_mib = 22565, .capability = 89, .sms = 58, .gb_per_second = 300},
    {.name = "L40S", .total_mib = 45589, .capability = 89, .sms = 142, .gb_per_second = 864},
    {.name = "RTX-3090", .total_mib = 24121, .capability = 86, .sms = 82, .gb_per_second = 936},
    {.name = "RTX-4090", .total_mib = 24080, .capability = 89, .sms = 128, .gb_per_second = 1008},
    {.name = "RTX-5090", .total_mib = 32109, .capability = 120, .sms = 170, .gb_per_second = 1792},
    {.name = "A100-40GB", .total_mib = 40326, .capability = 80, .sms = 108, .gb_per_second = 1555},
    {.name = "A100-80GB", .total_mib = 81151, .capability = 80, .sms = 108, .gb_per_second = 1935},
    {.name = "A800-80GB", .total_mib = 81051, .capability = 80, .sms = 108, .gb_per_second = 1935},
    {.name = "H100-80GB", .total_mib = 81079, .capability = 90, .sms = 132, .gb_per_second = 3350},
    {.name = "H200", .total_mib = 143155, .capability = 90, .sms = 132, .gb_per_second = 4800},
    {.name = "B200", .total_mib = 182631, .capability = 100, .sms = 148, .gb_per_second = 7700},
};

/* Keeps only the letters and digits, in lower case, and drops a leading "rtx". */
static void normalise_name(const char *name, char out[64]) {
    size_t n = 0;
    for (; *name && n < 63; name++)
        if (isalnum((unsigned char)*name)) out[n++] = (char)tolower((unsigned char)*name);
    out[n] = '\0';
    if (strncmp(out, "rtx", 3) == 0) memmove(out, out + 3, n - 2);
}

/* "H100" finds H100-80GB, but "A100" finds nothing, since there are two. */
static const known_gpu *find_by_name(const char *name) {
    char wanted[64];
    normalise_name(name, wanted);
    size_t length = strlen(wanted);
    const known_gpu *found = NULL;
    size_t matches = 0;
    for (size_t i = 0; i < PL_COUNT(known_gpus); i++) {
        char whole[64];
        normalise_name(known_gpus[i].name, whole);
        if (strcmp(whole, wanted) == 0) return &known_gpus[i];
        const char *size = strrchr(known_gpus[i].name, '-');
        if (size && strstr(size, "GB") && strlen(whole) == length + strlen(size + 1) &&
            strncmp(whole, wanted, length) == 0) {
            found = &known_gpus[i];
            matches++;
        }
    }
    return matches == 1 ? found : NULL;
}

static const known_gpu *find_nearest(size_t total_bytes, uint32_t capability) {
    const known_gpu *best = known_gpus;
    double best_distance = INFINITY;
    for (size_t i = 0; i < PL_COUNT(known_gpus); i++) {
        double distance = fabs(log((double)total_bytes / (double)(known_gpus[i].total_mib * PL_MIB)));
        if (known_gpus[i].capability != capability) distance += 0.5;
        if (distance < best_distance) {
            best = &known_gpus[i];
            best_distance = distance;
        }
    }
    return best;
}

static bool fail_unknown(const char *name, pl_status *st) {
    pl_buffer names = {0};
    for (size_t i = 0; i < PL_COUNT(known_gpus); i++)
        pl_buffer_printf(&names, "%s%s", i ? ", " : "", known_gpus[i].name);
    pl_fail(st, PL_INVALID, "--gpus: '%s' is not a known GPU; give a size such as 24GiB, or one of %s", name,
            pl_buffer_text(&names));
    pl_buffer_free(&names);
    return false;
}

static bool parse_gpu(const char *name, pl_device_info *info, pl_status *st) {
    const known_gpu *known = find_by_name(name);
    size_t bytes = 0;
    if (known) {
        *info = (pl_device_info){.total_bytes = known->total_mib * PL_MIB,
                                 .capability = known->capability,
                                 .multiprocessors = known->sms};
        snprintf(info->name, sizeof info->name, "%s", known->name);
        return true;
    }
    if (!pl_size_parse(name, &bytes) || bytes < PL_MIB) return fail_unknown(name, st);
    /* A card of which only the size is known is taken to have bfloat16, and 5 multiprocessors a GiB. */
    size_t multiprocessors = PL_MIN(pl_ceil_div(bytes, PL_GIB / 5), (size_t)132);
    *info = (pl_device_info){
        .total_bytes = bytes, .capability = 86, .multiprocessors = (uint32_t)multiprocessors};
    snprintf(info->name, sizeof info->name, "%s GPU", pl_size_text(bytes).text);
    return true;
}

bool pl_gpus_parse(const char *list, pl_device_info *infos, uint32_t *count, pl_status *st) {
    *count = 0;
    for (const char *at = list;; at++) {
        at += strspn(at, " ");
        size_t length = strcspn(at, ",");
        char item[64];
        snprintf(item, sizeof item, "%.*s", (int)PL_MIN(length, sizeof item), at);
        at += length;

        char *name = item;
        unsigned long copies = isdigit((unsigned char)*item) ? strtoul(item, &name, 10) : 0;
        name += strspn(name, " ");
        if (name > item && tolower((unsigned char)*name) == 'x') {
            name++;
        } else {
            name = item;
            copies = 1;
        }
        if (copies == 0 || copies > PL_MAX_RANKS - *count)
            return pl_fail(st, PL_INVALID, "--gpus: name from 1 to %d GPUs in all", PL_MAX_RANKS);
        pl_device_info info;
        if (!parse_gpu(name, &info, st)) return false;
        while (copies-- > 0) infos[(*count)++] = info;
        if (*at == '\0') return true;
    }
}

/* The 80 GB A100 is left out, as it is in vLLM, whose throughput on that card fell with larger steps. */
bool pl_gpu_is_large(const pl_device_info *gpu) {
    return gpu->total_bytes >= 70 * PL_GIB && gpu->capability >= 90;
}

size_t pl_gpu_margin(const pl_device_info *gpu) {
    return PL_MIN(256 * PL_MIB, gpu->total_bytes / 64);
}

/* NCCL opens more channels over NVLink. On eight H100s its rings take 288 MiB and NVLS 256 MiB, before its
 * trees and kernels. A card of which only the size is known may be one of those. */
static size_t nccl_bytes(const pl_device_info *gpu) {
    bool only_a_size = gpu->bus_id[0] == '\0' && !find_by_name(gpu->name);
    if (only_a_size || gpu->capability >= PL_NVLS_CAPABILITY) return PL_GIB;
    bool has_nvlink = gpu->capability == 70 || gpu->capability == 80; /* the V100 and the A100 */
    return (has_nvlink ? 700 : 400) * PL_MIB;
}

/* Reported bare contexts take 2.3 to 3.5 MiB for each multiprocessor. The libraries' parts are capped by the
 * card's size, or a very small device would have no room at all. */
size_t pl_gpu_estimated_reserve(const pl_device_info *gpu, uint32_t ranks) {
    size_t context = 4 * PL_MIB * gpu->multiprocessors;
    size_t kernels = PL_MIN(128 * PL_MIB, gpu->total_bytes / 32);
    size_t graphs = PL_MIN(128 * PL_MIB, gpu->total_bytes / 256);
    size_t nccl = ranks > 1 ? PL_MIN(nccl_bytes(gpu), gpu->total_bytes / 16) : 0;
    return context + kernels + graphs + nccl + pl_gpu_margin(gpu);
}

double pl_gpu_memory_bandwidth(const pl_device_info *gpu) {
    const known_gpu *known = find_by_name(gpu->name);
    return 1e9 * (known ? known : find_nearest(gpu->total_bytes, gpu->capability))->gb_per_second;
}

double pl_gpu_pcie_bandwidth(const pl_device_info *gpu) {
    /* These are three quarters of what 16 lanes of PCIe 5, 4 and 3 carry. */
    if (gpu->capability >= 90) return 48e9;
    return gpu->capability >= 80 ? 24e9 : 12e9;
}
