/* concerns.c: checks the ranks' placement, the paths between their GPUs, and the process's limits. */
#include "coordinator/plan/concerns.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statvfs.h>

#define ENOUGH_LOCKED_BYTES PL_GIB

static void add(pl_concerns *list, const char *remedy, const char *format, ...) PL_PRINTF(3, 4);

static void add(pl_concerns *list, const char *remedy, const char *format, ...) {
    PL_ASSERT(list->count < PL_MAX_CONCERNS);
    pl_concern *concern = &list->items[list->count++];
    concern->remedy = remedy;
    va_list args;
    va_start(args, format);
    vsnprintf(concern->problem, sizeof concern->problem, format, args);
    va_end(args);
}

static size_t hard_limit(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 ? limit.rlim_max : SIZE_MAX;
}

static bool huge_pages_are_off(void) {
    char modes[64] = "";
    FILE *file = fopen("/sys/kernel/mm/transparent_hugepage/enabled", "re");
    bool off = file && fgets(modes, sizeof modes, file) && strstr(modes, "[never]");
    if (file) fclose(file);
    return off;
}

static void check_cpu_ranks(pl_concerns *list, const pl_planner *p) {
    const pl_topology *t = &p->hardware->topology;
    uint32_t ranks = p->devices.ranks;
    if (p->devices.threads > t->usable_threads)
        add(list, "lower --tp", "%u threads take turns on %u cores", p->devices.threads, t->usable_threads);
    if (ranks % t->numa_node_count != 0 && p->devices.threads > 1)
        add(list, "leave out --tp, for one rank on each node",
            "--tp %u on %u NUMA nodes reads weights across nodes", ranks, t->numa_node_count);
    if (t->usable_threads < t->core_count)
        add(list, "raise the CPU limit, or give the container whole cores",
            "the CPU quota pays for %u of the %u cores, so threads are not pinned", t->usable_threads,
            t->core_count);
    if (huge_pages_are_off())
        add(list, "write madvise to /sys/kernel/mm/transparent_hugepage/enabled",
            "transparent huge pages are off, which slows decoding");
}

/* Only the first pair of GPUs with each problem is reported, since `doctor` prints every path anyway. */
static void check_paths(pl_concerns *list, const pl_planner *p) {
    const pl_hardware *hw = p->hardware;
    bool reported_peers = false, reported_numa = false;
    for (uint32_t r = 1; r < p->devices.ranks; r++) {
        for (uint32_t other = 0; other < r; other++) {
            uint32_t a = p->devices.ordinals[other], b = p->devices.ordinals[r];
            if (a != b && !reported_peers && !pl_gpu_has_peer(&hw->gpus[a], b)) {
                add(list,
                    "if the cards allow it, turn off PCIe ACS and set iommu=pt; otherwise use as few as fit",
                    "GPUs %u and %u have no peer access, so all-reduces go through host memory", a, b);
                reported_peers = true;
            }
            if (!reported_numa && hw->locations[a].paths[b] == PL_ACROSS_NUMA_NODES) {
                add(list, "if the model fits, lower --tp to one node's GPUs and run a server on each node",
                    "GPUs %u and %u are on different NUMA nodes without NVLink, which slows every all-reduce",
                    a, b);
                reported_numa = true;
            }
        }
    }
}

static void check_gpu_ranks(pl_concerns *list, const pl_planner *p) {
    const pl_hardware *hw = p->hardware;
    const pl_settings *s = &p->request.settings;
    const pl_device_info *first = &hw->gpus[p->devices.ordinals[0]], *unlike = NULL;
    for (uint32_t r = 0; r < s->ranks; r++) {
        uint32_t id = p->devices.ordinals[r];
        if (hw->locations[id].locality == PL_NEAR_CPUS_FORBIDDEN)
            add(list, "allow processors of that node (under Slurm, add --gres-flags=enforce-binding)",
                "GPU %u is on NUMA node %u, where this process may use no processor", id,
                hw->locations[id].numa_node);
        if (s->ranks > 1 && strstr(hw->gpus[id].name, " MIG "))
            add(list, "use whole GPUs, or --tp 1", "GPU %u is a MIG instance, which NCCL does not support",
                id);
        if (strcmp(hw->gpus[id].name, first->name) != 0) unlike = &hw->gpus[id];
    }
    if (unlike)
        add(list, "choose GPUs of one kind with CUDA_VISIBLE_DEVICES",
            "the ranks have both the %s and the %s, and each step waits for the slower", first->name,
            unlike->name);
    check_paths(list, p);
    if (hw->topology.usable_threads <= s->ranks)
        add(list, "allow a core for each GPU and two more",
            "each rank polls its GPU and the coordinator needs a core too, but the mask and the quota allow "
            "%u",
            hw->topology.usable_threads);

    struct statvfs shm = {0};
    statvfs("/dev/shm", &shm);
    size_t shm_free = pl_mul(shm.f_bavail, shm.f_frsize), shm_needed = pl_host_shm_bytes(s, s->ranks);
    if (shm_free < shm_needed)
        add(list, "enlarge it (in Docker, with --shm-size 1g)", "/dev/shm has %s free, and NCCL may need %s",
            pl_size_text(shm_free).text, pl_size_text(shm_needed).text);
    if (hard_limit(RLIMIT_MEMLOCK) < ENOUGH_LOCKED_BYTES)
        add(list, "lift it: LimitMEMLOCK=infinity in systemd, or --ulimit memlock=-1 in Docker",
            "locked memory is limited to %s, too little for InfiniBand between hosts",
            pl_size_text(hard_limit(RLIMIT_MEMLOCK)).text);
}

void pl_find_concerns(const pl_planner *p, pl_concerns *list) {
    list->count = 0;
    (p->hardware->device == PL_CPU ? check_cpu_ranks : check_gpu_ranks)(list, p);
    const pl_clients_config usual = {
        .port_is_on = {[PL_MAIN_PORT] = true, [PL_METRICS_PORT] = true, [PL_GRPC_PORT] = true}};
    pl_client_limits limits = pl_client_limits_of(&usual, PL_FULL_SCALE, hard_limit(RLIMIT_NOFILE));
    if (limits.short_of_descriptors)
        add(list, "raise the hard limit, `ulimit -Hn`",
            "open files are limited to %zu, and a server takes fewer connections below %u",
            hard_limit(RLIMIT_NOFILE), limits.wanted_descriptors);
}
