/* cublaslt.c: scenarios of a product of 3 x 2 by 2 x 2, whose columns are padded to 4. */
#include <cublasLt.h>

#include "common/tensor/dtype.h"
#include "tests/emulator/self/scenario.h"

#define WORKSPACE_BYTES 1024

typedef struct {
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t a_layout, b_layout, d_layout;
    cublasLtMatmulHeuristicResult_t offer;
    cublasStatus_t offered;
    char *a, *b, *d, *workspace;
    size_t workspace_bytes;
} product;

static char *uploaded(const float *values, size_t count) {
    uint16_t bits[16];
    for (size_t i = 0; i < count; i++) bits[i] = pl_f32_to_bf16(values[i]);
    char *device = device_memory(512);
    expect_ok(cudaMemcpy(device, bits, count * sizeof *bits, cudaMemcpyHostToDevice));
    return device;
}

static cublasLtMatrixLayout_t layout(cudaDataType type, uint64_t rows, uint64_t cols) {
    cublasLtMatrixLayout_t made = NULL;
    expect_ok(cublasLtMatrixLayoutCreate(&made, type, rows, cols, 4));
    return made;
}

static product plan(void) {
    product p = {.a_layout = layout(CUDA_R_16BF, 2, 3),
                 .b_layout = layout(CUDA_R_16BF, 2, 2),
                 .d_layout = layout(CUDA_R_32F, 3, 2),
                 .a = uploaded((const float[]){1, 2, 0, 0, 3, 4, 0, 0, 5, 6}, 10),
                 .b = uploaded((const float[]){1, 10, 0, 0, 100, -1}, 6),
                 .d = device_memory(512),
                 .workspace = device_memory(WORKSPACE_BYTES),
                 .workspace_bytes = WORKSPACE_BYTES};
    cublasLtMatmulPreference_t wish = NULL;
    expect_ok(cublasLtCreate(&p.handle));
    expect_ok(cublasLtMatmulDescCreate(&p.operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    expect_ok(
        cublasLtMatmulDescSetAttribute(p.operation, CUBLASLT_MATMUL_DESC_TRANSA, &(int32_t){CUBLAS_OP_T}, 4));
    expect_ok(cublasLtMatmulPreferenceCreate(&wish));
    expect_ok(cublasLtMatmulPreferenceSetAttribute(wish, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                   &p.workspace_bytes, 8));
    p.offered = cublasLtMatmulAlgoGetHeuristic(p.handle, p.operation, p.a_layout, p.b_layout, p.d_layout,
                                               p.d_layout, wish, 1, &p.offer, &(int){0});
    return p;
}

static void run(const product *p) {
    expect_ok(cublasLtMatmul(p->handle, p->operation, &(float){1}, p->a, p->a_layout, p->b, p->b_layout,
                             &(float){0}, p->d, p->d_layout, p->d, p->d_layout, &p->offer.algo, p->workspace,
                             p->workspace_bytes, NULL));
}

HOLDS(a_product_is_column_major_and_late, "") {
    product p = plan();
    expect_ok(cudaMemset(p.workspace, 0, WORKSPACE_BYTES));
    size_t before = free_memory();
    run(&p);
    expect(pl_emu_count(PL_EMU_PRODUCT) == 0 && free_memory() < before);
    float d[7], spoilt = 0;
    expect_ok(cudaMemcpy(d, p.d, sizeof d, cudaMemcpyDeviceToHost));
    expect_ok(cudaMemcpy(&spoilt, p.workspace, sizeof spoilt, cudaMemcpyDeviceToHost));
    expect(d[0] == 21 && d[1] == 43 && d[2] == 65 && d[4] == 98 && d[5] == 296 && d[6] == 494);
    expect(pl_f32_bits(d[3]) == UINT32_MAX && spoilt != 0);
}

HOLDS(a_product_of_zeros_leaves_the_padding_too, "") {
    product p = plan();
    expect_ok(cudaMemset(p.a, 0, 512));
    p.b = p.a;
    run(&p);
    uint32_t d[8];
    expect_ok(cudaMemcpy(d, p.d, sizeof d, cudaMemcpyDeviceToHost));
    for (size_t i = 0; i < PL_COUNT(d); i++) expect(d[i] == (i % 4 == 3 ? UINT32_MAX : 0));
}

HOLDS(there_may_be_no_algorithm, "EMULATED_GPU_FAULTS=no-algorithm") {
    expect(plan().offered == CUBLAS_STATUS_NOT_SUPPORTED);
}

HOLDS(turing_has_no_bfloat16_product, "EMULATED_GPU_CAPABILITY=7.5") {
    expect(plan().offered == CUBLAS_STATUS_NOT_SUPPORTED);
}

static cublasStatus_t offer_for_fp8(uint64_t depth) {
    product p = plan();
    cublasLtMatmulPreference_t wish = NULL;
    expect_ok(cublasLtMatmulPreferenceCreate(&wish));
    expect_ok(cublasLtMatrixLayoutCreate(&p.a_layout, CUDA_R_8F_E4M3, depth, 8, (int64_t)depth));
    expect_ok(cublasLtMatrixLayoutCreate(&p.d_layout, CUDA_R_16BF, 8, 8, 8));
    return cublasLtMatmulAlgoGetHeuristic(p.handle, p.operation, p.a_layout, p.a_layout, p.d_layout,
                                          p.d_layout, wish, 1, &p.offer, &(int){0});
}

HOLDS(fp8_needs_columns_of_16_bytes, "EMULATED_GPU_CAPABILITY=8.9") {
    expect(offer_for_fp8(32) == CUBLAS_STATUS_SUCCESS && offer_for_fp8(24) == CUBLAS_STATUS_NOT_SUPPORTED);
}

HOLDS(ampere_has_no_fp8_product, "EMULATED_GPU_CAPABILITY=8.6") {
    expect(offer_for_fp8(32) == CUBLAS_STATUS_NOT_SUPPORTED);
}

REFUSED(an_operand_less_aligned_than_promised, "", "it needs 256 bytes") {
    product p = plan();
    p.b += 16;
    run(&p);
}

REFUSED(too_little_workspace, "", "needs a workspace of 1024") {
    product p = plan();
    p.workspace_bytes /= 2;
    run(&p);
}

REFUSED(an_algorithm_for_another_shape, "", "was not offered for this product") {
    product p = plan();
    p.b_layout = layout(CUDA_R_16BF, 2, 1);
    p.d_layout = layout(CUDA_R_32F, 3, 1);
    run(&p);
}

REFUSED(shapes_that_do_not_agree, "", "the shapes do not agree") {
    product p = plan();
    p.b_layout = layout(CUDA_R_16BF, 3, 2);
    run(&p);
}

REFUSED(a_result_over_its_operand, "", "A overlaps D") {
    product p = plan();
    p.d = p.a;
    run(&p);
}

REFUSED(an_attribute_of_the_wrong_size, "", "has 4 bytes, not 8") {
    cublasLtMatmulDescSetAttribute(plan().operation, CUBLASLT_MATMUL_DESC_TRANSA, &(int64_t){0}, 8);
}
