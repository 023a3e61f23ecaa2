#include "kernels/cuda/exchange.h"

#include "common/base/size.h"

static size_t row_bytes(const pl_shape *s) {
    return pl_mul(s->hidden, pl_dtype_bytes(s->dtype));
}

void pl_cuda_carve_shared_rows(pl_arena *a, const pl_shape *s, pl_cuda_shared_rows *rows) {
    size_t count = s->ranks > 1 ? pl_mul(pl_ceil_div(s->max_rows, s->ranks), s->ranks) : 0;
    rows->delta = pl_take(a, count, row_bytes(s));
    rows->normed = pl_take(a, count, row_bytes(s));
}

void pl_cuda_carve_mail(pl_arena *a, const pl_shape *s, pl_cuda_mail *mail) {
    size_t rows = pl_cuda_peer_rows(s), pieces = rows * pl_cuda_row_pieces(s->hidden);
    mail->inbox = pl_take(a, 2 * rows * s->ranks, row_bytes(s));
    mail->epochs = pl_take(a, pieces, sizeof *mail->epochs);
    mail->totals = pl_take(a, pieces * PL_CUDA_ROW_TOTALS, 16);
    mail->gave_up = pl_take(a, rows > 0, 16);
    mail->notes = pl_take(a, s->ranks > 1 ? s->ranks : 0, PL_CUDA_NOTE_BYTES);
}

size_t pl_cuda_exchange_bytes(const pl_shape *s) {
    pl_arena count = {0};
    pl_cuda_carve_shared_rows(&count, s, &(pl_cuda_shared_rows){0});
    pl_cuda_carve_mail(&count, s, &(pl_cuda_mail){0});
    return count.used;
}

size_t pl_cuda_sum_work_bytes(const pl_shape *s) {
    if (!s->gpu.peer_sums || s->ranks == 1) return 0;
    /* The test has a residual and a gain. */
    size_t test_bytes = pl_mul(pl_cuda_peer_rows(s) + 1, s->hidden * sizeof(float));
    return PL_MAX(pl_mul(s->max_rows, row_bytes(s)), test_bytes);
}
