#include "coordinator/plan/machine.h"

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

static bool has_worker(const pl_options *o, pl_device_kind device) {
    char path[PATH_MAX];
    pl_status ignored = {0};
    return pl_worker_path(o->worker_dir, device, path, sizeof path, &ignored) && exists(path);
}

/* After a reboot the driver is loaded, but its device files appear only when a privileged program makes
 * them. CUDA has the setuid nvidia-modprobe do that, which a service's sandbox may prevent. */
static bool lacks_device_files(void) {
    return exists("/proc/driver/nvidia") && !exists("/dev/nvidiactl");
}

/* Starting the CUDA worker takes a while, so it is asked only where a GPU is likely. */
static bool may_have_gpus(const pl_options *o) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && (*visible == '\0' || *visible == '-')) return false;
    if (exists("/dev/nvidiactl") || exists("/usr/lib/wsl/lib/libcuda.so.1")) return true;
    if (!has_worker(o, PL_CUDA)) return false;
    /* A folder that holds no other worker can only be meant for GPUs. */
    return lacks_device_files() || (o->worker_dir && !has_worker(o, PL_CPU));
}

static bool list_gpus(const pl_options *o, pl_machine *m, pl_status *st) {
    pl_ranks_config config = {.worker_dir = o->worker_dir, .startup_seconds = o->startup_seconds};
    pl_status cause = {0};
    if (!pl_ranks_list_gpus(&config, m->gpus, &m->gpu_count, &cause))
        return pl_fail(st, cause.code, "%s%s", cause.text,
                       strstr(cause.text, "--device cpu") ? "" : ", or use --device cpu");
    if (m->gpu_count == 0 && lacks_device_files())
        return pl_fail(st, PL_DEVICE,
                       "the NVIDIA driver is loaded, but there is no /dev/nvidiactl; run `nvidia-smi` and "
                       "`nvidia-modprobe -u -c 0` as root, give the container its GPUs, or use --device cpu");
    if (m->gpu_count > 0 || o->device == PL_DEVICE_AUTO) return true;
    return pl_fail(st, PL_DEVICE,
                   "no GPU is visible; check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use --device cpu");
}

static bool imagine(const pl_options *o, uint32_t hosts, pl_machine *m, pl_status *st) {
    m->elsewhere = true;
    if (o->device == PL_DEVICE_CPU)
        return pl_fail(st, PL_INVALID, "--gpus contradicts --device cpu; leave one of them out");
    if (!pl_gpus_parse(o->gpus, m->gpus, &m->gpu_count, st)) return false;
    if (m->gpu_count % hosts != 0)
        return pl_fail(st, PL_INVALID,
                       "--gpus names %u, which %u hosts cannot share evenly; list every host's GPUs",
                       m->gpu_count, hosts);
    uint32_t each = m->gpu_count / hosts;
    for (m->host_count = 0; m->host_count < hosts; m->host_count++)
        m->hosts[m->host_count] = (pl_machine_host){
            .first_gpu = m->host_count * each, .gpu_count = each, .available_bytes = SIZE_MAX};
    return true;
}

bool pl_machine_survey(const pl_options *o, pl_machine *m, pl_status *st) {
    *m = (pl_machine){.device = PL_CUDA, .host.available_bytes = SIZE_MAX, .host_count = 1};
    pl_cluster cluster;
    if (!pl_cluster_read(o, &cluster, st)) return false;
    if (o->gpus) return imagine(o, cluster.hosts, m, st);
    m->host = pl_host_memory_read("");
    bool look = o->command != PL_VERIFY_COMMAND &&
                (o->device == PL_DEVICE_CUDA || (o->device == PL_DEVICE_AUTO && may_have_gpus(o)));
    if (look && !list_gpus(o, m, st)) return false;
    m->hosts[0] = (pl_machine_host){.name = pl_host_own_name(), .gpu_count = m->gpu_count};
    if (m->gpu_count == 0) m->device = PL_CPU;
    if (m->device == PL_CPU && cluster.hosts != 1)
        return pl_fail(
            st, PL_INVALID,
            "the CPU back end stays on one host, and no GPU is in use here; check CUDA_VISIBLE_DEVICES "
            "and --device, or give --nnodes 1 for a server on each host");
    return pl_topology_read(pl_host_cpu_quota(""), &m->topology, st) &&
           (m->device == PL_CPU || pl_gpu_map_read(m->gpus, m->gpu_count, m->places, st));
}

pl_offer pl_machine_offer(const pl_machine *m) {
    pl_offer offer = {m->hosts[0].name, .available_bytes = m->host.available_bytes,
                      .gpu_count = m->gpu_count};
    memcpy(offer.gpus, m->gpus, sizeof offer.gpus);
    memcpy(offer.places, m->places, sizeof offer.places);
    return offer;
}

static bool has_gpu(const pl_machine *m, const pl_host_name *name, const pl_device_info *gpu) {
    for (const pl_machine_host *host = m->hosts; host < m->hosts + m->host_count; host++)
        for (uint32_t g = 0; g < host->gpu_count && strcmp(host->name.text, name->text) == 0; g++)
            if (strcmp(m->gpus[host->first_gpu + g].bus_id, gpu->bus_id) == 0) return true;
    return false;
}

bool pl_machine_add_host(pl_machine *m, const pl_offer *offer, pl_status *st) {
    if (offer->gpu_count > PL_MAX_RANKS - m->gpu_count)
        return pl_fail(st, PL_INVALID,
                       "the hosts have more than %d GPUs; hide some with CUDA_VISIBLE_DEVICES", PL_MAX_RANKS);
    for (uint32_t g = 0; g < offer->gpu_count; g++)
        if (has_gpu(m, &offer->name, &offer->gpus[g]))
            return pl_fail(
                st, PL_INVALID,
                "two processes on %s offer the GPU at %s; start one on each host (under srun, with "
                "--ntasks-per-node 1)",
                offer->name.text, offer->gpus[g].bus_id);
    m->hosts[m->host_count++] =
        (pl_machine_host){offer->name, m->gpu_count, offer->gpu_count, offer->available_bytes};
    memcpy(m->gpus + m->gpu_count, offer->gpus, offer->gpu_count * sizeof *offer->gpus);
    memcpy(m->places + m->gpu_count, offer->places, offer->gpu_count * sizeof *offer->places);
    m->gpu_count += offer->gpu_count;
    return true;
}
