/* hardware.c: decides between GPUs and the CPU, and gathers every host's devices. */
#include "coordinator/plan/hardware.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "coordinator/plan/gpus.h"
#include "coordinator/ranks/process.h"
#include "coordinator/ranks/ranks.h"

static bool exists(const char *path) {
    return access(path, F_OK) == 0;
}

static bool has_worker(const pl_hardware_config *config, pl_device_kind device) {
    char path[PATH_MAX];
    pl_status ignored = {0};
    return pl_worker_path(config->worker_dir, device, path, sizeof path, &ignored) && exists(path);
}

/* After a reboot the driver is loaded, but its device files appear only when a privileged program makes
 * them. CUDA has the setuid nvidia-modprobe do that, which a service's sandbox may prevent. */
static bool lacks_device_files(void) {
    return exists("/proc/driver/nvidia") && !exists("/dev/nvidiactl");
}

/* Starting the CUDA worker takes a while, so it is asked only where a GPU is likely. */
static bool may_have_gpus(const pl_hardware_config *config) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && (*visible == '\0' || *visible == '-')) return false;
    if (exists("/dev/nvidiactl") || exists("/usr/lib/wsl/lib/libcuda.so.1")) return true;
    if (!has_worker(config, PL_CUDA)) return false;
    /* A folder that holds no other worker can only be meant for GPUs. */
    return lacks_device_files() || (config->worker_dir && !has_worker(config, PL_CPU));
}

static bool list_gpus(const pl_hardware_config *config, pl_hardware *hw, pl_status *st) {
    pl_ranks_config lister = {.worker_dir = config->worker_dir, .startup_seconds = config->startup_seconds};
    pl_status cause = {0};
    if (!pl_ranks_list_gpus(&lister, hw->gpus, &hw->gpu_count, &cause))
        return pl_fail(st, cause.code, "%s%s", cause.text,
                       strstr(cause.text, "--device cpu") ? "" : ", or use --device cpu");
    if (hw->gpu_count == 0 && lacks_device_files())
        return pl_fail(st, PL_DEVICE,
                       "the NVIDIA driver is loaded, but there is no /dev/nvidiactl; run `nvidia-smi` and "
                       "`nvidia-modprobe -u -c 0` as root, give the container its GPUs, or use --device cpu");
    if (hw->gpu_count > 0 || !config->needs_gpu) return true;
    return pl_fail(st, PL_DEVICE,
                   "no GPU is visible; check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use --device cpu");
}

static bool assume_gpus(const pl_hardware_config *config, pl_hardware *hw, pl_status *st) {
    uint32_t hosts = config->hosts;
    hw->hypothetical = true;
    if (config->cpu_only)
        return pl_fail(st, PL_INVALID, "--gpus contradicts --device cpu; leave one of them out");
    if (!pl_gpus_parse(config->gpus, hw->gpus, &hw->gpu_count, st)) return false;
    if (hw->gpu_count % hosts != 0)
        return pl_fail(st, PL_INVALID,
                       "--gpus names %u, which %u hosts cannot share evenly; list every host's GPUs",
                       hw->gpu_count, hosts);
    uint32_t each = hw->gpu_count / hosts;
    for (hw->host_count = 0; hw->host_count < hosts; hw->host_count++)
        hw->hosts[hw->host_count] = (pl_host_hardware){
            .first_gpu = hw->host_count * each, .gpu_count = each, .available_bytes = SIZE_MAX};
    return true;
}

bool pl_hardware_survey(const pl_hardware_config *config, pl_hardware *hw, pl_status *st) {
    *hw = (pl_hardware){.device = PL_CUDA, .memory.available_bytes = SIZE_MAX, .host_count = 1};
    if (config->gpus) return assume_gpus(config, hw, st);
    hw->memory = pl_memory_limit_read("");
    bool look = config->needs_gpu || (!config->cpu_only && may_have_gpus(config));
    if (look && !list_gpus(config, hw, st)) return false;
    hw->hosts[0] = (pl_host_hardware){.name = pl_host_own_name(), .gpu_count = hw->gpu_count};
    if (hw->gpu_count == 0) hw->device = PL_CPU;
    if (hw->device == PL_CPU && config->hosts != 1)
        return pl_fail(
            st, PL_INVALID,
            "the CPU back end stays on one host, and no GPU is in use here; check CUDA_VISIBLE_DEVICES "
            "and --device, or give --nnodes 1 for a server on each host");
    return pl_topology_read(pl_cpu_quota_read(""), &hw->topology, st) &&
           (hw->device == PL_CPU || pl_gpu_map_read(hw->gpus, hw->gpu_count, hw->locations, st));
}

pl_offer pl_hardware_offer(const pl_hardware *hw) {
    pl_offer offer = {
        .name = hw->hosts[0].name, .available_bytes = hw->memory.available_bytes, .gpu_count = hw->gpu_count};
    memcpy(offer.gpus, hw->gpus, sizeof offer.gpus);
    memcpy(offer.locations, hw->locations, sizeof offer.locations);
    return offer;
}

static bool has_gpu(const pl_hardware *hw, const pl_host_name *name, const pl_device_info *gpu) {
    for (const pl_host_hardware *host = hw->hosts; host < hw->hosts + hw->host_count; host++)
        for (uint32_t g = 0; g < host->gpu_count && strcmp(host->name.text, name->text) == 0; g++)
            if (strcmp(hw->gpus[host->first_gpu + g].bus_id, gpu->bus_id) == 0) return true;
    return false;
}

bool pl_hardware_add_host(pl_hardware *hw, const pl_offer *offer, pl_status *st) {
    if (offer->gpu_count > PL_MAX_RANKS - hw->gpu_count)
        return pl_fail(st, PL_INVALID,
                       "the hosts have more than %d GPUs; hide some with CUDA_VISIBLE_DEVICES", PL_MAX_RANKS);
    for (uint32_t g = 0; g < offer->gpu_count; g++)
        if (has_gpu(hw, &offer->name, &offer->gpus[g]))
            return pl_fail(
                st, PL_INVALID,
                "two processes on %s offer the GPU at %s; start one on each host (under srun, with "
                "--ntasks-per-node 1)",
                offer->name.text, offer->gpus[g].bus_id);
    hw->hosts[hw->host_count++] = (pl_host_hardware){.name = offer->name,
                                                     .first_gpu = hw->gpu_count,
                                                     .gpu_count = offer->gpu_count,
                                                     .available_bytes = offer->available_bytes};
    memcpy(hw->gpus + hw->gpu_count, offer->gpus, offer->gpu_count * sizeof *offer->gpus);
    memcpy(hw->locations + hw->gpu_count, offer->locations, offer->gpu_count * sizeof *offer->locations);
    hw->gpu_count += offer->gpu_count;
    return true;
}
