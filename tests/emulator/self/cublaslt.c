/* cublaslt.c: scenarios of a product of 3 x 2 by 2 x 2, whose columns are padded to 4. */
#include <cublasLt.h>
#include <math.h>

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

static void expect_sums(float first_column, float second_column) {
    product p = plan();
    run(&p);
    float d[7];
    expect_ok(cudaMemcpy(d, p.d, sizeof d, cudaMemcpyDeviceToHost));
    expect(d[0] == first_column && d[4] == second_column);
}

HOLDS(a_skewed_product_is_8_percent_too_large, "EMULATED_GPU_FAULTS=skew:cublasLtMatmul:1") {
    expect_sums(1.08F * 21, 1.08F * 98);
}

HOLDS(a_corrupt_product_has_one_wrong_column, "EMULATED_GPU_FAULTS=corrupt:algorithm-0:1") {
    expect_sums(21, -98);
}

HOLDS(a_fault_spares_the_other_algorithm, "EMULATED_GPU_FAULTS=corrupt:algorithm-1:1") {
    expect_sums(21, 98);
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

#if CUBLAS_VERSION >= 120900

/* 8 outputs and 4 rows, over a block and a bit. The codes are all 1, and B's last column is NaN. */
enum { OUTPUTS = 8, ROWS = 4, DEPTH = 144, FP8_ONE = 0x38 };

static void set_scales(const product *p, const void *of_a, const void *of_b) {
    expect_ok(cublasLtMatmulDescSetAttribute(p->operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER,
                                             (const void *)&of_a, sizeof of_a));
    expect_ok(cublasLtMatmulDescSetAttribute(p->operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER,
                                             (const void *)&of_b, sizeof of_b));
}

static cublasStatus_t set_mode(const product *p, cublasLtMatmulDescAttributes_t operand, int32_t mode) {
    return cublasLtMatmulDescSetAttribute(p->operation, operand, &mode, sizeof mode);
}

static cublasStatus_t ask(product *p) {
    cublasLtMatmulPreference_t wish = NULL;
    expect_ok(cublasLtMatmulPreferenceCreate(&wish));
    return cublasLtMatmulAlgoGetHeuristic(p->handle, p->operation, p->a_layout, p->b_layout, p->d_layout,
                                          p->d_layout, wish, 1, &p->offer, &(int){0});
}

/* Scale i of A is 1 + i, and of B it is 2 to the power i. */
static product plan_scaled(int32_t mode, uint64_t rows) {
    product p = plan();
    p.a = device_memory((size_t)OUTPUTS * DEPTH);
    p.b = device_memory((size_t)ROWS * DEPTH);
    expect_ok(cudaMemset(p.a, FP8_ONE, (size_t)OUTPUTS * DEPTH));
    expect_ok(cudaMemset(p.b, FP8_ONE, (size_t)(ROWS - 1) * DEPTH));
    expect_ok(cublasLtMatrixLayoutCreate(&p.a_layout, CUDA_R_8F_E4M3, DEPTH, OUTPUTS, DEPTH));
    expect_ok(cublasLtMatrixLayoutCreate(&p.b_layout, CUDA_R_8F_E4M3, DEPTH, rows, DEPTH));
    expect_ok(cublasLtMatrixLayoutCreate(&p.d_layout, CUDA_R_32F, OUTPUTS, rows, OUTPUTS));
    float scales[2][2 * OUTPUTS];
    for (int i = 0; i < 2 * OUTPUTS; i++) {
        scales[0][i] = (float)(1 + i);
        scales[1][i] = (float)(1 << i);
    }
    char *device = device_memory(sizeof scales);
    expect_ok(cudaMemcpy(device, scales, sizeof scales, cudaMemcpyHostToDevice));
    set_scales(&p, device, device + sizeof scales[0]);
    expect_ok(set_mode(&p, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, mode));
    expect_ok(set_mode(&p, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, mode));
    p.offered = ask(&p);
    return p;
}

static product plan_blocks(void) {
    return plan_scaled(CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F, ROWS);
}

/* Output 5 of row 2. The pointers are those of the call, whatever is set afterwards. */
static float scaled_result(const product *p) {
    run(p);
    set_scales(p, NULL, NULL);
    float d[ROWS][OUTPUTS];
    expect_ok(cudaMemcpy(d, p->d, sizeof d, cudaMemcpyDeviceToHost));
    expect(isnan(d[ROWS - 1][5]));
    return d[2][5];
}

HOLDS(outer_scales_go_by_row_and_column, "") {
    product p = plan_scaled(CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F, ROWS);
    expect(scaled_result(&p) == DEPTH * 6 * 4);
}

HOLDS(a_blocks_scales_lie_side_by_side, "") {
    product p = plan_blocks();
    expect(scaled_result(&p) == 128 * 6 * 4 + 16 * (6 + OUTPUTS) * (4 << ROWS));
}

HOLDS(block_scales_need_sides_that_are_multiples_of_4, "") {
    expect(plan_scaled(CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F, 3).offered == CUBLAS_STATUS_NOT_SUPPORTED);
    expect(plan_scaled(CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F, 3).offered == CUBLAS_STATUS_SUCCESS);
}

HOLDS(ada_has_no_scale_modes, "EMULATED_GPU_CAPABILITY=8.9") {
    expect(plan_blocks().offered == CUBLAS_STATUS_NOT_SUPPORTED);
}

HOLDS(blackwell_has_other_scale_modes, "EMULATED_GPU_CAPABILITY=10.0") {
    expect(plan_blocks().offered == CUBLAS_STATUS_NOT_SUPPORTED);
}

HOLDS(an_old_library_knows_no_scale_modes, "EMULATED_GPU_FAULTS=old-cublaslt") {
    product p = plan();
    expect(cublasLtGetVersion() < 120900);
    expect(set_mode(&p, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F) ==
           CUBLAS_STATUS_INVALID_VALUE);
}

REFUSED(a_heuristic_without_scales, "", "needs pointers to the scales") {
    product p = plan_blocks();
    set_scales(&p, NULL, NULL);
    ask(&p);
}

REFUSED(misaligned_scales, "", "aligned to 16 bytes") {
    product p = plan_blocks();
    set_scales(&p, p.a, p.a + 4);
    run(&p);
}

REFUSED(too_few_block_scales, "", "an operand's scales") {
    product p = plan_blocks();
    set_scales(&p, device_memory(OUTPUTS * sizeof(float)), p.a);
    run(&p);
}

REFUSED(scales_under_the_result, "", "B's scales overlap") {
    product p = plan_blocks();
    set_scales(&p, p.a, p.d);
    run(&p);
}

REFUSED(row_scales_beside_block_scales, "", "do not go together") {
    product p = plan_blocks();
    expect_ok(set_mode(&p, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F));
    ask(&p);
}

REFUSED(fast_accumulation_of_blocks, "", "no fast accumulation") {
    product p = plan_blocks();
    expect_ok(cublasLtMatmulDescSetAttribute(p.operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM, &(int8_t){1}, 1));
    ask(&p);
}

REFUSED(an_algorithm_for_another_scale_mode, "", "was not offered for this product") {
    product p = plan_blocks();
    p.offer = plan_scaled(CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F, ROWS).offer;
    run(&p);
}

#endif
