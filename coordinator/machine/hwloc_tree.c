/* hwloc_tree.c: has hwloc discover only the objects that are needed, since the rest are slow to find. */
#include "coordinator/machine/hwloc_tree.h"

#include <errno.h>
#include <string.h>

bool pl_hwloc_fail(const char *cause, pl_status *st) {
    return pl_fail(st, PL_IO,
                   "cannot find this machine's processors: %s; check that /sys is mounted, and any HWLOC_* "
                   "variables",
                   cause);
}

hwloc_topology_t pl_hwloc_load(bool with_pci, cpu_set_t *allowed, pl_status *st) {
    hwloc_topology_t machine = NULL;
    if (hwloc_topology_init(&machine) != 0) {
        pl_fail_memory(st);
        return NULL;
    }
    hwloc_topology_set_cache_types_filter(machine, HWLOC_TYPE_FILTER_KEEP_NONE);
    if (with_pci) {
        hwloc_topology_set_type_filter(machine, HWLOC_OBJ_BRIDGE, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
        hwloc_topology_set_type_filter(machine, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    }
    /* hwloc's x86 component visits every processor in turn, which is slow on a busy machine and adds only
     * caches. */
    hwloc_topology_set_components(machine, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    hwloc_bitmap_t mask = hwloc_bitmap_alloc();
    bool read = mask && hwloc_topology_load(machine) == 0 &&
                hwloc_get_cpubind(machine, mask, HWLOC_CPUBIND_THREAD) == 0;
    if (read) {
        hwloc_cpuset_to_glibc_sched_affinity(machine, mask, allowed, sizeof *allowed);
    } else {
        pl_hwloc_fail(strerror(errno), st);
        hwloc_topology_destroy(machine);
    }
    hwloc_bitmap_free(mask);
    return read ? machine : NULL;
}
