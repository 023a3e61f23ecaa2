/* place.c: a piece of a checkpoint goes from the host straight to its place if it has the right type and
 * order. Otherwise it goes to scratch, a part at a time, and a kernel takes it from there. The host touches
 * no byte. */
#include "kernels/cuda/host/operations.h"

/* Lines of items that are adjacent on the host, and where they go. Steps are in elements. */
typedef struct {
    const char *host;
    size_t host_step;
    pl_cuda_conversion lines;
} transfer;

static void copy_lines(pl_device *d, const transfer *t, void *to, size_t to_step) {
    size_t item_bytes = pl_dtype_bytes(t->lines.from_dtype), line_bytes = t->lines.items * item_bytes;
    bool dense = t->lines.lines == 1 || (t->host_step == t->lines.items && to_step == t->lines.items);
    cudaError_t error =
        dense ? cudaMemcpyAsync(to, t->host, t->lines.lines * line_bytes, cudaMemcpyHostToDevice,
                                d->queue.stream)
              : cudaMemcpy2DAsync(to, to_step * item_bytes, t->host, t->host_step * item_bytes, line_bytes,
                                  t->lines.lines, cudaMemcpyHostToDevice, d->queue.stream);
    pl_cuda_check(error, "receiving weights", &d->failure);
}

static void convert_in_parts(pl_device *d, const transfer *whole) {
    const pl_cuda_conversion *all = &whole->lines;
    size_t from_bytes = pl_dtype_bytes(all->from_dtype), to_bytes = pl_dtype_bytes(all->to_dtype);
    uint32_t room = (uint32_t)PL_MIN(d->queue.scratch.work_bytes / from_bytes, 1U << 30);
    uint32_t items = PL_MIN(all->items, room), lines = room / items;
    for (size_t line = 0; line < all->lines; line += lines) {
        for (size_t item = 0; item < all->items && pl_cuda_healthy(d); item += items) {
            transfer part = *whole;
            part.host += (line * whole->host_step + item) * from_bytes;
            part.lines.from = d->queue.scratch.work;
            part.lines.to = (char *)all->to + (line * all->line_step + item * all->item_step) * to_bytes;
            part.lines.lines = (uint32_t)PL_MIN(lines, all->lines - line);
            part.lines.items = (uint32_t)PL_MIN(items, all->items - item);
            part.lines.from_step = part.lines.items;
            copy_lines(d, &part, d->queue.scratch.work, part.lines.items);
            pl_cuda_convert(&d->queue, &part.lines);
            pl_cuda_check_launches(&d->failure);
        }
    }
}

static void place(pl_device *d, void *to, pl_dtype dtype, size_t to_cols, const pl_piece *p) {
    if (p->rows == 0 || p->cols == 0 || !pl_cuda_healthy(d)) return;
    bool by_columns = p->col_stride != 1 || (p->cols == 1 && p->row_stride == 1);
    size_t row_step = p->row_step * to_cols;
    transfer t = {
        .host = p->host_data,
        .host_step = by_columns ? p->col_stride : p->row_stride,
        .lines = {.to = (char *)to + (p->first_row * to_cols + p->first_col) * pl_dtype_bytes(dtype),
                  .from_dtype = p->dtype,
                  .to_dtype = dtype,
                  .lines = by_columns ? p->cols : p->rows,
                  .items = by_columns ? p->rows : p->cols,
                  .line_step = by_columns ? 1 : row_step,
                  .item_step = by_columns ? row_step : 1,
                  .addend = p->addend}};
    if (p->landed) {
        t.lines.from = t.host;
        t.lines.from_step = t.host_step;
        pl_cuda_convert(&d->queue, &t.lines);
        pl_cuda_check_launches(&d->failure);
    } else if (p->dtype == dtype && t.lines.item_step == 1 && p->addend == 0) {
        copy_lines(d, &t, t.lines.to, t.lines.line_step);
    } else {
        convert_in_parts(d, &t);
    }
}

void pl_cuda_op_place_matrix(pl_device *d, const pl_matrix *to, const pl_piece *piece) {
    place(d, to->data, to->dtype, to->cols, piece);
}

void pl_cuda_op_place_vector(pl_device *d, float *to, const pl_piece *piece) {
    place(d, to, PL_F32, 1, piece);
}

void pl_cuda_op_place_coded(pl_device *d, const pl_matrix *to, const pl_coded_piece *piece) {
    if (piece->rows == 0 || piece->cols == 0 || !pl_cuda_healthy(d)) return;
    pl_cuda_recode(&d->queue, to, piece);
    pl_cuda_check_launches(&d->failure);
}

void pl_cuda_op_broadcast(pl_device *d, void *data, size_t bytes) {
    if (pl_cuda_healthy(d)) pl_cuda_comm_broadcast(&d->comm, data, bytes, &d->failure);
}
