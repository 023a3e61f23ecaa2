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
    uint32_t capability, multiprocessors, gigabytes_per_second;
} known_gpu;

static const known_gpu known_gpus[] = {
    {"T4", 14912, 75, 40, 320},
    {"V100-16GB", 16130, 70, 80, 900},
    {"V100-32GB", 32494, 70, 80, 900},
    {"RTX-A2000-4GB", 3896, 86, 20, 176}, /* no report found: 200 MiB under its nominal size */
    {"A10G", 22587, 86, 80, 600},
    {"L4", 22565, 89, 58, 300},
    {"L40S", 45589, 89, 142, 864},
    {"RTX-3090", 24121, 86, 82, 936},
    {"RTX-4090", 24080, 89, 128, 1008},
    {"RTX-5090", 32109, 120, 170, 1792},
    {"A100-40GB", 40326, 80, 108, 1555},
    {"A100-80GB", 81151, 80, 108, 1935},
    {"A800-80GB", 81051, 80, 108, 1935},
    {"H100-80GB", 81079, 90, 132, 3350},
    {"H200", 143155, 90, 132, 4800},
    {"B200", 182631, 100, 148, 7700},
};

/* Keeps letters and digits, in lower case, less a leading "rtx". */
static void simplify(const char *name, char out[64]) {
    size_t n = 0;
    for (; *name && n < 63; name++)
        if (isalnum((unsigned char)*name)) out[n++] = (char)tolower((unsigned char)*name);
    out[n] = '\0';
    if (strncmp(out, "rtx", 3) == 0) memmove(out, out + 3, n - 2);
}

/* "H100" finds H100-80GB, but "A100" finds nothing, since there are two. */
static const known_gpu *find_by_name(const char *name) {
    char wanted[64];
    simplify(name, wanted);
    size_t length = strlen(wanted);
    const known_gpu *found = NULL;
    size_t matches = 0;
    for (size_t i = 0; i < PL_COUNT(known_gpus); i++) {
        char whole[64];
        simplify(known_gpus[i].name, whole);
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
                                 .multiprocessors = known->multiprocessors};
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

double pl_gpu_memory_rate(const pl_device_info *gpu) {
    const known_gpu *known = find_by_name(gpu->name);
    return 1e9 * (known ? known : find_nearest(gpu->total_bytes, gpu->capability))->gigabytes_per_second;
}

double pl_gpu_link_rate(const pl_device_info *gpu) {
    if (gpu->capability >= 90) return 48e9;     /* three quarters of PCIe 5 x16 */
    return gpu->capability >= 80 ? 24e9 : 12e9; /* and of PCIe 4 and 3 */
}
