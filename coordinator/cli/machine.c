#include "coordinator/cli/machine.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/plan/gpus.h"
#include "coordinator/ranks/process.h"
#include "coordinator/ranks/ranks.h"

/* Starting the CUDA worker takes a while, so it is asked only where a GPU is likely. */
static bool may_have_gpus(const pl_options *o) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && (*visible == '\0' || *visible == '-')) return false;
    if (access("/dev/nvidiactl", F_OK) == 0 || access("/usr/lib/wsl/lib/libcuda.so.1", F_OK) == 0)
        return true;
    /* A folder that holds no other worker can only be meant for GPUs. */
    char path[PATH_MAX];
    pl_status ignored = {0};
    return o->worker_dir && pl_worker_path(o->worker_dir, PL_CUDA, path, sizeof path, &ignored) &&
           access(path, F_OK) == 0 && pl_worker_path(o->worker_dir, PL_CPU, path, sizeof path, &ignored) &&
           access(path, F_OK) != 0;
}

static bool list_gpus(const pl_options *o, pl_machine *m, pl_status *st) {
    pl_ranks_config config = {.worker_dir = o->worker_dir, .startup_seconds = o->startup_seconds};
    pl_status cause = {0};
    if (!pl_ranks_list_gpus(&config, m->gpus, &m->gpu_count, &cause))
        return pl_fail(st, cause.code, "%s%s", cause.text,
                       strstr(cause.text, "--device cpu") ? "" : ", or use --device cpu");
    if (m->gpu_count > 0 || o->device == PL_DEVICE_AUTO) return true;
    return pl_fail(st, PL_DEVICE,
                   "no GPU is visible; check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use --device cpu");
}

bool pl_machine_survey(const pl_options *o, pl_machine *m, pl_status *st) {
    *m = (pl_machine){.device = PL_CUDA, .host.available_bytes = SIZE_MAX};
    if (o->gpus) {
        m->elsewhere = true;
        if (o->device == PL_DEVICE_CPU)
            return pl_fail(st, PL_INVALID, "--gpus contradicts --device cpu; leave one of them out");
        return pl_gpus_parse(o->gpus, m->gpus, &m->gpu_count, st);
    }
    m->host = pl_host_memory_read("");
    bool look = o->command != PL_VERIFY_COMMAND &&
                (o->device == PL_DEVICE_CUDA || (o->device == PL_DEVICE_AUTO && may_have_gpus(o)));
    if (look && !list_gpus(o, m, st)) return false;
    if (m->gpu_count > 0) return true;
    m->device = PL_CPU;
    return pl_topology_read(pl_host_cpu_quota(""), &m->topology, st);
}
