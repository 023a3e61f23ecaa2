/* hwloc_tree.h: loads hwloc's tree of this machine, for the rest of this folder. */
#pragma once

#include <hwloc.h>
#include <hwloc/glibc-sched.h>

#include "common/base/status.h"

/* Also sets `allowed` to this thread's affinity mask. The caller destroys the tree. */
hwloc_topology_t pl_hwloc_load(bool with_pci, cpu_set_t *allowed, pl_status *st);
/* Fails with the message for processors that cannot be found. */
bool pl_hwloc_fail(const char *cause, pl_status *st);
