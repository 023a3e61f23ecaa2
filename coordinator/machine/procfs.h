/* procfs.h: reads the kernel's text files under /proc and /sys/fs/cgroup, for the rest of this folder. A file
 * that is missing is never an error, because each system has only some of them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The path of one of a process's files, without the leading slash. A pid of 0 means this process. */
typedef struct {
    char text[48];
} pl_procfs_path;

pl_procfs_path pl_procfs_path_of(int pid, const char *name);

/* Reads the first `count` numbers of the first line of folder/name that starts with `key`. Returns false if
 * there are fewer. "max" and -1, which both mean no limit, do not count as numbers. */
bool pl_procfs_numbers(const char *folder, const char *name, const char *key, size_t *values, int count);
size_t pl_procfs_number(const char *folder, const char *name, const char *key, size_t otherwise);
bool pl_procfs_has_line(const char *folder, const char *name, const char *prefix);

/* Visits the folder of a process's cgroup and then those of its ancestors, since a limit on any of them
 * applies. `controller` picks the hierarchy under cgroups of version 1. Some of the folders may not exist: a
 * container can see its own cgroup at the top of the mount, while /proc gives the host's name for it. */
typedef void pl_cgroup_visitor(const char *folder, void *context);
void pl_cgroups_visit(const char *root, int pid, const char *controller, pl_cgroup_visitor *visit,
                      void *context);
