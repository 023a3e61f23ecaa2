/* ceilings.c: the card's own limits: the rate of a large copy, and that of a large cuBLASLt product. Each
 * test grows until it reaches its full size, fills the memory at hand, or is slow already. The data are
 * random, since zeros draw less power and let the card run faster than a model ever will. */
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/size.h"
#include "common/base/wait.h"
#include "kernels/cuda/device.h"

#define MOST_BYTES (2 * PL_GIB)
#define FEWEST_BYTES (256 * PL_KIB)
#define BEYOND_CACHE_BYTES_A_MULTIPROCESSOR (2 * PL_MIB) /* L2 has from 0.1 to 0.9 MiB for each */
#define ROUND_SECONDS 0.02
enum { ROUNDS = 3, SEED_VALUES = 4096, SMALLEST_SIDE = 64, LARGEST_SIDE = 8192 };

typedef struct {
    pl_device *device;
    pl_cuda_blas blas;
    char *memory;
    size_t bytes;
    size_t filled_bytes; /* with random values, from the start */

    /* The work at hand: a product if there is a plan, or else a copy. */
    const pl_cuda_plan *plan;
    pl_cuda_operands operands;
    size_t copy_bytes;
} rig;

static bool copy(const rig *r, size_t to, size_t bytes, pl_status *st) {
    return pl_cuda_check(
        cudaMemcpyAsync(r->memory + to, r->memory, bytes, cudaMemcpyDeviceToDevice, r->device->queue.stream),
        "measuring its speed", st);
}

static bool drain(const rig *r, pl_status *st) {
    return pl_cuda_check(cudaStreamSynchronize(r->device->queue.stream), "measuring its speed", st);
}

static bool sow(rig *r, pl_status *st) {
    uint16_t values[SEED_VALUES];
    for (size_t i = 0; i < SEED_VALUES; i++)
        pl_dtype_store(values, r->blas.dtype, i, pl_random_unit(pl_random_at(0, i)) - 0.5F);
    pl_backend.upload(r->device, r->memory, values, sizeof values);
    r->filled_bytes = sizeof values;
    return pl_backend.finish(r->device, st);
}

static bool fill_to(rig *r, size_t bytes, pl_status *st) {
    for (; r->filled_bytes < bytes; r->filled_bytes *= 2)
        if (!copy(r, r->filled_bytes, PL_MIN(r->filled_bytes, r->bytes - r->filled_bytes), st)) return false;
    return drain(r, st);
}

/* Gives the seconds that one run took. */
static bool time_runs(const rig *r, uint32_t runs, double *seconds, pl_status *st) {
    int64_t start_ns = pl_now_ns();
    for (uint32_t i = 0; i < runs; i++)
        if (!(r->plan ? pl_cuda_blas_run(&r->blas, r->plan, &r->operands, r->device->queue.stream, st)
                      : copy(r, r->copy_bytes, r->copy_bytes, st)))
            return false;
    if (!drain(r, st)) return false;
    *seconds = pl_seconds_since(start_ns) / runs;
    return true;
}

static bool time_once(const rig *r, double *seconds, pl_status *st) {
    double with_loading = 0;
    return time_runs(r, 1, &with_loading, st) && time_runs(r, 1, seconds, st);
}

/* Improves on `seconds`, in rounds that are long enough to hide the cost of starting and waiting. */
static bool time_best(const rig *r, double *seconds, pl_status *st) {
    uint32_t runs = (uint32_t)PL_MIN(ROUND_SECONDS / *seconds + 1, 1000);
    for (int round = 0; round < ROUNDS; round++) {
        double taken = 0;
        if (!time_runs(r, runs, &taken, st)) return false;
        *seconds = round == 0 ? taken : PL_MIN(*seconds, taken);
    }
    return true;
}

static bool measure_copy(rig *r, pl_ceilings *ceilings, pl_status *st) {
    double seconds = 0;
    for (size_t bytes = FEWEST_BYTES / 2; r->copy_bytes < r->bytes / 2 && seconds < ROUND_SECONDS;
         bytes *= 4) {
        r->copy_bytes = PL_MIN(bytes, r->bytes / 2);
        if (!fill_to(r, r->copy_bytes, st) || !time_once(r, &seconds, st)) return false;
    }
    if (seconds < ROUND_SECONDS &&
        r->bytes < r->device->queue.multiprocessors * BEYOND_CACHE_BYTES_A_MULTIPROCESSOR)
        pl_log(PL_WARNING,
               "the GPU's bandwidth is measured on only %s, so its cache may inflate the figure; leave "
               "more free with --memory",
               pl_size_text(r->bytes).text);
    if (!time_best(r, &seconds, st)) return false;
    ceilings->bytes_per_second = 2.0 * (double)r->copy_bytes / seconds;
    if (!time_runs(r, (uint32_t)PL_MIN(ROUNDS * ROUND_SECONDS / seconds + 1, 1000), &seconds, st))
        return false;
    ceilings->sustained_bytes_per_second = 2.0 * (double)r->copy_bytes / seconds;
    return true;
}

static bool measure_product(rig *r, double *flops, pl_status *st) {
    double seconds = 0;
    /* The memory holds three square matrices, and then a workspace no larger than one. */
    for (uint32_t side = SMALLEST_SIDE; side <= LARGEST_SIDE && seconds < ROUND_SECONDS; side *= 2) {
        size_t bytes = pl_cuda_sizes.matrix_bytes(r->blas.dtype, side, side);
        if (4 * bytes > r->bytes) break;
        pl_cuda_gemm gemm = {side, side, side, side, PL_CUDA_GEMM_PLAIN};
        if (!pl_cuda_blas_plan(&r->blas, &gemm, PL_MIN(bytes, 32 * PL_MIB), 1, st)) return false;
        r->plan = pl_cuda_blas_find(&r->blas, &gemm);
        if (!r->plan)
            return pl_fail(st, PL_DEVICE,
                           "cuBLASLt offers no algorithm to measure this GPU with; install a newer one");
        r->operands =
            (pl_cuda_operands){r->memory, r->memory + bytes, r->memory + 2 * bytes, r->memory + 3 * bytes};
        if (!fill_to(r, 2 * bytes, st) || !time_once(r, &seconds, st)) return false;
        r->filled_bytes = 2 * bytes; /* the result has overwritten the rest */
    }
    PL_ASSERT(r->plan);
    if (!time_best(r, &seconds, st)) return false;
    double side = r->plan->gemm.rows;
    *flops = 2 * side * side * side / seconds;
    return true;
}

bool pl_cuda_op_ceilings(pl_device *d, pl_ceilings *ceilings, pl_status *st) {
    size_t available = 0;
    if (!pl_backend.finish(d, st) || !pl_backend.free_bytes(d, &available, st)) return false;
    /* Half, since ranks may share a card and cuBLASLt loads kernels. */
    rig r = {.device = d, .bytes = PL_MIN(available / 2, MOST_BYTES) / FEWEST_BYTES * FEWEST_BYTES};
    if (r.bytes == 0)
        return pl_fail(st, PL_NO_FIT,
                       "GPU %u has too little memory left to measure its speed; lower --memory", d->ordinal);
    void *memory = NULL;
    if (!pl_cuda_check(cudaMalloc(&memory, r.bytes), "taking memory to measure its speed", st)) return false;
    r.memory = memory;
    bool ok = pl_cuda_blas_open(&r.blas, d->queue.shape.dtype, st) && sow(&r, st) &&
              measure_copy(&r, ceilings, st) && measure_product(&r, &ceilings->flops, st);
    ok = pl_cuda_check(cudaFree(memory), "freeing memory", st) && ok;
    pl_cuda_blas_close(&r.blas);
    return ok;
}
