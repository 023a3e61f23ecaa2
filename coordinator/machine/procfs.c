/* procfs.c: parses the lines of the kernel's files, and walks up the tree of cgroups. */
#include "coordinator/machine/procfs.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length > 0 && (size_t)length < sizeof path ? fopen(path, "re") : NULL;
}

bool pl_procfs_numbers(const char *folder, const char *name, const char *key, size_t *values, int count) {
    FILE *file = open_in(folder, name);
    if (!file) return false;
    int found = 0;
    for (char line[256]; fgets(line, sizeof line, file);) {
        if (strncmp(line, key, strlen(key)) != 0) continue;
        for (char *at = line + strlen(key); found < count; found++) {
            at += strspn(at, " \t");
            if (!isdigit((unsigned char)*at)) break;
            values[found] = strtoull(at, &at, 10);
        }
        break;
    }
    fclose(file);
    return found == count;
}

size_t pl_procfs_number(const char *folder, const char *name, const char *key, size_t otherwise) {
    size_t value = 0;
    return pl_procfs_numbers(folder, name, key, &value, 1) ? value : otherwise;
}

bool pl_procfs_has_line(const char *folder, const char *name, const char *prefix) {
    FILE *file = open_in(folder, name);
    if (!file) return false;
    bool found = false;
    for (char line[256]; !found && fgets(line, sizeof line, file);)
        found = strncmp(line, prefix, strlen(prefix)) == 0;
    fclose(file);
    return found;
}

pl_procfs_path pl_procfs_path_of(int pid, const char *name) {
    pl_procfs_path file;
    if (pid) {
        snprintf(file.text, sizeof file.text, "proc/%d/%s", pid, name);
    } else {
        snprintf(file.text, sizeof file.text, "proc/self/%s", name);
    }
    return file;
}

/* `controllers` is a list with commas, such as "cpu,cpuacct". */
static bool lists_controller(const char *controllers, const char *controller) {
    size_t length = strlen(controller);
    for (const char *at = controllers;; at++) {
        if (strncmp(at, controller, length) == 0 && (at[length] == ',' || at[length] == '\0')) return true;
        at = strchr(at, ',');
        if (!at) return false;
    }
}

void pl_cgroups_visit(const char *root, int pid, const char *controller, pl_cgroup_visitor *visit,
                      void *context) {
    FILE *file = open_in(root, pl_procfs_path_of(pid, "cgroup").text);
    if (!file) return;
    /* A line reads "ID:CONTROLLERS:PATH", and names no controllers under version 2. */
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        line[strcspn(line, "\n")] = '\0';
        char *controllers = strchr(line, ':');
        char *cgroup = controllers ? strchr(++controllers, ':') : NULL;
        if (!cgroup) continue;
        *cgroup++ = '\0';
        bool version_2 = *controllers == '\0';
        if (!version_2 && !lists_controller(controllers, controller)) continue;
        if (strcmp(cgroup, "/") == 0) *cgroup = '\0';
        for (char *end = cgroup + strlen(cgroup); end; end = strrchr(cgroup, '/')) {
            *end = '\0';
            char folder[2 * PATH_MAX];
            snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s%s%s", root, version_2 ? "" : "/",
                     version_2 ? "" : controller, cgroup);
            visit(folder, context);
            if (!version_2) continue;
            /* A system that mounts both versions has the second here. */
            snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/unified%s", root, cgroup);
            visit(folder, context);
        }
    }
    fclose(file);
}
