#include "coordinator/checkpoint/resolver.h"

#include <inttypes.h>

#include "common/base/buffer.h"
#include "common/base/size.h"

pl_dtype pl_float_dtype(const pl_found_array *a) {
    return pl_has_dtype(a, "BF16")  ? PL_BF16
           : pl_has_dtype(a, "F16") ? PL_F16
           : pl_has_dtype(a, "F32") ? PL_F32
                                    : PL_DTYPE_AUTO;
}

bool pl_refuse_dtype(const pl_resolver *r, const pl_found_array *a, const char *wanted) {
    return pl_fail(r->st, PL_INVALID,
                   "%s: tensor %s is stored as %s, which is not supported%s; use a checkpoint with it in %s",
                   a->path, a->entry.name, a->entry.dtype,
                   r->scheme->method == PL_UNQUANTISED ? " without a quantization_config" : "", wanted);
}

static bool refuse_shape(const pl_resolver *r, const pl_found_array *a, const uint64_t grid[2]) {
    const pl_entry *e = &a->entry;
    pl_buffer stored = {0};
    for (uint32_t i = 0; i < PL_MIN(e->rank, PL_COUNT(e->shape)); i++)
        pl_buffer_printf(&stored, "%s%" PRIu64, i ? ", " : "", e->shape[i]);
    char implied[48];
    snprintf(implied, sizeof implied, r->tensor->vector ? "%" PRIu64 : "%" PRIu64 ", %" PRIu64, grid[0],
             grid[1]);
    pl_fail(r->st, PL_INVALID, "%s: tensor %s has the shape [%s%s], but %s implies [%s]; %s", a->path,
            a->entry.name, pl_buffer_text(&stored), e->rank > PL_COUNT(e->shape) ? ", ..." : "",
            pl_config_title(r->config), implied, pl_mismatch_remedy(r->config));
    pl_buffer_free(&stored);
    return false;
}

/* A convolution is [channels, 1, taps]. GGUF leaves out that 1, and folds some other vectors. */
static bool is_folded_vector(const pl_resolver *r, const pl_entry *e) {
    uint32_t taps = r->config->model.weights[r->tensor->weight].taps;
    if (!r->tensor->vector || e->rank < 2 || e->rank > PL_COUNT(e->shape)) return false;
    uint64_t last = e->shape[e->rank - 1];
    return (e->rank == 2 || (e->rank == 3 && e->shape[1] == 1)) &&
           pl_mul(e->shape[0], last) == r->tensor->rows &&
           (taps ? last == taps : r->scheme->method == PL_GGUF);
}

bool pl_accept_array(const pl_resolver *r, pl_part part, pl_storage s) {
    const pl_found_array *a = &r->found[part];
    const pl_entry *e = &a->entry;
    const pl_tensor *t = r->tensor;
    uint64_t rows = pl_grid_row_of(&s, t->rows - 1) + 1ULL, cols = pl_ceil_div(t->cols, s.col_span);
    uint64_t grid[2] = {s.transposed ? cols : rows, s.transposed ? rows : cols};
    if (s.part == PL_BLOCKS) grid[1] = t->cols; /* GGUF's shapes count weights, and not blocks */
    bool flat = (t->vector || t->rows == 1 || part != PL_CODES) && (grid[0] == 1 || grid[1] == 1) &&
                e->rank < 2 && (e->rank ? e->shape[0] : 1) == grid[0] * grid[1];
    if (!flat && !is_folded_vector(r, e) &&
        (t->vector || e->rank != 2 || e->shape[0] != grid[0] || e->shape[1] != grid[1]))
        return refuse_shape(r, a, grid);
    if (e->strided)
        return pl_fail(
            r->st, PL_INVALID,
            "%s: tensor %s is not contiguous; load the model in transformers, and call save_pretrained",
            a->path, a->entry.name);
    size_t bytes = rows * cols * s.element_bytes;
    if (e->bytes != bytes || (s.part == PL_BLOCKS && t->cols % s.col_span != 0))
        return pl_fail(r->st, PL_INVALID,
                       "%s is damaged: tensor %s has %" PRIu64
                       " bytes, but its shape needs %zu; download it again",
                       a->path, a->entry.name, e->bytes, bytes);
    r->storages[part] = s;
    return true;
}
