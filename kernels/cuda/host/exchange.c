#include "kernels/cuda/host/exchange.h"

#include "common/base/log.h"
#include "common/base/size.h"
#include "kernels/cuda/host/choices.h"
#include "kernels/cuda/host/peers.h"

static void *take(pl_device *d, size_t bytes) {
    void *memory = NULL;
    cudaError_t error = cudaMalloc(&memory, bytes);
    return pl_cuda_check(error, "taking memory for the ranks' collectives", &d->failure) ? memory : NULL;
}

static bool take_mail(pl_device *d) {
    pl_arena count = {0};
    pl_cuda_carve_mail(&count, &d->queue.shape, &d->peers.own);
    pl_arena mail = {.base = take(d, count.used), .size = count.used};
    if (mail.base) pl_cuda_carve_mail(&mail, &d->queue.shape, &d->peers.own);
    return mail.base != NULL;
}

/* Collective. True, with a line in the log, if any rank has had trouble, or if the device has failed. */
static bool does_without_windows(pl_device *d, pl_status *trouble) {
    if (!pl_cuda_peers_compare(d, trouble)) return true;
    if (trouble->code != PL_OK && d->comm.rank == 0)
        pl_log(PL_WARNING, "symmetric-windows is unavailable, since %s", trouble->text);
    return trouble->code != PL_OK;
}

/* Collective. It may leave the rows without memory, or with memory and no window. */
static void open_window(pl_device *d, size_t bytes) {
    pl_cuda_window *w = &d->window;
    pl_status trouble = {0};
    pl_cuda_window_allocate(w, bytes, &trouble);
    if (does_without_windows(d, &trouble)) return;
    pl_cuda_window_register(&d->comm, w, &trouble);
    if (does_without_windows(d, &trouble)) pl_cuda_window_deregister(&d->comm, w);
}

/* NCCL's symmetric kernels need what the custom all-reduce does: one host, and access to every peer. */
static bool take_rows(pl_device *d, bool peers_are_mapped) {
    pl_arena count = {0};
    pl_cuda_carve_shared_rows(&count, &d->queue.shape, &d->shared_rows);
    if (peers_are_mapped && pl_cuda_has_windows() && pl_cuda_try(d, PL_CUDA_BIT(PL_CUDA_SYMMETRIC_WINDOWS))) {
        open_window(d, count.used);
        pl_cuda_tried(d);
    }
    if (!pl_cuda_healthy(d)) return false;
    pl_arena rows = {.base = d->window.memory ? d->window.memory : take(d, count.used), .size = count.used};
    if (rows.base) pl_cuda_carve_shared_rows(&rows, &d->queue.shape, &d->shared_rows);
    return rows.base != NULL;
}

bool pl_cuda_exchange_open(pl_device *d, int64_t patience_ns) {
    if (d->comm.ranks == 1) return true;
    if (!take_mail(d)) return false;
    bool mapped = false;
    if (pl_cuda_try(d, PL_CUDA_BIT(PL_CUDA_CUSTOM_ALL_REDUCE) | PL_CUDA_BIT(PL_CUDA_SYMMETRIC_WINDOWS))) {
        mapped = pl_cuda_peers_open(d, patience_ns);
        pl_cuda_tried(d);
    }
    return pl_cuda_healthy(d) && take_rows(d, mapped);
}

void pl_cuda_exchange_leave(pl_device *d, bool healthy) {
    if (healthy) pl_cuda_window_deregister(&d->comm, &d->window);
}

void pl_cuda_exchange_close(pl_device *d) {
    if (d->window.memory) {
        pl_cuda_window_free(&d->window);
    } else if (d->shared_rows.delta) {
        cudaFree(d->shared_rows.delta);
    }
    pl_cuda_peers_close(&d->peers);
}

void pl_cuda_op_lend(pl_device *d, void **delta, void **normed) {
    *delta = d->shared_rows.delta;
    *normed = d->shared_rows.normed;
}
