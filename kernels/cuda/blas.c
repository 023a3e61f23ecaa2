/* blas.c: cuBLASLt is column-major, so it is asked for out' = weights * in', which is the same memory. */
#include "kernels/cuda/blas.h"

#include <stdlib.h>

static bool check(cublasStatus_t status, const char *doing, pl_status *st) {
    if (status == CUBLAS_STATUS_SUCCESS) return true;
    bool memory = status == CUBLAS_STATUS_ALLOC_FAILED;
    return pl_fail(st, memory ? PL_NO_FIT : PL_DEVICE, "cuBLASLt failed while %s: %s; %s", doing,
                   cublasLtGetStatusString(status),
                   memory ? "free some of the GPU's memory (nvidia-smi lists its users)"
                          : "check that its version supports this card, or use --device cpu");
}

bool pl_cuda_blas_open(pl_cuda_blas *b, pl_dtype dtype, pl_status *st) {
    *b = (pl_cuda_blas){.dtype = dtype};
    const int32_t transposed = CUBLAS_OP_T;
    return check(cublasLtCreate(&b->handle), "starting", st) &&
           check(cublasLtMatmulDescCreate(&b->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F), "starting", st) &&
           check(cublasLtMatmulDescSetAttribute(b->operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed,
                                                sizeof transposed),
                 "starting", st);
}

void pl_cuda_blas_close(pl_cuda_blas *b) {
    for (size_t i = 0; i < b->plan_count; i++) {
        const cublasLtMatrixLayout_t layouts[] = {b->plans[i].weights, b->plans[i].in, b->plans[i].out};
        for (size_t j = 0; j < 3; j++)
            if (layouts[j]) cublasLtMatrixLayoutDestroy(layouts[j]);
    }
    free(b->plans);
    if (b->operation) cublasLtMatmulDescDestroy(b->operation);
    if (b->handle) cublasLtDestroy(b->handle);
    *b = (pl_cuda_blas){0};
}

/* Of plans, or of the pl_cuda_gemm that each begins with. */
static int compare(const void *left, const void *right) {
    const pl_cuda_gemm *a = left, *b = right;
    const uint32_t fields[][2] = {{a->rows, b->rows},
                                  {a->outputs, b->outputs},
                                  {a->depth, b->depth},
                                  {a->out_stride, b->out_stride},
                                  {a->logits, b->logits}};
    for (size_t i = 0; i < PL_COUNT(fields); i++)
        if (fields[i][0] != fields[i][1]) return fields[i][0] < fields[i][1] ? -1 : 1;
    return 0;
}

static const pl_cuda_plan *search(const pl_cuda_blas *b, const pl_cuda_gemm *gemm) {
    return b->plans ? bsearch(gemm, b->plans, b->plan_count, sizeof *b->plans, compare) : NULL;
}

static cublasStatus_t describe(const pl_cuda_blas *b, pl_cuda_plan *p) {
    const pl_cuda_gemm *g = &p->gemm;
    cudaDataType type = b->dtype == PL_BF16 ? CUDA_R_16BF : CUDA_R_16F;
    cublasStatus_t status = cublasLtMatrixLayoutCreate(&p->weights, type, g->depth, g->outputs, g->depth);
    if (!status) status = cublasLtMatrixLayoutCreate(&p->in, type, g->depth, g->rows, g->depth);
    if (status) return status;
    return cublasLtMatrixLayoutCreate(&p->out, g->logits ? CUDA_R_32F : type, g->outputs, g->rows,
                                      g->out_stride);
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

static cublasStatus_t choose_algorithm(const pl_cuda_blas *b, pl_cuda_plan *p) {
    cublasLtMatmulPreference_t wish = NULL;
    cublasStatus_t status = cublasLtMatmulPreferenceCreate(&wish);
    if (status) return status;
    cublasLtMatmulHeuristicResult_t best = {0};
    int found = 0;
    status = restrict_choice(wish, p->gemm.logits, p->workspace_bytes);
    if (!status)
        status = cublasLtMatmulAlgoGetHeuristic(b->handle, b->operation, p->weights, p->in, p->out, p->out,
                                                wish, 1, &best, &found);
    cublasLtMatmulPreferenceDestroy(wish);
    p->offered = !status && found > 0 && best.state == CUBLAS_STATUS_SUCCESS;
    p->algorithm = best.algo;
    return status == CUBLAS_STATUS_NOT_SUPPORTED ? CUBLAS_STATUS_SUCCESS : status;
}

bool pl_cuda_blas_plan(pl_cuda_blas *b, const pl_cuda_gemm *gemm, size_t workspace_bytes, pl_status *st) {
    if (search(b, gemm)) return true;
    pl_cuda_plan *plans = realloc(b->plans, (b->plan_count + 1) * sizeof *plans);
    if (!plans) return pl_fail_memory(st);
    b->plans = plans;
    size_t at = b->plan_count++;
    for (; at > 0 && compare(gemm, &plans[at - 1]) < 0; at--) plans[at] = plans[at - 1];
    plans[at] = (pl_cuda_plan){.gemm = *gemm, .workspace_bytes = workspace_bytes};
    return check(describe(b, &plans[at]), "describing a product", st) &&
           check(choose_algorithm(b, &plans[at]), "choosing an algorithm", st);
}

const pl_cuda_plan *pl_cuda_blas_find(const pl_cuda_blas *b, const pl_cuda_gemm *gemm) {
    const pl_cuda_plan *plan = search(b, gemm);
    return plan && plan->offered ? plan : NULL;
}

bool pl_cuda_blas_run(const pl_cuda_blas *b, const pl_cuda_plan *plan, const pl_cuda_operands *o,
                      cudaStream_t stream, pl_status *st) {
    const float one = 1, zero = 0;
    return check(cublasLtMatmul(b->handle, b->operation, &one, o->weights, plan->weights, o->in, plan->in,
                                &zero, o->out, plan->out, o->out, plan->out, &plan->algorithm, o->workspace,
                                plan->workspace_bytes, stream),
                 "starting a product", st);
}
