#include "kernels/cuda/host/peers.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/size.h"

/* Every rank receives every rank's rows, so above this NCCL's rings move less. An inbox is four times it. */
#define MOST_RECEIVED_BYTES PL_MIB
#define MOST_ROWS 64U

typedef struct {
    cudaIpcMemHandle_t handle;
    cudaError_t error;
} offer;

/* Gathers every rank's offer into `offers`, through `room` on the device. */
static bool exchange(pl_device *d, void *room, const offer *own, offer *offers) {
    const pl_cuda_comm *g = &d->comm;
    pl_cuda_op_upload(d, (offer *)room + g->rank, own, sizeof *own);
    return pl_cuda_healthy(d) && pl_cuda_comm_all_gather(g, room, sizeof *own, &d->failure) &&
           pl_cuda_fetch(d, offers, room, g->ranks * sizeof *own);
}

static const offer *first_refusal(const offer *offers, uint32_t ranks) {
    for (uint32_t rank = 0; rank < ranks; rank++)
        if (offers[rank].error != cudaSuccess) return &offers[rank];
    return NULL;
}

static cudaError_t map_inboxes(pl_cuda_mailboxes *m, const offer *offers) {
    for (uint32_t rank = 0; rank < m->ranks; rank++) {
        if (rank == m->rank) continue;
        void *inbox = NULL;
        cudaError_t error = cudaIpcOpenMemHandle(&inbox, offers[rank].handle, cudaIpcMemLazyEnablePeerAccess);
        if (error != cudaSuccess) return error;
        m->inboxes[rank] = inbox;
    }
    return cudaSuccess;
}

static bool do_without(pl_device *d, const char *reason) {
    (void)cudaGetLastError();
    if (d->comm.rank == 0) pl_log(PL_WARNING, "every all-reduce goes through NCCL, since %s", reason);
    d->peers.rows = 0;
    return true;
}

bool pl_cuda_peers_open(pl_device *d, int64_t patience_ns) {
    const pl_shape *s = &d->queue.shape;
    if (!s->gpu.peer_sums || s->ranks == 1) return true;
    if (s->ranks > PL_CUDA_MAX_PEERS) return do_without(d, "--custom-all-reduce is for at most 8 ranks");
    size_t row_bytes = s->ranks * pl_cuda_sizes.matrix_bytes(s->dtype, 1, s->hidden);
    uint32_t rows =
        (uint32_t)PL_MIN(PL_MAX(MOST_RECEIVED_BYTES / row_bytes, 1), PL_MIN(s->max_rows, MOST_ROWS));
    size_t inbox_bytes = 4 * row_bytes * rows, epoch_bytes = sizeof(uint32_t) * rows * s->ranks;
    size_t bytes = inbox_bytes + epoch_bytes + s->ranks * sizeof(offer);

    pl_cuda_mailboxes *m = &d->peers;
    *m = (pl_cuda_mailboxes){.rank = d->comm.rank, .ranks = s->ranks, .patience_ns = (uint64_t)patience_ns};
    void *inbox = NULL, *missing = NULL;
    if (!pl_cuda_check(cudaMalloc(&inbox, bytes), "taking memory for --custom-all-reduce", &d->failure))
        return false;
    m->inboxes[m->rank] = inbox;
    m->epochs = (uint32_t *)((char *)inbox + inbox_bytes);
    pl_cuda_op_fill(d, inbox, 0, bytes);

    /* Any rank may fail to offer or to map, so all hear of each before they go on. */
    offer own = {.error = cudaHostAlloc(&missing, sizeof *m->missing, cudaHostAllocMapped)};
    offer offers[PL_CUDA_MAX_PEERS] = {0};
    if (own.error == cudaSuccess) {
        m->missing = memset(missing, 0, sizeof *m->missing);
        own.error = cudaIpcGetMemHandle(&own.handle, inbox);
    }
    void *room = (char *)m->epochs + epoch_bytes;
    if (!exchange(d, room, &own, offers)) return false;
    if (!first_refusal(offers, s->ranks)) {
        own.error = map_inboxes(m, offers);
        if (!exchange(d, room, &own, offers)) return false;
    }
    m->rows = rows;
    const offer *refusal = first_refusal(offers, s->ranks);
    if (!refusal) return true;
    pl_status why = {0};
    pl_fail(&why, PL_DEVICE, "rank %td cannot share memory with its peers (%s)", refusal - offers,
            cudaGetErrorString(refusal->error));
    return do_without(d, why.text);
}

/* The inbox stays until the process ends, since CUDA forbids freeing it while a peer has it mapped. */
void pl_cuda_peers_close(pl_cuda_mailboxes *m) {
    for (uint32_t rank = 0; rank < m->ranks; rank++)
        if (rank != m->rank && m->inboxes[rank]) cudaIpcCloseMemHandle(m->inboxes[rank]);
    if (m->missing) cudaFreeHost(m->missing);
}

/* The values are whole numbers, so that both sums are exact. */
static bool agrees_with_nccl(pl_device *d, void *delta, float *residual, uint32_t rows, uint32_t round,
                             char *host) {
    const pl_shape *s = &d->queue.shape;
    size_t count = (size_t)rows * s->hidden, bytes = pl_cuda_sizes.matrix_bytes(s->dtype, rows, s->hidden);
    float *ours = (float *)(host + bytes);
    for (size_t i = 0; i < count; i++)
        pl_dtype_store(host, s->dtype, i, (float)(pl_random_at(round * PL_MAX_RANKS + d->comm.rank, i) % 32));
    pl_cuda_op_upload(d, delta, host, bytes);
    pl_reduce_norm_args a = {.delta = delta, .scale = 1, .residual = residual, .first = true, .epsilon = 1};
    pl_cuda_mailboxes hasty = d->peers;
    /* The kernel gives up first, so that the error can name the missing rank. */
    hasty.patience_ns = (uint64_t)d->comm.patience_ns / 2;
    if (pl_cuda_healthy(d)) pl_cuda_norm(&d->queue, rows, &a, &hasty);
    if (!pl_cuda_check_launches(&d->failure) || !pl_cuda_fetch(d, ours, residual, count * sizeof *ours) ||
        !pl_cuda_peers_check(&hasty, &d->failure) ||
        !pl_cuda_comm_all_reduce(&d->comm, delta, count, s->dtype, &d->failure) ||
        !pl_cuda_fetch(d, host, delta, bytes))
        return false;
    for (size_t i = 0; i < count; i++)
        if (ours[i] != pl_dtype_load(host, s->dtype, i))
            return pl_fail(
                &d->failure, PL_DEVICE,
                "an all-reduce through the peers' memory gave %g where NCCL gave %g; " PL_CUDA_PEERS_REMEDY,
                ours[i], pl_dtype_load(host, s->dtype, i));
    return true;
}

bool pl_cuda_peers_test(pl_device *d, void *delta, float *residual) {
    enum { ROUNDS = 6 }; /* each inbox is used again, by few rows and by all */
    uint32_t rows = d->peers.rows;
    if (rows == 0) return true;
    char *host = malloc((size_t)rows * d->queue.shape.hidden * (sizeof(uint16_t) + sizeof(float)));
    if (!host) return pl_fail_memory(&d->failure);
    for (uint32_t round = 0; round < ROUNDS && pl_cuda_healthy(d); round++)
        agrees_with_nccl(d, delta, residual, round % 3 == 1 ? 1 : rows, round, host);
    free(host);
    return pl_cuda_healthy(d);
}
