/* doctor_hardware.c: the map of a host's NUMA nodes and GPUs. */
#include <stdio.h>

#include "coordinator/cli/doctor.h"
#include "coordinator/cli/terminal.h"

static const char *const path_names[PL_PATH_KINDS] = {"nvlink", "switch", "node", "across"};

static const char *path_name(const pl_hardware *hw, uint32_t from, uint32_t to) {
    return from == to ? "self" : path_names[hw->locations[from].paths[to]];
}

/* As the kernel writes it: "0-15,32-47". */
static pl_buffer list_cpus(const cpu_set_t *cpus) {
    pl_buffer list = {0};
    for (size_t first = 0, last = 0; first < CPU_SETSIZE; first = ++last) {
        if (!CPU_ISSET(first, cpus)) continue;
        while (last + 1 < CPU_SETSIZE && CPU_ISSET(last + 1, cpus)) last++;
        pl_buffer_printf(&list, "%s%zu", list.size ? "," : "", first);
        if (last > first) pl_buffer_printf(&list, "-%zu", last);
    }
    return list;
}

static void print_paths(const pl_hardware *hw) {
    printf("\n%-7s", "");
    for (uint32_t to = 0; to < hw->gpu_count; to++) printf(" GPU %-*u", to + 1 < hw->gpu_count ? 3 : 0, to);
    for (uint32_t from = 0; from < hw->gpu_count; from++) {
        printf("\nGPU %-3u", from);
        for (uint32_t to = 0; to < hw->gpu_count; to++) {
            bool direct = from == to || pl_gpu_has_peer(&hw->gpus[from], to);
            int width = printf(" %s%s", path_name(hw, from, to), direct ? "" : "*");
            if (to + 1 < hw->gpu_count) printf("%*s", 8 - width, "");
        }
    }
    puts("\nswitch: one PCIe switch; node: one NUMA node; across: between nodes; *: no peer access");
}

void pl_hardware_print(const pl_hardware *hw) {
    const pl_topology *t = &hw->topology;
    for (const pl_numa_node *node = t->numa_nodes; node < t->numa_nodes + t->numa_node_count; node++) {
        pl_buffer cpus = list_cpus(&node->cpus);
        printf("NUMA node %u: %u core%s allowed (processors %s)\n", node->id, node->cores,
               node->cores == 1 ? "" : "s", pl_buffer_text(&cpus));
        pl_buffer_free(&cpus);
    }
    for (uint32_t g = 0; g < hw->gpu_count; g++) {
        printf("GPU %u: %s at %s", g, hw->gpus[g].name, hw->gpus[g].bus_id);
        if (hw->locations[g].locality != PL_NO_NEAR_CPUS)
            printf(", on NUMA node %u", hw->locations[g].numa_node);
        putchar('\n');
    }
    if (hw->gpu_count > 1) print_paths(hw);
    putchar('\n');
}

static json_t *describe_gpu(const pl_hardware *hw, uint32_t g) {
    json_t *paths = json_array(), *peers = json_array();
    for (uint32_t to = 0; to < hw->gpu_count; to++) {
        pl_json_append(&paths, json_string(path_name(hw, g, to)));
        if (pl_gpu_has_peer(&hw->gpus[g], to)) pl_json_append(&peers, json_integer(to));
    }
    const pl_gpu_location *location = &hw->locations[g];
    return json_pack("{ss ss so so so}", "device_name", hw->gpus[g].name, "bus_id", hw->gpus[g].bus_id,
                     "numa_node",
                     location->locality == PL_NO_NEAR_CPUS ? json_null() : json_integer(location->numa_node),
                     "paths", paths, "peers", peers);
}

bool pl_hardware_describe(const pl_hardware *hw, json_t *into) {
    json_t *nodes = json_array(), *gpus = json_array();
    for (const pl_numa_node *node = hw->topology.numa_nodes;
         node < hw->topology.numa_nodes + hw->topology.numa_node_count; node++) {
        pl_buffer cpus = list_cpus(&node->cpus);
        pl_json_append(&nodes, json_pack("{si si ss}", "id", (int)node->id, "cores", (int)node->cores,
                                         "processors", cpus.data));
        pl_buffer_free(&cpus);
    }
    for (uint32_t g = 0; g < hw->gpu_count; g++) pl_json_append(&gpus, describe_gpu(hw, g));
    return json_object_update_new(into, json_pack("{so so}", "numa_nodes", nodes, "gpus", gpus)) == 0;
}
