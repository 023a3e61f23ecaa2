/* Memory limits, CPU quotas, frozen cgroups and topologies, from made-up system files. */
#include <ftw.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/base/size.h"
#include "coordinator/machine/limits.h"
#include "coordinator/machine/process_state.h"
#include "coordinator/machine/topology.h"
#include "tests/check.h"

static char root[64];

static void put(const char *name, const char *text) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = strchr(path + strlen(root) + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    PL_ASSERT(file);
    fputs(text, file);
    fclose(file);
}

static int make_root(void **state) {
    (void)state;
    snprintf(root, sizeof root, "host-XXXXXX");
    assert_non_null(mkdtemp(root));
    put("proc/meminfo", "MemTotal:       99999999 kB\nMemAvailable:   67108864 kB\n");
    return 0;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static int remove_root(void **state) {
    (void)state;
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void assert_available(size_t bytes, const char *source) {
    pl_memory_limit memory = pl_memory_limit_read(root);
    assert_int_equal(memory.available_bytes, bytes);
    assert_contains(memory.source, source);
}

static void version_2_limits_bind_at_any_level(void **state) {
    (void)state;
    put("proc/self/cgroup", "0::/pod/app\n");
    put("sys/fs/cgroup/pod/app/memory.max", "max\n");
    assert_available(64 * PL_GIB, "/proc/meminfo");
    put("sys/fs/cgroup/pod/memory.max", "1073741824\n");
    assert_available(PL_GIB, "/sys/fs/cgroup/pod/memory.max");
    put("sys/fs/cgroup/pod/app/memory.high", "536870912\n");
    assert_available(512 * PL_MIB, "/sys/fs/cgroup/pod/app/memory.high");
}

static void others_count_against_a_limit_but_cache_and_our_own_do_not(void **state) {
    (void)state;
    put("proc/self/cgroup", "0::/\n");
    put("proc/self/status", "Name:\tplimsoll\nVmRSS:\t   10240 kB\n");
    put("sys/fs/cgroup/memory.max", "1073741824\n");
    put("sys/fs/cgroup/memory.current", "419430400\n");
    put("sys/fs/cgroup/memory.stat", "anon 1\ninactive_file 209715200\nactive_file 104857600\n");
    assert_available((1024 - 400 + 300 + 10) * PL_MIB, "/sys/fs/cgroup/memory.max");
}

static void version_1_limits_bind_also_under_the_hosts_name(void **state) {
    (void)state;
    put("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n3:memory:/docker/abc\n0::/\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    assert_available(64 * PL_GIB, "/proc/meminfo");
    assert_int_equal(pl_cpu_quota_read(root), UINT32_MAX);
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "1073741824\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "350000\n");
    assert_available(PL_GIB, "/sys/fs/cgroup/memory/memory.limit_in_bytes");
    assert_int_equal(pl_cpu_quota_read(root), 3);
}

static pl_topology read_synthetic(const char *description, uint32_t quota) {
    pl_topology t;
    pl_status st = {0};
    setenv("HWLOC_SYNTHETIC", description, 1);
    assert_succeeds(pl_topology_read(quota, &t, &st), st);
    unsetenv("HWLOC_SYNTHETIC");
    return t;
}

static void a_quota_caps_the_threads_of_all_ranks(void **state) {
    (void)state;
    put("proc/self/cgroup", "0::/\n");
    put("sys/fs/cgroup/cpu.max", "max 100000\n");
    assert_int_equal(read_synthetic("core:8 pu:2", pl_cpu_quota_read(root)).usable_threads, 8);
    put("sys/fs/cgroup/cpu.max", "50000 100000\n");
    assert_int_equal(pl_cpu_quota_read(root), 1);
    put("sys/fs/cgroup/cpu.max", "200000 100000\n");
    pl_topology t = read_synthetic("core:8 pu:2", pl_cpu_quota_read(root));
    pl_placement placements[2];
    pl_topology_place(&t, t.usable_threads, 2, placements);
    assert_true(placements[0].threads == 1 && placements[1].threads == 1 && !placements[0].cpus);
}

static void a_rank_for_each_numa_node_gets_its_cores(void **state) {
    (void)state;
    pl_topology t = read_synthetic("package:2 [numa] core:4 pu:2", UINT32_MAX);
    assert_int_equal(t.numa_node_count, 2);
    pl_placement placements[2];
    pl_topology_place(&t, t.usable_threads, t.numa_node_count, placements);
    for (uint32_t r = 0; r < 2; r++) {
        assert_int_equal(placements[r].threads, 4);
        for (uint32_t i = 0; i < 4; i++) assert_int_equal(placements[r].cpus[i], 8 * r + 2 * i);
    }
}

static void the_affinity_mask_is_respected(void **state) {
    (void)state;
    cpu_set_t before, one;
    size_t last = CPU_SETSIZE - 1;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    while (!CPU_ISSET(last, &before)) last--;
    CPU_ZERO(&one);
    CPU_SET(last, &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    pl_topology t;
    pl_status st = {0};
    assert_succeeds(pl_topology_read(UINT32_MAX, &t, &st), st);
    assert_int_equal(sched_setaffinity(0, sizeof before, &before), 0);
    assert_true(t.usable_threads == 1 && t.cpus[0] == last);
}

static void a_cgroup_is_frozen_in_either_version_and_by_any_ancestor(void **state) {
    (void)state;
    static const struct {
        const char *cgroups, *file, *thawed, *frozen;
    } systems[] = {
        {.cgroups = "0::/job/rank\n",
         .file = "sys/fs/cgroup/job/cgroup.freeze",
         .thawed = "0\n",
         .frozen = "1\n"},
        {.cgroups = "3:cpu:/job\n0::/job\n",
         .file = "sys/fs/cgroup/unified/job/cgroup.freeze",
         .thawed = "0\n",
         .frozen = "1\n"},
        {.cgroups = "7:freezer:/job\n",
         .file = "sys/fs/cgroup/freezer/job/freezer.state",
         .thawed = "THAWED\n",
         .frozen = "FROZEN\n"},
    };
    put("proc/8/cgroup", "7:freezer:/other\n0::/other\n");
    for (size_t i = 0; i < PL_COUNT(systems); i++) {
        put("proc/7/cgroup", systems[i].cgroups);
        put(systems[i].file, systems[i].frozen);
        assert_true(pl_pid_is_frozen(root, 7));
        assert_false(pl_pid_is_frozen(root, 8));
        put(systems[i].file, systems[i].thawed);
        assert_false(pl_pid_is_frozen(root, 7));
    }
}

#define with_root(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)

int main(void) {
    const struct CMUnitTest tests[] = {
        with_root(version_2_limits_bind_at_any_level),
        with_root(others_count_against_a_limit_but_cache_and_our_own_do_not),
        with_root(version_1_limits_bind_also_under_the_hosts_name),
        with_root(a_quota_caps_the_threads_of_all_ranks),
        with_root(a_cgroup_is_frozen_in_either_version_and_by_any_ancestor),
        cmocka_unit_test(a_rank_for_each_numa_node_gets_its_cores),
        cmocka_unit_test(the_affinity_mask_is_respected),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
