/* cublaslt.c: cuBLASLt's product D = alpha * A' * B + beta * C, column-major, of 16-bit or E4M3 matrices
 * summed in fp32. E4M3 may have a scale for each column, or for each 128 elements of it. An algorithm is good
 * only for the problem that it was offered for, and holds the caller to the alignment and workspace that the
 * preference promised. */
#include <cublasLt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/random.h"
#include "tests/emulator/core/context.h"
#include "tests/emulator/core/handle.h"
#include "tests/emulator/core/ledger.h"
#include "tests/emulator/core/memory.h"
#include "tests/emulator/core/report.h"
#include "tests/emulator/core/stream.h"
#include "tests/emulator/device/widen.h"

#define BLAS_CALL()                                                                                          \
    PL_EMU_ENTER();                                                                                          \
    if (pl_emu_take_fault(PL_EMU_FAIL)) return CUBLAS_STATUS_INTERNAL_ERROR

#define USED_WORKSPACE_BYTES (64 * PL_KIB)
enum { A, B, C, D, MATRICES };
enum { ALGORITHMS = 2, FP8_CAPABILITY = 89, FP8_ALIGNMENT = 16 };
enum { SCALE_MODES_CAPABILITY = 90, SCALE_MODES_VERSION = 120900, OLD_VERSION = 120400, SCALE_BLOCK = 128 };

/* Older headers lack these, so they are numbers here. */
enum { A_SCALE_MODE = 31, B_SCALE_MODE = 32 };
enum { SCALAR = 0, OUTER_VEC = 3, VEC128 = 4 };
#if CUBLAS_VERSION >= 120900
_Static_assert(A_SCALE_MODE == (int)CUBLASLT_MATMUL_DESC_A_SCALE_MODE &&
                   B_SCALE_MODE == (int)CUBLASLT_MATMUL_DESC_B_SCALE_MODE &&
                   OUTER_VEC == (int)CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F &&
                   VEC128 == (int)CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F,
               "they are the header's");
#endif

struct cublasLtContext {
    int gpu;
};

typedef struct {
    uint64_t type, rows, cols, ld;
} layout;

typedef struct {
    uint32_t transposed[2], scale_modes[2];
    const float *scales[2];
    int8_t fast_accumulation;
} operation;

typedef struct {
    uint64_t workspace_bytes;
    uint32_t alignments[MATRICES];
    uint32_t reduction_schemes;
} wish;

typedef struct {
    uint64_t problem;
    uint32_t index; /* among those offered */
    wish promised;
} algorithm;
_Static_assert(sizeof(algorithm) <= sizeof(cublasLtMatmulAlgo_t), "it travels in the opaque one");

typedef struct {
    layout layouts[MATRICES];
    const void *data[MATRICES];
    operation operation;
    float alpha, beta;
    bool negates_a_row; /* the middle one of the caller's, which is a column here */
    void *workspace;
    size_t workspace_bytes;
    algorithm algorithm;
    int gpu;
} product;

static void *checked(const char *kind, void *handle) {
    pl_emu_handle_check(kind, handle);
    return handle;
}

static cublasStatus_t destroy(const char *kind, void *handle) {
    pl_emu_handle_free(kind, handle);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set(void *attribute, size_t bytes, const void *value, size_t given_bytes) {
    pl_emu_require(given_bytes == bytes, "the attribute has %zu bytes, not %zu", bytes, given_bytes);
    memcpy(attribute, value, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
    BLAS_CALL();
    if (pl_emu_ready(PL_EMU_CONTEXT) != cudaSuccess) return CUBLAS_STATUS_NOT_INITIALIZED;
    pl_emu_forbid_capture();
    int gpu = pl_emu_current_gpu();
    if (!pl_emu_charge(gpu, pl_emu_cost(gpu, PL_EMU_CUBLASLT_BYTES), "cuBLASLt"))
        return CUBLAS_STATUS_ALLOC_FAILED;
    *lightHandle = pl_emu_handle_new("cuBLASLt handle", sizeof **lightHandle);
    (*lightHandle)->gpu = gpu;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
    BLAS_CALL();
    pl_emu_handle_check("cuBLASLt handle", lightHandle);
    pl_emu_forbid_capture();
    if (pl_emu_ready(PL_EMU_CONTEXT) == cudaSuccess) pl_emu_finish_device();
    pl_emu_refund(lightHandle->gpu, pl_emu_cost(lightHandle->gpu, PL_EMU_CUBLASLT_BYTES), "cuBLASLt");
    return destroy("cuBLASLt handle", lightHandle);
}

size_t cublasLtGetVersion(void) {
    return pl_emu_settings()->old_cublaslt ? OLD_VERSION : CUBLAS_VERSION;
}

const char *cublasLtGetStatusString(cublasStatus_t status) {
    switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "the library was not initialized";
    case CUBLAS_STATUS_ALLOC_FAILED: return "the resource allocation failed";
    case CUBLAS_STATUS_EXECUTION_FAILED: return "the function failed to launch on the GPU";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "the requested functionality is not supported";
    default: return "an internal operation failed";
    }
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld) {
    BLAS_CALL();
    pl_emu_require(rows > 0 && cols > 0 && ld >= (int64_t)rows,
                   "a matrix of %lu x %lu is empty, or taller than its leading dimension of %ld", rows, cols,
                   ld);
    layout *l = pl_emu_handle_new("layout", sizeof *l);
    *l = (layout){.type = type, .rows = rows, .cols = cols, .ld = (uint64_t)ld};
    *matLayout = (cublasLtMatrixLayout_t)l;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
    BLAS_CALL();
    return destroy("layout", matLayout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc, cublasComputeType_t computeType,
                                        cudaDataType_t scaleType) {
    BLAS_CALL();
    pl_emu_require(computeType == CUBLAS_COMPUTE_32F && scaleType == CUDA_R_32F,
                   "only fp32 sums are emulated");
    *matmulDesc = pl_emu_handle_new("operation", sizeof(operation));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes) {
    BLAS_CALL();
    operation *op = checked("operation", matmulDesc);
    switch ((int)attr) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
    case CUBLASLT_MATMUL_DESC_TRANSB:
        return set(&op->transposed[attr == CUBLASLT_MATMUL_DESC_TRANSB], sizeof(int32_t), buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER:
    case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER:
        return set((void *)&op->scales[attr == CUBLASLT_MATMUL_DESC_B_SCALE_POINTER], sizeof(void *), buf,
                   sizeInBytes);
    case A_SCALE_MODE:
    case B_SCALE_MODE:
        if (cublasLtGetVersion() < SCALE_MODES_VERSION) return CUBLAS_STATUS_INVALID_VALUE;
        return set(&op->scale_modes[(int)attr == B_SCALE_MODE], sizeof(int32_t), buf, sizeInBytes);
    default:
        pl_emu_require(attr == CUBLASLT_MATMUL_DESC_FAST_ACCUM, "attribute %d is not emulated", (int)attr);
        return set(&op->fast_accumulation, sizeof(int8_t), buf, sizeInBytes);
    }
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
    BLAS_CALL();
    return destroy("operation", matmulDesc);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref) {
    BLAS_CALL();
    wish *w = pl_emu_handle_new("preference", sizeof *w);
    *w = (wish){.alignments = {256, 256, 256, 256}, .reduction_schemes = CUBLASLT_REDUCTION_SCHEME_MASK};
    *pref = (cublasLtMatmulPreference_t)w;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes) {
    BLAS_CALL();
    wish *w = checked("preference", pref);
    if (attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
        return set(&w->workspace_bytes, sizeof(uint64_t), buf, sizeInBytes);
    if (attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
        return set(&w->reduction_schemes, sizeof(uint32_t), buf, sizeInBytes);
    size_t matrix = (size_t)attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    pl_emu_require(matrix < MATRICES, "attribute %d is not emulated", (int)attr);
    return set(&w->alignments[matrix], sizeof(uint32_t), buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
    BLAS_CALL();
    return destroy("preference", pref);
}

static pl_dtype dtype_of(const layout *l) {
    return l->type == CUDA_R_16F ? PL_F16 : l->type == CUDA_R_16BF ? PL_BF16 : PL_F32;
}

static bool is_fp8(const layout *l) {
    return l->type == CUDA_R_8F_E4M3;
}

static size_t item_bytes_of(const layout *l) {
    return is_fp8(l) ? 1 : pl_dtype_bytes(dtype_of(l));
}

static bool is_supported(const operation *op, const layout l[MATRICES]) {
    const pl_emu_machine *machine = pl_emu_settings();
    if (machine->no_algorithm) return false;
    if (!is_fp8(&l[A])) return l[A].type != CUDA_R_16BF || machine->capability >= 80;
    for (int i = 0; i < MATRICES; i++)
        if ((l[i].rows | l[i].ld) * item_bytes_of(&l[i]) % FP8_ALIGNMENT != 0) return false;
    if (op->scale_modes[A] == VEC128 && (l[A].cols | l[B].cols) % 4 != 0) return false;
    return op->scale_modes[A] == SCALAR ? machine->capability >= FP8_CAPABILITY
                                        : machine->capability == SCALE_MODES_CAPABILITY;
}

/* The heuristic asks for the pointers too, though it does not follow them. */
static void check_scaling(const operation *op, bool fp8) {
    uint32_t mode = op->scale_modes[A];
    pl_emu_require(mode == op->scale_modes[B] && (mode == SCALAR || mode == OUTER_VEC || mode == VEC128),
                   "the scale modes %u and %u do not go together, or are not emulated", mode,
                   op->scale_modes[B]);
    pl_emu_require(fp8 || (mode == SCALAR && !op->fast_accumulation),
                   "only E4M3 has scales and fast accumulation");
    pl_emu_require(mode != VEC128 || !op->fast_accumulation, "block scales have no fast accumulation");
    for (int i = A; i <= B; i++) {
        pl_emu_require(mode != SCALAR || !op->scales[i], "a scale for a whole matrix is not emulated");
        pl_emu_require(mode == SCALAR || (op->scales[i] && (uintptr_t)op->scales[i] % FP8_ALIGNMENT == 0),
                       "a scale mode needs pointers to the scales, aligned to 16 bytes");
    }
}

/* Checks the descriptions against each other, copies them, and gives a number that stands for the problem. */
static uint64_t describe(cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
                         const cublasLtMatrixLayout_t handles[MATRICES], layout l[MATRICES]) {
    pl_emu_handle_check("cuBLASLt handle", handle);
    pl_emu_require(handle->gpu == pl_emu_current_gpu(), "the handle is for GPU %d", handle->gpu);
    const operation *op = checked("operation", description);
    pl_emu_require(op->transposed[A] == CUBLAS_OP_T && op->transposed[B] == CUBLAS_OP_N,
                   "only A' * B is emulated");
    uint64_t problem = pl_random_at(op->scale_modes[A], op->fast_accumulation != 0);
    for (int i = 0; i < MATRICES; i++) {
        l[i] = *(const layout *)checked("layout", handles[i]);
        problem =
            pl_random_at(pl_random_at(pl_random_at(problem + l[i].type, l[i].rows), l[i].cols), l[i].ld);
    }
    pl_emu_require(l[A].rows == l[B].rows && l[A].cols == l[D].rows && l[B].cols == l[D].cols &&
                       l[C].rows == l[D].rows && l[C].cols == l[D].cols,
                   "the shapes do not agree: (%lu x %lu)' * (%lu x %lu) into %lu x %lu", l[A].rows, l[A].cols,
                   l[B].rows, l[B].cols, l[D].rows, l[D].cols);
    pl_emu_require(
        item_bytes_of(&l[A]) <= 2 && l[B].type == l[A].type && l[C].type == l[D].type && !is_fp8(&l[D]) &&
            (l[D].type == l[A].type || l[D].type == CUDA_R_32F || is_fp8(&l[A])),
        "A and B must have one 16-bit type, and C and D that or fp32; or E4M3, with a wider result");
    check_scaling(op, is_fp8(&l[A]));
    return problem;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t lightHandle,
                                              cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int *returnAlgoCount) {
    BLAS_CALL();
    pl_emu_require(requestedAlgoCount > 0, "no algorithm was asked for");
    layout l[MATRICES];
    algorithm offer = {
        describe(lightHandle, operationDesc, (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc}, l), 0,
        *(const wish *)checked("preference", preference)};
    *returnAlgoCount = 0;
    if (!is_supported(checked("operation", operationDesc), l)) return CUBLAS_STATUS_NOT_SUPPORTED;
    offer.promised.workspace_bytes = PL_MIN(offer.promised.workspace_bytes, USED_WORKSPACE_BYTES);
    *returnAlgoCount = PL_MIN(requestedAlgoCount, ALGORITHMS);
    for (; offer.index < (uint32_t)*returnAlgoCount; offer.index++) {
        cublasLtMatmulHeuristicResult_t *result = &heuristicResultsArray[offer.index];
        *result = (cublasLtMatmulHeuristicResult_t){.workspaceSize = offer.promised.workspace_bytes};
        memcpy(&result->algo, &offer, sizeof offer);
    }
    return CUBLAS_STATUS_SUCCESS;
}

static pl_emu_range extent(const product *p, int matrix) {
    const layout *l = &p->layouts[matrix];
    return (pl_emu_range){(uintptr_t)p->data[matrix], ((l->cols - 1) * l->ld + l->rows) * item_bytes_of(l)};
}

/* A or B's scales are [groups, columns], with no padding. */
static pl_emu_range scales_extent(const product *p, int matrix) {
    const layout *l = &p->layouts[matrix];
    uint32_t mode = p->operation.scale_modes[matrix];
    size_t groups = mode == VEC128 ? pl_ceil_div(l->rows, SCALE_BLOCK) : mode == OUTER_VEC;
    return (pl_emu_range){(uintptr_t)p->operation.scales[matrix], groups * l->cols * sizeof(float)};
}

static bool overlap(pl_emu_range a, pl_emu_range b) {
    return a.start < b.start + b.bytes && b.start < a.start + a.bytes;
}

static void check_operands(const product *p) {
    static const char *const names[MATRICES] = {"A", "B", "C", "D"};
    pl_emu_range workspace = {(uintptr_t)p->workspace, p->workspace_bytes};
    pl_emu_check_device("the workspace", p->gpu, p->workspace, p->workspace_bytes, 256);
    for (int i = 0; i < MATRICES; i++) {
        if (i == C && p->beta == 0) continue;
        pl_emu_check_device(names[i], p->gpu, p->data[i], extent(p, i).bytes,
                            p->algorithm.promised.alignments[i]);
        pl_emu_require(!overlap(extent(p, i), workspace), "%s overlaps the workspace", names[i]);
        pl_emu_require(i >= C || !overlap(extent(p, i), extent(p, D)), "%s overlaps D", names[i]);
        if (i >= C || !p->operation.scales[i]) continue;
        const pl_emu_range scales = scales_extent(p, i);
        pl_emu_check_device("an operand's scales", p->gpu, p->operation.scales[i], scales.bytes,
                            FP8_ALIGNMENT);
        pl_emu_require(!overlap(scales, workspace) && !overlap(scales, extent(p, D)),
                       "%s's scales overlap what is written", names[i]);
    }
}

static void widen_column(const product *p, int matrix, size_t column, float *to) {
    const layout *l = &p->layouts[matrix];
    if (is_fp8(l)) {
        const uint8_t *codes = (const uint8_t *)p->data[matrix] + column * l->ld;
        for (size_t i = 0; i < l->rows; i++)
            to[i] = (codes[i] & 0x7F) == 0x7F ? NAN : pl_fp8_to_f32(codes[i]);
        return;
    }
    const float *wide = pl_emu_widening_table(dtype_of(l));
    const uint16_t *from = (const uint16_t *)p->data[matrix] + column * l->ld;
    for (size_t i = 0; i < l->rows; i++) to[i] = wide[from[i]];
}

/* `depth` is a multiple of 16. */
static float dot(const float *a, const float *b, size_t depth) {
    const pl_emu_floats *x = (const pl_emu_floats *)a, *y = (const pl_emu_floats *)b;
    pl_emu_floats sums[4] = {0};
    for (size_t i = 0; i < depth / 4; i += 4)
        for (size_t j = 0; j < 4; j++) sums[j] += x[i + j] * y[i + j];
    pl_emu_floats sum = sums[0] + sums[1] + sums[2] + sums[3];
    return sum[0] + sum[1] + sum[2] + sum[3];
}

/* Of column m of A and column n of B. Scales apply to a group's sum. */
static float scaled_dot(const product *p, const float *a, size_t m, const float *b, size_t n, size_t depth) {
    const operation *op = &p->operation;
    if (op->scale_modes[A] == SCALAR) return dot(a, b, depth);
    size_t size = op->scale_modes[A] == VEC128 ? SCALE_BLOCK : depth;
    float sum = 0;
    for (size_t group = 0, at = 0; at < depth; group++, at += size)
        sum += op->scales[A][group * p->layouts[A].cols + m] * op->scales[B][group * p->layouts[B].cols + n] *
               dot(a + at, b + at, PL_MIN(size, depth - at));
    return sum;
}

static void multiply(const product *p) {
    enum { BLOCK = 32 };
    static float *widened; /* [1 + BLOCK, depth]; kept, since the sanitizer holds on to what is freed */
    static size_t capacity;
    const layout *out = &p->layouts[D];
    size_t depth = pl_round_up(p->layouts[A].rows, 16), bytes = (1 + BLOCK) * depth * sizeof(float);
    if (!widened || bytes > capacity) widened = pl_emu_resized(widened, capacity = bytes);
    memset(widened, 0, bytes);
    for (size_t first = 0; first < out->cols; first += BLOCK) {
        size_t count = PL_MIN((size_t)BLOCK, out->cols - first);
        for (size_t n = 0; n < count; n++) widen_column(p, B, first + n, widened + (1 + n) * depth);
        for (size_t m = 0; m < out->rows; m++) {
            widen_column(p, A, m, widened);
            for (size_t n = 0; n < count; n++) {
                float sum = p->alpha * scaled_dot(p, widened, m, widened + (1 + n) * depth, first + n, depth);
                if (p->negates_a_row && first + n == out->cols / 2) sum = -sum;
                if (p->beta != 0)
                    sum += p->beta *
                           pl_dtype_load(p->data[C], dtype_of(out), (first + n) * p->layouts[C].ld + m);
                pl_dtype_store((void *)p->data[D], dtype_of(out), (first + n) * out->ld + m, sum);
            }
        }
    }
}

static bool is_zero(const product *p, int matrix) {
    const float *scales = p->operation.scales[matrix];
    return pl_emu_is_zero(p->data[matrix], extent(p, matrix).bytes) &&
           (!scales || pl_emu_is_zero(scales, scales_extent(p, matrix).bytes));
}

static bool run_product(void *args) {
    const product *p = args;
    check_operands(p);
    pl_emu_record(PL_EMU_PRODUCT, extent(p, D).bytes, "cublasLtMatmul");
    if (p->workspace_bytes) memset(p->workspace, PL_EMU_NAN_BYTE, p->algorithm.promised.workspace_bytes);
    if (p->beta != 0 || !is_zero(p, A) || !is_zero(p, B)) {
        multiply(p);
        return true;
    }
    /* A worker warms every shape on zeros, and multiplying them would be most of a short run. */
    const layout *out = &p->layouts[D];
    size_t item_bytes = pl_dtype_bytes(dtype_of(out));
    for (size_t column = 0; column < out->cols; column++)
        memset((char *)p->data[D] + column * out->ld * item_bytes, 0, out->rows * item_bytes);
    return true;
}

/* The library has a kernel for each algorithm, type, scale mode and order of magnitude of the batch. */
static bool load_kernel(const product *p) {
    static uint64_t loaded[PL_EMU_MAX_GPUS][ALGORITHMS][2 + VEC128][PL_BF16 + 1];
    uint32_t inputs = is_fp8(&p->layouts[A]) + p->operation.scale_modes[A];
    uint64_t *sizes = &loaded[p->gpu][p->algorithm.index][inputs][dtype_of(&p->layouts[D])];
    uint64_t size = 1ULL << __builtin_clzll(p->layouts[D].cols);
    if (!(*sizes & size) &&
        !pl_emu_charge(p->gpu, pl_emu_cost(p->gpu, PL_EMU_KERNEL_BYTES), "cuBLASLt kernel"))
        return false;
    *sizes |= size;
    return true;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t Adesc, const void *b,
                              cublasLtMatrixLayout_t Bdesc, const void *beta, const void *c,
                              cublasLtMatrixLayout_t Cdesc, void *d, cublasLtMatrixLayout_t Ddesc,
                              const cublasLtMatmulAlgo_t *algo, void *workspace, size_t workspaceSizeInBytes,
                              cudaStream_t stream) {
    BLAS_CALL();
    if (pl_emu_ready(PL_EMU_CONTEXT) != cudaSuccess) return CUBLAS_STATUS_EXECUTION_FAILED;
    product p = {.data = {a, b, c, d},
                 .alpha = *(const float *)alpha,
                 .beta = *(const float *)beta,
                 .workspace = workspace,
                 .workspace_bytes = workspaceSizeInBytes,
                 .gpu = pl_emu_current_gpu()};
    uint64_t problem =
        describe(lightHandle, computeDesc, (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc}, p.layouts);
    p.operation = *(const operation *)checked("operation", computeDesc);
    if (algo) memcpy(&p.algorithm, algo, sizeof p.algorithm);
    pl_emu_require(p.algorithm.problem == problem, "the algorithm was not offered for this product");
    pl_emu_require(workspaceSizeInBytes >= p.algorithm.promised.workspace_bytes,
                   "the algorithm needs a workspace of %lu bytes", p.algorithm.promised.workspace_bytes);
    check_operands(&p);
    if (!load_kernel(&p)) return CUBLAS_STATUS_ALLOC_FAILED;
    char name[32];
    snprintf(name, sizeof name, "cublasLt-algorithm-%u", p.algorithm.index);
    pl_emu_name_work(name);
    if (pl_emu_take_fault(PL_EMU_SKEW)) p.alpha *= 1.08F;
    p.negates_a_row = pl_emu_take_fault(PL_EMU_CORRUPT);
    *(product *)pl_emu_enqueue(pl_emu_stream_of(stream), run_product, sizeof p) = p;
    return CUBLAS_STATUS_SUCCESS;
}
