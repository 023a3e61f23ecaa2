/* blas.c: cuBLASLt is column-major, so it is asked for out' = weights * in', which is the same memory. */
#include "kernels/cuda/host/blas.h"

#include <stdlib.h>

#include "kernels/cuda/host/driver.h"

#define SCALE_MODES_VERSION 120900

static bool check(cublasStatus_t status, const char *doing, pl_status *st) {
    if (status == CUBLAS_STATUS_SUCCESS) return true;
    bool memory = status == CUBLAS_STATUS_ALLOC_FAILED;
    return pl_fail(st, memory ? PL_NO_FIT : PL_DEVICE, "cuBLASLt failed while %s: %s; %s", doing,
                   cublasLtGetStatusString(status),
                   memory ? "free some of the GPU's memory (nvidia-smi lists its users)"
                          : "check that its version supports this card, or use --device cpu");
}

static bool has_scales(pl_cuda_gemm_kind kind) {
    return kind == PL_CUDA_GEMM_FP8_BY_ROW || kind == PL_CUDA_GEMM_FP8_BY_BLOCK;
}

/* `a` is for the weights, and `b` for the inputs. */
static cublasStatus_t set_pair(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t a,
                               const void *a_value, cublasLtMatmulDescAttributes_t b, const void *b_value,
                               size_t bytes) {
    cublasStatus_t status = cublasLtMatmulDescSetAttribute(operation, a, a_value, bytes);
    return status ? status : cublasLtMatmulDescSetAttribute(operation, b, b_value, bytes);
}

static cublasStatus_t point_at_scales(cublasLtMatmulDesc_t operation, const float *weights, const float *in) {
    return set_pair(operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, (const void *)&weights,
                    CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, (const void *)&in, sizeof in);
}

static cublasStatus_t set_scale_modes(cublasLtMatmulDesc_t operation, pl_cuda_gemm_kind kind) {
#if CUBLAS_VERSION >= SCALE_MODES_VERSION
    const int32_t mode = kind == PL_CUDA_GEMM_FP8_BY_ROW ? CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F
                                                         : CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F;
    cublasStatus_t status = set_pair(operation, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, &mode,
                                     CUBLASLT_MATMUL_DESC_B_SCALE_MODE, &mode, sizeof mode);
    /* The heuristic insists on pointers, though it reads nothing, and there is no device memory yet. */
    static _Alignas(256) const float placeholder;
    return status ? status : point_at_scales(operation, &placeholder, &placeholder);
#else
    (void)operation;
    (void)kind;
    return CUBLAS_STATUS_NOT_SUPPORTED;
#endif
}

/* With one scale in a row, sums stay in the tensor cores' accumulators for the whole depth, as in vLLM and
 * TensorRT-LLM. Block scales move them to fp32 after every block anyway. */
static cublasStatus_t make_operation(cublasLtMatmulDesc_t *operation, pl_cuda_gemm_kind kind) {
    if (has_scales(kind) && PL_MIN(cublasLtGetVersion(), CUBLAS_VERSION) < SCALE_MODES_VERSION)
        return CUBLAS_STATUS_SUCCESS;
    const int32_t transposed = CUBLAS_OP_T;
    const int8_t fast = 1;
    cublasStatus_t status = cublasLtMatmulDescCreate(operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    if (!status)
        status = cublasLtMatmulDescSetAttribute(*operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed,
                                                sizeof transposed);
    if (!status && (kind == PL_CUDA_GEMM_FP8_BY_ROW || kind == PL_CUDA_GEMM_FP8_UNSCALED))
        status =
            cublasLtMatmulDescSetAttribute(*operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM, &fast, sizeof fast);
    return !status && has_scales(kind) ? set_scale_modes(*operation, kind) : status;
}

bool pl_cuda_blas_open(pl_cuda_blas *b, pl_dtype dtype, pl_status *st) {
    *b = (pl_cuda_blas){.dtype = dtype};
    return check(cublasLtCreate(&b->handle), "starting", st);
}

void pl_cuda_blas_close(pl_cuda_blas *b) {
    for (size_t i = 0; i < b->plan_count; i++) {
        const cublasLtMatrixLayout_t layouts[] = {b->plans[i].weights, b->plans[i].in, b->plans[i].out};
        for (size_t j = 0; j < 3; j++)
            if (layouts[j]) cublasLtMatrixLayoutDestroy(layouts[j]);
    }
    free(b->plans);
    for (size_t kind = 0; kind < PL_CUDA_GEMM_KINDS; kind++)
        if (b->operations[kind]) cublasLtMatmulDescDestroy(b->operations[kind]);
    if (b->handle) cublasLtDestroy(b->handle);
    *b = (pl_cuda_blas){0};
}

/* Compares plans, or the pl_cuda_gemm that each begins with. */
static int compare(const void *left, const void *right) {
    const pl_cuda_gemm *a = left, *b = right;
    const uint32_t fields[][2] = {{a->rows, b->rows},
                                  {a->outputs, b->outputs},
                                  {a->depth, b->depth},
                                  {a->out_stride, b->out_stride},
                                  {a->kind, b->kind}};
    for (size_t i = 0; i < PL_COUNT(fields); i++)
        if (fields[i][0] != fields[i][1]) return fields[i][0] < fields[i][1] ? -1 : 1;
    return 0;
}

static const pl_cuda_gemm_plan *search(const pl_cuda_blas *b, const pl_cuda_gemm *gemm) {
    return b->plans ? bsearch(gemm, b->plans, b->plan_count, sizeof *b->plans, compare) : NULL;
}

static cublasStatus_t describe(const pl_cuda_blas *b, pl_cuda_gemm_plan *p) {
    const pl_cuda_gemm *g = &p->gemm;
    cudaDataType own = b->dtype == PL_BF16 ? CUDA_R_16BF : CUDA_R_16F;
    cudaDataType type = g->kind >= PL_CUDA_GEMM_FP8_BY_ROW ? CUDA_R_8F_E4M3 : own;
    cudaDataType out = g->kind == PL_CUDA_GEMM_FP8_UNSCALED ? CUDA_R_16BF
                       : g->kind == PL_CUDA_GEMM_LOGITS     ? CUDA_R_32F
                                                            : own;
    cublasStatus_t status = cublasLtMatrixLayoutCreate(&p->weights, type, g->depth, g->outputs, g->depth);
    if (!status) status = cublasLtMatrixLayoutCreate(&p->in, type, g->depth, g->rows, g->depth);
    if (status) return status;
    return cublasLtMatrixLayoutCreate(&p->out, out, g->outputs, g->rows, g->out_stride);
}

static cublasStatus_t restrict_choice(cublasLtMatmulPreference_t wish, bool logits,
                                      uint64_t workspace_bytes) {
    const struct {
        cublasLtMatmulPreferenceAttributes_t attribute;
        uint32_t value;
    } limits[] = {
        /* An algorithm that splits the depth must add its parts in fp32 too. */
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, logits ? 16 : 256},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, logits ? 16 : 256},
    };
    cublasStatus_t status = cublasLtMatmulPreferenceSetAttribute(
        wish, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace_bytes, sizeof workspace_bytes);
    for (size_t i = 0; i < PL_COUNT(limits) && !status; i++)
        status = cublasLtMatmulPreferenceSetAttribute(wish, limits[i].attribute, &limits[i].value,
                                                      sizeof(uint32_t));
    return status;
}

static cublasStatus_t list_algorithms(const pl_cuda_blas *b, pl_cuda_gemm_plan *p, uint32_t wanted) {
    cublasLtMatmulPreference_t wish = NULL;
    cublasStatus_t status = cublasLtMatmulPreferenceCreate(&wish);
    if (status) return status;
    cublasLtMatmulHeuristicResult_t results[PL_CUDA_MAX_ALGORITHMS] = {0};
    int found = 0;
    status = restrict_choice(wish, p->gemm.kind == PL_CUDA_GEMM_LOGITS, p->workspace_bytes);
    if (!status)
        status = cublasLtMatmulAlgoGetHeuristic(b->handle, b->operations[p->gemm.kind], p->weights, p->in,
                                                p->out, p->out, wish, (int)wanted, results, &found);
    cublasLtMatmulPreferenceDestroy(wish);
    for (int i = 0; i < found && !status; i++)
        if (results[i].state == CUBLAS_STATUS_SUCCESS) p->algorithms[p->offered++] = results[i].algo;
    /* A scale mode that the card lacks may be called either. */
    bool none = status == CUBLAS_STATUS_NOT_SUPPORTED ||
                (status == CUBLAS_STATUS_INVALID_VALUE && has_scales(p->gemm.kind));
    return none ? CUBLAS_STATUS_SUCCESS : status;
}

bool pl_cuda_blas_plan(pl_cuda_blas *b, const pl_cuda_gemm *gemm, size_t workspace_bytes, uint32_t algorithms,
                       pl_status *st) {
    cublasLtMatmulDesc_t *operation = &b->operations[gemm->kind];
    if (!*operation && !check(make_operation(operation, gemm->kind), "describing a product", st))
        return false;
    if (!*operation || search(b, gemm)) return true;
    pl_cuda_gemm_plan *plans = realloc(b->plans, (b->plan_count + 1) * sizeof *plans);
    if (!plans) return pl_fail_memory(st);
    b->plans = plans;
    size_t at = b->plan_count++;
    for (; at > 0 && compare(gemm, &plans[at - 1]) < 0; at--) plans[at] = plans[at - 1];
    plans[at] = (pl_cuda_gemm_plan){.gemm = *gemm, .workspace_bytes = workspace_bytes};
    return check(describe(b, &plans[at]), "describing a product", st) &&
           check(list_algorithms(b, &plans[at], algorithms), "choosing an algorithm", st);
}

const pl_cuda_gemm_plan *pl_cuda_blas_find(const pl_cuda_blas *b, const pl_cuda_gemm *gemm) {
    const pl_cuda_gemm_plan *plan = search(b, gemm);
    return plan && plan->offered ? plan : NULL;
}

bool pl_cuda_blas_run(const pl_cuda_blas *b, const pl_cuda_gemm_plan *plan, const pl_cuda_operands *o,
                      cudaStream_t stream, pl_status *st) {
    const float one = 1, zero = 0;
    cublasLtMatmulDesc_t operation = b->operations[plan->gemm.kind];
    const cublasLtMatmulAlgo_t *algorithm =
        &plan->algorithms[b->algorithm < plan->offered ? b->algorithm : 0];
    cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
    if (has_scales(plan->gemm.kind)) status = point_at_scales(operation, o->weight_scales, o->in_scales);
    if (!status)
        status = cublasLtMatmul(b->handle, operation, &one, o->weights, plan->weights, o->in, plan->in, &zero,
                                o->out, plan->out, o->out, plan->out, algorithm, o->workspace,
                                plan->workspace_bytes, stream);
    return check(status, "starting a product", st);
}
