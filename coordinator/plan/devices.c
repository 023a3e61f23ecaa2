/* devices.c: places the ranks on GPUs or cores, and works out their budgets. */
#include "coordinator/plan/devices.h"

#include "common/choice/candidates.h"
#include "coordinator/plan/gpus.h"

static bool check_flags_suit_device(const pl_planner_config *config, const pl_hardware *hw, pl_status *st) {
    bool has_fraction = config->gpu_memory_utilization > 0;
    uint32_t forced = config->kernels.forced;
    const char *needs_gpu = config->device_id_count                           ? "--device-ids"
                            : has_fraction                                    ? "--gpu-memory-utilization"
                            : forced & PL_CUDA_BIT(PL_CUDA_CUSTOM_ALL_REDUCE) ? "--custom-all-reduce"
                            : forced & PL_CUDA_BIT(PL_CUDA_DEPENDENT_LAUNCH)  ? "--dependent-launch"
                            : forced                                          ? "a name in --gpu-kernels"
                                                                              : NULL;
    if (hw->device == PL_CPU && needs_gpu)
        return pl_fail(st, PL_INVALID, "%s is for GPUs, and this would run on the CPU; leave it out%s",
                       needs_gpu, has_fraction ? ", or set a budget with --memory" : "");
    if (hw->device == PL_CUDA && config->threads)
        return pl_fail(
            st, PL_INVALID,
            "--threads is for the CPU, and this would run on GPUs; leave it out, or add --device cpu");
    if (config->budget_count && has_fraction)
        return pl_fail(st, PL_INVALID,
                       "--memory and --gpu-memory-utilization both set the budget; give one of them");
    return true;
}

static uint32_t cpu_threads(const pl_planner_config *config, const pl_hardware *hw) {
    return config->threads ? config->threads : hw->topology.usable_threads;
}

static uint32_t count_ranks(const pl_planner_config *config, const pl_hardware *hw) {
    if (config->ranks) return config->ranks;
    if (config->device_id_count) return config->device_id_count;
    if (config->budget_count > 1) return config->budget_count;
    if (hw->device == PL_CUDA) return hw->gpu_count;
    return PL_MIN(hw->topology.numa_node_count, cpu_threads(config, hw));
}

/* What --memory gives the rank, or SIZE_MAX without that flag. */
static size_t memory_flag_budget(const pl_planner_config *config, uint32_t rank) {
    return config->budget_count ? config->budget_bytes[config->budget_count > 1 ? rank : 0] : SIZE_MAX;
}

static void place_cpu_ranks(const pl_planner_config *config, const pl_hardware *hw, pl_rank_devices *devices,
                            pl_fit_device *fit_devices) {
    pl_topology_place(&hw->topology, cpu_threads(config, hw), devices->ranks, devices->placements);
    for (uint32_t r = 0; r < devices->ranks; r++) {
        uint32_t threads = devices->placements[r].threads;
        devices->asked_bytes[r] = memory_flag_budget(config, r);
        devices->threads += threads;
        fit_devices[r] =
            (pl_fit_device){.info.name = "CPU", .budget_bytes = devices->asked_bytes[r], .threads = threads};
    }
}

/* The hosts take ranks in turn, as far as their GPUs go. Each then uses its best connected GPUs. */
static void choose_best_connected(const pl_hardware *hw, pl_rank_devices *devices) {
    uint32_t host_ranks[PL_MAX_RANKS] = {0};
    for (uint32_t h = 0, left = devices->ranks; left > 0; h = (h + 1) % hw->host_count) {
        if (host_ranks[h] == hw->hosts[h].gpu_count) continue;
        host_ranks[h]++;
        left--;
    }
    uint32_t *ordinals = devices->ordinals;
    for (uint32_t h = 0; h < hw->host_count; h++) {
        uint32_t first = hw->hosts[h].first_gpu;
        pl_gpu_map_choose(hw->gpus + first, hw->locations + first, hw->hosts[h].gpu_count, host_ranks[h],
                          ordinals);
        for (uint32_t i = 0; i < host_ranks[h]; i++) *ordinals++ += first;
    }
}

static bool choose_gpus(const pl_planner_config *config, const pl_hardware *hw, pl_rank_devices *devices,
                        pl_status *st) {
    uint32_t ranks = devices->ranks;
    const char *have = hw->hypothetical ? "--gpus names" : "the number visible is";
    if (config->device_id_count && config->device_id_count != ranks)
        return pl_fail(st, PL_INVALID, "--device-ids names %u GPUs for %u ranks; name one for each rank",
                       config->device_id_count, ranks);
    if (!config->device_id_count && ranks > hw->gpu_count)
        return pl_fail(st, PL_INVALID, "%u ranks need as many GPUs, and %s %u; lower --tp", ranks, have,
                       hw->gpu_count);
    if (ranks < hw->host_count)
        return pl_fail(st, PL_INVALID,
                       "--tp %u counts the ranks of all %u hosts, and leaves some without; raise it", ranks,
                       hw->host_count);
    if (!config->device_id_count) choose_best_connected(hw, devices);
    for (uint32_t r = 0; r < config->device_id_count; r++) {
        devices->ordinals[r] = config->device_ids[r];
        if (devices->ordinals[r] >= hw->gpu_count)
            return pl_fail(st, PL_INVALID, "--device-ids names GPU %u, but they count from 0 and %s %u",
                           devices->ordinals[r], have, hw->gpu_count);
    }
    return true;
}

static uint32_t host_of_gpu(const pl_hardware *hw, uint32_t ordinal) {
    uint32_t h = 0;
    while (ordinal >= hw->hosts[h].first_gpu + hw->hosts[h].gpu_count) h++;
    return h;
}

static uint32_t ranks_on_same_gpu(const pl_rank_devices *devices, uint32_t rank) {
    uint32_t count = 1;
    for (uint32_t r = 0; r < devices->ranks; r++)
        count += r != rank && devices->ordinals[r] == devices->ordinals[rank];
    return count;
}

static pl_fit_device place_gpu_rank(const pl_planner_config *config, const pl_hardware *hw,
                                    pl_rank_devices *devices, uint32_t rank) {
    uint32_t id = devices->ordinals[rank], ranks_on_gpu = ranks_on_same_gpu(devices, rank);
    const pl_device_info *gpu = &hw->gpus[id];
    size_t whole = gpu->total_bytes / ranks_on_gpu;
    devices->asked_bytes[rank] =
        config->gpu_memory_utilization > 0
            ? (size_t)(config->gpu_memory_utilization * (double)gpu->total_bytes) / ranks_on_gpu
            : memory_flag_budget(config, rank);
    pl_fit_device d = {.info = *gpu,
                       .budget_bytes = PL_MIN(devices->asked_bytes[rank], whole),
                       .reserve_bytes = pl_gpu_estimated_reserve(gpu, devices->ranks),
                       .threads = 1,
                       .host = host_of_gpu(hw, id)};
    if (d.host == 0) devices->placements[rank] = pl_gpu_placement(&hw->locations[id]);
    if (!hw->measured[id]) return d;

    /* CUDA reports what is free, not who holds the rest. So where a budget was set, the reserve stays the
     * estimate, and another program on the same GPU changes nothing until memory is really short. */
    size_t room = pl_sub(hw->free_bytes[id], pl_gpu_margin(gpu)) / ranks_on_gpu;
    if (pl_budget_was_set(config)) {
        d.budget_bytes = PL_MIN(d.budget_bytes, room + d.reserve_bytes);
    } else {
        d.reserve_bytes = pl_sub(whole, room);
    }
    return d;
}

bool pl_rank_devices_choose(const pl_planner_config *config, const pl_hardware *hw, pl_rank_devices *devices,
                            pl_fit_device *fit_devices, pl_status *st) {
    *devices = (pl_rank_devices){.ranks = count_ranks(config, hw)};
    if (!check_flags_suit_device(config, hw, st)) return false;
    if (config->budget_count > 1 && config->budget_count != devices->ranks)
        return pl_fail(st, PL_INVALID,
                       "--memory gives %u sizes for %u ranks; give one for all, or one for each",
                       config->budget_count, devices->ranks);
    if (hw->device == PL_CPU) {
        place_cpu_ranks(config, hw, devices, fit_devices);
        return true;
    }
    if (!choose_gpus(config, hw, devices, st)) return false;
    for (uint32_t r = 0; r < devices->ranks; r++) fit_devices[r] = place_gpu_rank(config, hw, devices, r);
    return true;
}
