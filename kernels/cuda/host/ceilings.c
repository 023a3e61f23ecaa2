/* ceilings.c: the card's own limits: the rate of a large copy, and that of a large cuBLASLt product. Each
 * test grows until it reaches its full size, fills the memory at hand, or is slow already. The data are
 * random, since zeros draw less power and let the card run faster than a model ever will. */
#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/size.h"
#include "common/base/wait.h"
#include "kernels/cuda/host/operations.h"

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
    const pl_cuda_gemm_plan *plan;
    pl_cuda_operands operands;
    size_t copy_bytes;
} probe;

static bool copy(const probe *p, size_t to, size_t bytes, pl_status *st) {
    return pl_cuda_check(
        cudaMemcpyAsync(p->memory + to, p->memory, bytes, cudaMemcpyDeviceToDevice, p->device->queue.stream),
        "measuring its speed", st);
}

static bool drain(const probe *p, pl_status *st) {
    return pl_cuda_check(cudaStreamSynchronize(p->device->queue.stream), "measuring its speed", st);
}

/* An E4M3 number without its exponent's top bit is below 2, and is never NaN. */
static bool upload_random_values(probe *p, bool fp8, pl_status *st) {
    uint16_t values[SEED_VALUES];
    for (size_t i = 0; i < SEED_VALUES; i++) {
        uint64_t bits = pl_random_at(0, i);
        if (fp8) {
            values[i] = (uint16_t)(bits & 0xBFBF);
        } else {
            pl_dtype_store(values, p->device->queue.shape.dtype, i, pl_random_unit(bits) - 0.5F);
        }
    }
    pl_cuda_op_upload(p->device, p->memory, values, sizeof values);
    p->filled_bytes = sizeof values;
    return pl_cuda_op_finish(p->device, st);
}

static bool fill_to(probe *p, size_t bytes, pl_status *st) {
    for (; p->filled_bytes < bytes; p->filled_bytes *= 2)
        if (!copy(p, p->filled_bytes, PL_MIN(p->filled_bytes, p->bytes - p->filled_bytes), st)) return false;
    return drain(p, st);
}

/* Gives the seconds that one run took. */
static bool time_runs(const probe *p, uint32_t runs, double *seconds, pl_status *st) {
    int64_t start_ns = pl_now_ns();
    for (uint32_t i = 0; i < runs; i++)
        if (!(p->plan ? pl_cuda_blas_run(&p->blas, p->plan, &p->operands, p->device->queue.stream, st)
                      : copy(p, p->copy_bytes, p->copy_bytes, st)))
            return false;
    if (!drain(p, st)) return false;
    *seconds = pl_seconds_since(start_ns) / runs;
    return true;
}

static bool time_once(const probe *p, double *seconds, pl_status *st) {
    double with_loading = 0;
    return time_runs(p, 1, &with_loading, st) && time_runs(p, 1, seconds, st);
}

/* Improves on `seconds`, in rounds that are long enough to hide the cost of starting and waiting. */
static bool time_best(const probe *p, double *seconds, pl_status *st) {
    uint32_t runs = (uint32_t)PL_MIN(ROUND_SECONDS / *seconds + 1, 1000);
    for (int round = 0; round < ROUNDS; round++) {
        double taken = 0;
        if (!time_runs(p, runs, &taken, st)) return false;
        *seconds = round == 0 ? taken : PL_MIN(*seconds, taken);
    }
    return true;
}

static bool measure_copy(probe *p, pl_ceilings *ceilings, pl_status *st) {
    double seconds = 0;
    for (size_t bytes = FEWEST_BYTES / 2; p->copy_bytes < p->bytes / 2 && seconds < ROUND_SECONDS;
         bytes *= 4) {
        p->copy_bytes = PL_MIN(bytes, p->bytes / 2);
        if (!fill_to(p, p->copy_bytes, st) || !time_once(p, &seconds, st)) return false;
    }
    if (seconds < ROUND_SECONDS &&
        p->bytes < p->device->queue.multiprocessors * BEYOND_CACHE_BYTES_A_MULTIPROCESSOR)
        pl_log(PL_WARNING,
               "the GPU's bandwidth is measured on only %s, so its cache may inflate the figure; leave "
               "more free with --memory",
               pl_size_text(p->bytes).text);
    if (!time_best(p, &seconds, st)) return false;
    ceilings->bytes_per_second = 2.0 * (double)p->copy_bytes / seconds;
    if (!time_runs(p, (uint32_t)PL_MIN(ROUNDS * ROUND_SECONDS / seconds + 1, 1000), &seconds, st))
        return false;
    ceilings->sustained_bytes_per_second = 2.0 * (double)p->copy_bytes / seconds;
    return true;
}

/* In fp8, the rate stays 0 if cuBLASLt has no such product. */
static bool measure_product(probe *p, bool fp8, double *flops, pl_status *st) {
    double seconds = 0;
    if (!upload_random_values(p, fp8, st)) return false;
    /* The memory holds three square matrices, and then a workspace no larger than one. */
    for (uint32_t side = SMALLEST_SIDE; side <= LARGEST_SIDE && seconds < ROUND_SECONDS; side *= 2) {
        size_t bytes = pl_cuda_sizes.matrix_bytes(p->blas.dtype, side, side);
        if (4 * bytes > p->bytes) break;
        pl_cuda_gemm gemm = {.rows = side,
                             .outputs = side,
                             .depth = side,
                             .out_stride = side,
                             .kind = fp8 ? PL_CUDA_GEMM_FP8_UNSCALED : PL_CUDA_GEMM_PLAIN};
        if (!pl_cuda_blas_plan(&p->blas, &gemm, PL_MIN(bytes, 32 * PL_MIB), 1, st)) return false;
        p->plan = pl_cuda_blas_find(&p->blas, &gemm);
        if (!p->plan)
            return fp8 ||
                   pl_fail(st, PL_DEVICE,
                           "cuBLASLt offers no algorithm to measure this GPU with; install a newer one");
        p->operands = (pl_cuda_operands){.in = p->memory,
                                         .weights = p->memory + bytes,
                                         .out = p->memory + 2 * bytes,
                                         .workspace = p->memory + 3 * bytes};
        if (!fill_to(p, 2 * bytes, st) || !time_once(p, &seconds, st)) return false;
        p->filled_bytes = 2 * bytes; /* the result has overwritten the rest */
    }
    PL_ASSERT(p->plan);
    if (!time_best(p, &seconds, st)) return false;
    double side = p->plan->gemm.rows;
    *flops = 2 * side * side * side / seconds;
    return true;
}

bool pl_cuda_op_ceilings(pl_device *d, pl_ceilings *ceilings, pl_status *st) {
    size_t available = 0;
    if (!pl_cuda_op_finish(d, st) || !pl_cuda_op_free_bytes(d, &available, st)) return false;
    /* Half, since ranks may share a card and cuBLASLt loads kernels. */
    probe p = {.device = d, .bytes = PL_MIN(available / 2, MOST_BYTES) / FEWEST_BYTES * FEWEST_BYTES};
    if (p.bytes == 0)
        return pl_fail(st, PL_NO_FIT,
                       "GPU %u has too little memory left to measure its speed; lower --memory", d->ordinal);
    void *memory = NULL;
    if (!pl_cuda_check(cudaMalloc(&memory, p.bytes), "taking memory to measure its speed", st)) return false;
    p.memory = memory;
    /* A cuBLASLt that has been barred would only fail again, so its rates are left at 0. */
    bool in_16_bits = !(d->choices.barred & PL_CUDA_BIT(PL_CUDA_CUBLASLT));
    bool in_fp8 = d->queue.shape.gpu.fp8_products && !(d->choices.barred & PL_CUDA_BIT(PL_CUDA_CUBLASLT_FP8));
    bool ok = upload_random_values(&p, false, st) && measure_copy(&p, ceilings, st) &&
              (!(in_16_bits || in_fp8) || pl_cuda_blas_open(&p.blas, d->queue.shape.dtype, st)) &&
              (!in_16_bits || measure_product(&p, false, &ceilings->flops, st)) &&
              (!in_fp8 || measure_product(&p, true, &ceilings->fp8_flops, st));
    ok = pl_cuda_check(cudaFree(memory), "freeing memory", st) && ok;
    pl_cuda_blas_close(&p.blas);
    return ok;
}
