/* device.h: one GPU's state, and its memory, copies and fences. The other files of the host's side build on
 * these, and backend.c stands above them all. A function named pl_cuda_op_NAME is the entry NAME of ops.h,
 * which describes it. */
#pragma once

#include "kernels/cuda/candidates.h"
#include "kernels/cuda/host/blas.h"
#include "kernels/cuda/host/comm.h"
#include "kernels/cuda/host/driver.h"
#include "kernels/cuda/norm.h"

#define PL_CUDA_MAX_PINS 16

typedef struct {
    uint32_t rows, longest_context;
    cudaGraphExec_t graph;
} pl_cuda_graph;

typedef struct {
    void *host;   /* NULL for a free entry */
    char *mapped; /* the address at which kernels reach it */
    size_t bytes;
} pl_cuda_pin;

/* One way to serve a call. */
typedef struct {
    pl_cuda_candidate candidate;
    uint32_t algorithm; /* of cuBLASLt's, in the order in which it offers them */
} pl_cuda_option;

/* What choices.h works on. */
typedef struct {
    struct pl_choice_board *board; /* these two are as in pl_device_config */
    uint32_t barred;
    bool can_launch_early; /* the card and its code have dependent launch */
    enum { PL_CUDA_WARMING, PL_CUDA_STANDING_IN, PL_CUDA_WARM } phase;
    pl_cuda_option (*ask)(void *context, const pl_cuda_site *site); /* answers instead, during a trial */
    void *context;
} pl_cuda_choices;

struct pl_device {
    pl_cuda_queue queue; /* the main one */
    cudaStream_t copy_stream;
    cudaStream_t current_stream; /* where copies and fences go: the main stream, or copy_stream */
    cudaEvent_t fences[PL_FENCES];
    pl_cuda_blas blas;
    pl_cuda_comm comm;
    pl_cuda_choices choices;
    pl_cuda_mailboxes peers;
    pl_cuda_shared_rows shared_rows;
    pl_cuda_window window;    /* in which they lie, if it has memory */
    pl_cuda_graph graphs[32]; /* in order of their rows */
    uint32_t graph_count;
    struct {
        const void *in, *weights;
    } narrowed; /* the product that has yet to take the inputs which scratch.fp8 holds for it */

    uint32_t ordinal;
    bool hopper; /* the build has the kernels of hopper.h, and the card runs them */
    void *block;
    pl_cuda_pin pins[PL_CUDA_MAX_PINS];
    pl_status failure; /* the first; nothing is queued after it */
};

static inline bool pl_cuda_healthy(const pl_device *d) {
    return d->failure.code == PL_OK;
}

static inline bool pl_cuda_has_work(const pl_device *d, uint32_t count) {
    return count > 0 && pl_cuda_healthy(d);
}

/* False, with the cause, if the device has failed. */
bool pl_cuda_report(const pl_device *d, pl_status *st);

/* Waits for the main queue within the communicator's patience, and then copies to pageable memory. */
bool pl_cuda_fetch(pl_device *d, void *host_to, const void *from, size_t bytes);

/* The address at which kernels reach pinned host memory, or NULL if it is not pinned. */
void *pl_cuda_mapped_address(const pl_device *d, const void *host);

/* Frees the block of warm-up or of the trials, once the device has finished with it. */
bool pl_cuda_release_block(pl_device *d, pl_status *st);

void pl_cuda_op_bind(pl_device *d, void *scratch);
bool pl_cuda_op_finish(pl_device *d, pl_status *st);
void pl_cuda_op_unpin(pl_device *d, void *host);
bool pl_cuda_op_free_bytes(pl_device *d, size_t *bytes, pl_status *st);
void *pl_cuda_op_allocate(pl_device *d, size_t bytes, pl_status *st);
bool pl_cuda_op_pin(pl_device *d, void *host, size_t bytes, pl_status *st);
void pl_cuda_op_fill(pl_device *d, void *to, uint8_t byte, size_t bytes);
void pl_cuda_op_upload(pl_device *d, void *to, const void *host_from, size_t bytes);
void pl_cuda_op_download(pl_device *d, void *host_to, const void *from, size_t bytes);
void pl_cuda_op_mark(pl_device *d, uint32_t fence);
bool pl_cuda_op_reached(pl_device *d, uint32_t fence, bool *done, pl_status *st);
void pl_cuda_op_use_copy_queue(pl_device *d, bool in_use);
void pl_cuda_op_await(pl_device *d, uint32_t fence);
