/* launch.c: kernels' attributes, and the rules that a launch must keep. */
#include "tests/emulator/doubles/launch.h"

#include <string.h>

#include "tests/emulator/core/context.h"
#include "tests/emulator/core/ledger.h"
#include "tests/emulator/core/report.h"
#include "tests/emulator/core/stream.h"
#include "tests/emulator/device/code.h"
#include "tests/emulator/device/traffic.h"

#define UNASKED_SHARED_BYTES (48 * PL_KIB)

typedef struct kernel {
    struct kernel *next;
    const void *function;
    int gpu;
    pl_emu_code code;
    bool loaded;
    size_t shared_limit_bytes;
} kernel;

typedef struct {
    const kernel *kernel;
    pl_emu_launch launch;
    pl_emu_progress progress;
    max_align_t parameters[];
} launch_args;

static kernel *find(const void *function) {
    static kernel *kernels;
    int gpu = pl_emu_current_gpu();
    for (kernel *k = kernels; k; k = k->next)
        if (k->function == function && k->gpu == gpu) return k;
    kernel *k = pl_emu_zeroed(sizeof *k);
    *k = (kernel){
        .next = kernels, .function = function, .gpu = gpu, .shared_limit_bytes = UNASKED_SHARED_BYTES};
    pl_emu_describe_kernel(function, &k->code);
    return kernels = k;
}

/* Code takes device memory at its first use. */
static cudaError_t load(kernel *k) {
    if (!k->code.architecture) return pl_emu_error(cudaErrorNoKernelImageForDevice);
    k->loaded = k->loaded || pl_emu_charge(k->gpu, pl_emu_cost(k->gpu, PL_EMU_KERNEL_BYTES), k->code.name);
    return k->loaded ? cudaSuccess : pl_emu_error(cudaErrorMemoryAllocation);
}

/* The 65,536 registers are in four parts. A warp takes its own from one part, 256 at a time. */
static size_t warps_that_fit(const pl_emu_code *code) {
    return 4 * (16384 / pl_round_up((size_t)code->registers * PL_EMU_WARP, 256));
}

static uint32_t threads_that_fit(const pl_emu_code *code) {
    return (uint32_t)PL_MIN(warps_that_fit(code) * PL_EMU_WARP, PL_EMU_MAX_THREADS);
}

/* By a multiprocessor's threads, registers and shared memory, and the fewest blocks that any card allows. */
static uint32_t resident_blocks(const kernel *k, const pl_emu_launch *launch) {
    const pl_emu_machine *m = pl_emu_settings();
    size_t warps = pl_ceil_div((size_t)launch->block.x * launch->block.y * launch->block.z, PL_EMU_WARP);
    bool is_large = m->capability % 10 == 0 && m->capability <= 100;
    size_t room = PL_MIN(m->capability == 75 ? 32U : is_large ? 64U : 48U, warps_that_fit(&k->code));
    size_t blocks = PL_MIN(room / warps, m->block_shared_bytes / PL_MAX(launch->shared_bytes, 1));
    return (uint32_t)PL_MIN(blocks, 16) * (uint32_t)m->multiprocessors[k->gpu];
}

static void check_launch(const kernel *k, const pl_emu_launch *launch) {
    const char *name = k->code.name;
    uint3 grid = launch->grid, block = launch->block;
    size_t threads = pl_mul((size_t)block.x * block.y, block.z);
    pl_emu_require(grid.x && grid.y && grid.z && threads, "%s has an empty grid or block", name);
    pl_emu_require(grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535,
                   "%s has a grid of (%u, %u, %u), past the limit of (2^31 - 1, 65535, 65535)", name, grid.x,
                   grid.y, grid.z);
    pl_emu_require(threads <= PL_EMU_MAX_THREADS && block.z <= 64,
                   "%s has a block of (%u, %u, %u), past the limit of 1024 threads and a depth of 64", name,
                   block.x, block.y, block.z);
    pl_emu_require(!k->code.bound_threads || threads <= k->code.bound_threads,
                   "%s has %zu threads, past its __launch_bounds__ of %u", name, threads,
                   k->code.bound_threads);
    pl_emu_require(threads <= threads_that_fit(&k->code),
                   "%s has %zu threads of %u registers, but only %u fit", name, threads, k->code.registers,
                   threads_that_fit(&k->code));
    pl_emu_require(!launch->early || k->code.architecture >= 90,
                   "%s is launched early, which needs code for compute capability 9.0", name);
    pl_emu_require(launch->shared_bytes <= k->shared_limit_bytes,
                   "%s asks for %zu bytes of shared memory, but cudaFuncSetAttribute has allowed %zu", name,
                   launch->shared_bytes, k->shared_limit_bytes);
}

static bool run_kernel(void *pointer) {
    launch_args *args = pointer;
    pl_emu_blame(args->kernel->code.name);
    if (!pl_emu_run_grid(&args->launch, args->parameters, &args->progress)) return false;
    pl_emu_traffic_end_kernel(args->kernel->code.name);
    return true;
}

cudaError_t pl_emu_submit(const pl_emu_launch *launch, const void *parameters, cudaStream_t stream) {
    PL_EMU_RUNTIME_CALL_AS("cudaLaunchKernel", false, PL_EMU_CONTEXT, cudaErrorLaunchOutOfResources);
    kernel *k = find(launch->function);
    cudaError_t error = load(k);
    if (error != cudaSuccess) return error;
    check_launch(k, launch);
    pl_emu_name_work(k->code.name);
    if (launch->early) pl_emu_name_work("dependent-launch");
    launch_args *args =
        pl_emu_enqueue(pl_emu_stream_of(stream), run_kernel, sizeof *args + launch->parameter_bytes);
    args->kernel = k;
    args->launch = *launch;
    args->launch.resident_blocks = resident_blocks(k, launch);
    memcpy(args->parameters, parameters, launch->parameter_bytes);
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attr, const void *func) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    kernel *k = find(func);
    cudaError_t error = load(k);
    if (error != cudaSuccess) return error;
    *attr = (struct cudaFuncAttributes){
        .maxThreadsPerBlock =
            (int)(k->code.bound_threads ? k->code.bound_threads : threads_that_fit(&k->code)),
        .numRegs = (int)k->code.registers,
        .ptxVersion = k->code.architecture,
        .binaryVersion = k->code.architecture,
        .maxDynamicSharedSizeBytes = (int)k->shared_limit_bytes,
    };
    return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    kernel *k = find(func);
    cudaError_t error = load(k);
    if (error != cudaSuccess || attr == cudaFuncAttributePreferredSharedMemoryCarveout) return error;
    pl_emu_require(attr == cudaFuncAttributeMaxDynamicSharedMemorySize, "attribute %d is not emulated",
                   (int)attr);
    if ((size_t)value > pl_emu_settings()->block_shared_bytes) return pl_emu_error(cudaErrorInvalidValue);
    k->shared_limit_bytes = (size_t)value;
    return cudaSuccess;
}
