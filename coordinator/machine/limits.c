#include "coordinator/machine/limits.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/size.h"

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length > 0 && (size_t)length < sizeof path ? fopen(path, "re") : NULL;
}

/* The first `count` numbers of the first line that starts with `key`. "max" and -1 are not numbers. */
static bool read_numbers(const char *folder, const char *name, const char *key, size_t *values, int count) {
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

static size_t read_number(const char *folder, const char *name, const char *key, size_t otherwise) {
    size_t value = 0;
    return read_numbers(folder, name, key, &value, 1) ? value : otherwise;
}

static bool has_line(const char *folder, const char *name, const char *start) {
    FILE *file = open_in(folder, name);
    if (!file) return false;
    bool found = false;
    for (char line[256]; !found && fgets(line, sizeof line, file);)
        found = strncmp(line, start, strlen(start)) == 0;
    fclose(file);
    return found;
}

typedef struct {
    char text[48];
} process_file;

/* A pid of 0 is this process. */
static process_file file_of(int pid, const char *name) {
    process_file file;
    if (pid) {
        snprintf(file.text, sizeof file.text, "proc/%d/%s", pid, name);
    } else {
        snprintf(file.text, sizeof file.text, "proc/self/%s", name);
    }
    return file;
}

static bool lists(const char *controllers, const char *controller) {
    size_t length = strlen(controller);
    for (const char *at = controllers;; at++) {
        if (strncmp(at, controller, length) == 0 && (at[length] == ',' || at[length] == '\0')) return true;
        at = strchr(at, ',');
        if (!at) return false;
    }
}

typedef void group_visitor(const char *folder, void *context);

/* Visits a process's group and then its ancestors, since a limit on any of them binds. A container may see
 * its own group at the mount's top under the host's name for it, so folders that are missing are normal. */
static void visit_groups(const char *root, int pid, const char *controller, group_visitor *visit,
                         void *context) {
    FILE *file = open_in(root, file_of(pid, "cgroup").text);
    if (!file) return;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        line[strcspn(line, "\n")] = '\0';
        char *controllers = strchr(line, ':');
        char *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group) continue;
        *group++ = '\0';
        bool version_2 = *controllers == '\0';
        if (!version_2 && !lists(controllers, controller)) continue;
        if (strcmp(group, "/") == 0) *group = '\0';
        for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
            *end = '\0';
            char folder[2 * PATH_MAX];
            snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s%s%s", root, version_2 ? "" : "/",
                     version_2 ? "" : controller, group);
            visit(folder, context);
            if (!version_2) continue;
            /* This is its place on a system that mounts both versions. */
            snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/unified%s", root, group);
            visit(folder, context);
        }
    }
    fclose(file);
}

typedef struct {
    pl_host_memory memory;
    size_t own_bytes;
    size_t root_length;
} memory_search;

static void lower_to_group_memory(const char *folder, void *context) {
    static const struct {
        const char *limit, *usage, *active_cache, *inactive_cache;
    } files[] = {
        {"memory.max", "memory.current", "active_file ", "inactive_file "},
        {"memory.high", "memory.current", "active_file ", "inactive_file "},
        {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file ", "total_inactive_file "},
    };
    memory_search *search = context;
    for (size_t i = 0; i < PL_COUNT(files); i++) {
        size_t limit = read_number(folder, files[i].limit, "", SIZE_MAX);
        if (limit == SIZE_MAX) continue;
        size_t cache = pl_add(read_number(folder, "memory.stat", files[i].active_cache, 0),
                              read_number(folder, "memory.stat", files[i].inactive_cache, 0));
        size_t others = pl_sub(read_number(folder, files[i].usage, "", 0), pl_add(cache, search->own_bytes));
        if (pl_sub(limit, others) >= search->memory.available_bytes) continue;
        search->memory.available_bytes = pl_sub(limit, others);
        snprintf(search->memory.source, sizeof search->memory.source, "the cgroup limit in %.256s/%s",
                 folder + search->root_length, files[i].limit);
    }
}

pl_host_memory pl_host_memory_read(const char *root) {
    memory_search search = {.own_bytes = pl_mul(read_number(root, "proc/self/status", "VmRSS:", 0), PL_KIB),
                            .root_length = strlen(root)};
    size_t free_bytes = pl_mul(read_number(root, "proc/meminfo", "MemAvailable:", SIZE_MAX), PL_KIB);
    search.memory.available_bytes = pl_add(free_bytes, search.own_bytes);
    snprintf(search.memory.source, sizeof search.memory.source, "MemAvailable in /proc/meminfo");
    visit_groups(root, 0, "memory", lower_to_group_memory, &search);
    return search.memory;
}

static void lower_to_group_quota(const char *folder, void *context) {
    uint32_t *cpus = context;
    size_t quota_and_period[2];
    if (!read_numbers(folder, "cpu.max", "", quota_and_period, 2) &&
        !(read_numbers(folder, "cpu.cfs_quota_us", "", &quota_and_period[0], 1) &&
          read_numbers(folder, "cpu.cfs_period_us", "", &quota_and_period[1], 1)))
        return;
    /* Rounded down: threads that wait for each other all stall when the group is throttled. */
    size_t whole = quota_and_period[0] / PL_MAX(quota_and_period[1], (size_t)1);
    if (whole < *cpus) *cpus = PL_MAX((uint32_t)whole, 1U);
}

uint32_t pl_host_cpu_quota(const char *root) {
    uint32_t cpus = UINT32_MAX;
    visit_groups(root, 0, "cpu", lower_to_group_quota, &cpus);
    return cpus;
}

size_t pl_host_resident_bytes(int pid) {
    return pl_mul(read_number("", file_of(pid, "smaps_rollup").text, "Pss:", 0), PL_KIB);
}

bool pl_host_is_held_by_debugger(const char *root, int pid) {
    return has_line(root, file_of(pid, "status").text, "State:\tt");
}

/* Version 1 says FREEZING until the last thread has stopped, and then FROZEN. */
static void look_for_freeze(const char *folder, void *context) {
    bool *frozen = context;
    *frozen = *frozen || has_line(folder, "cgroup.freeze", "1") || has_line(folder, "freezer.state", "FR");
}

bool pl_host_is_frozen(const char *root, int pid) {
    bool frozen = false;
    visit_groups(root, pid, "freezer", look_for_freeze, &frozen);
    return frozen;
}
