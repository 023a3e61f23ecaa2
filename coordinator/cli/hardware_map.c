/* hardware_map.c: writes the map as a table for people, and as JSON. */
#include "coordinator/cli/hardware_map.h"

#include <stdio.h>

static const char *const path_names[PL_PATH_KINDS] = {"nvlink", "switch", "node", "across"};

static const char *path_name(const pl_hardware *hw, uint32_t from, uint32_t to) {
    return from == to ? "self" : path_names[hw->locations[from].paths[to]];
}

/* Lists them as the kernel does, as in "0-15,32-47". */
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

void pl_print_hardware_map(const pl_hardware *hw) {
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

static void put_numa_node(pl_json_writer *w, const pl_numa_node *node) {
    pl_buffer cpus = list_cpus(&node->cpus);
    pl_json_begin_object(w, NULL);
    pl_json_put_integer(w, "id", node->id);
    pl_json_put_integer(w, "cores", node->cores);
    pl_json_put_string(w, "processors", pl_slice_of_buffer(&cpus));
    pl_json_end_object(w);
    w->out->failed |= cpus.failed;
    pl_buffer_free(&cpus);
}

static void put_gpu(pl_json_writer *w, const pl_hardware *hw, uint32_t g) {
    pl_json_begin_object(w, NULL);
    pl_json_put_text(w, "device_name", hw->gpus[g].name);
    pl_json_put_text(w, "bus_id", hw->gpus[g].bus_id);
    if (hw->locations[g].locality == PL_NO_NEAR_CPUS) {
        pl_json_put_null(w, "numa_node");
    } else {
        pl_json_put_integer(w, "numa_node", hw->locations[g].numa_node);
    }
    pl_json_begin_array(w, "paths");
    for (uint32_t to = 0; to < hw->gpu_count; to++) pl_json_put_text(w, NULL, path_name(hw, g, to));
    pl_json_end_array(w);
    pl_json_begin_array(w, "peers");
    for (uint32_t to = 0; to < hw->gpu_count; to++)
        if (pl_gpu_has_peer(&hw->gpus[g], to)) pl_json_put_integer(w, NULL, to);
    pl_json_end_array(w);
    pl_json_end_object(w);
}

void pl_put_hardware_map(pl_json_writer *w, const pl_hardware *hw) {
    pl_json_begin_array(w, "numa_nodes");
    for (uint32_t i = 0; i < hw->topology.numa_node_count; i++) put_numa_node(w, &hw->topology.numa_nodes[i]);
    pl_json_end_array(w);
    pl_json_begin_array(w, "gpus");
    for (uint32_t g = 0; g < hw->gpu_count; g++) put_gpu(w, hw, g);
    pl_json_end_array(w);
}
