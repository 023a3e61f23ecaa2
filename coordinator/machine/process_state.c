/* process_state.c: reads a process's state from /proc and from its cgroups. */
#include "coordinator/machine/process_state.h"

#include "common/base/size.h"
#include "coordinator/machine/procfs.h"

size_t pl_pid_resident_bytes(int pid) {
    return pl_mul(pl_procfs_number("", pl_procfs_path_of(pid, "smaps_rollup").text, "Pss:", 0), PL_KIB);
}

bool pl_pid_is_held_by_debugger(const char *root, int pid) {
    return pl_procfs_has_line(root, pl_procfs_path_of(pid, "status").text, "State:\tt");
}

/* Version 1 says FREEZING until the last thread has stopped, and then FROZEN. */
static void look_for_freeze(const char *folder, void *context) {
    bool *frozen = context;
    *frozen = *frozen || pl_procfs_has_line(folder, "cgroup.freeze", "1") ||
              pl_procfs_has_line(folder, "freezer.state", "FR");
}

bool pl_pid_is_frozen(const char *root, int pid) {
    bool frozen = false;
    pl_cgroups_visit(root, pid, "freezer", look_for_freeze, &frozen);
    return frozen;
}
