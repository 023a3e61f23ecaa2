#include "kernels/sizes.h"

#include "common/base/batch.h"
#include "common/base/size.h"

static size_t matrix_bytes(pl_dtype dtype, uint32_t rows, uint32_t cols) {
    return pl_mul(pl_mul(rows, cols), pl_dtype_bytes(dtype));
}

static size_t page_bytes(const pl_shape *s) {
    return pl_mul(pl_mul(s->kv_heads, s->head_stride), pl_dtype_bytes(s->kv_dtype) * 2 * PL_PAGE_TOKENS);
}

static size_t nothing(const pl_shape *s) {
    (void)s;
    return 0;
}

const pl_sizes pl_cpu_sizes = {matrix_bytes, page_bytes, nothing, nothing};
