#include "kernels/cuda/host/device.h"

#include "common/base/size.h"
#include "common/base/wait.h"

bool pl_cuda_report(const pl_device *d, pl_status *st) {
    return pl_cuda_healthy(d) || pl_fail(st, d->failure.code, "%s", d->failure.text);
}

void pl_cuda_op_bind(pl_device *d, void *scratch) {
    pl_arena arena = {.base = scratch, .size = SIZE_MAX};
    pl_cuda_carve_scratch(&arena, &d->queue.shape, &d->queue.scratch);
    if (scratch)
        pl_cuda_op_fill(d, d->queue.scratch.arrivals, 0, d->queue.scratch.arrival_count * sizeof(uint32_t));
}

/* False if a kernel has given up waiting for a peer's part of an all-reduce. */
static bool check_peers(const pl_cuda_mailboxes *m, pl_status *st) {
    uint32_t missing = m->faults ? __atomic_load_n(&m->faults->missing, __ATOMIC_RELAXED) : 0;
    return missing == 0 ||
           pl_fail(st, PL_DEVICE,
                   "rank %u's part of an all-reduce did not arrive within %.3g s; if that rank "
                   "is well, use --disable-custom-all-reduce",
                   missing - 1, (double)m->patience_ns / 1e9);
}

static void check_collectives(pl_device *d) {
    if (pl_cuda_healthy(d) && pl_cuda_comm_check(&d->comm, &d->failure)) check_peers(&d->peers, &d->failure);
}

bool pl_cuda_op_finish(pl_device *d, pl_status *st) {
    const cudaStream_t streams[] = {d->queue.stream, d->copy_stream};
    int64_t start_ns = pl_now_ns();
    /* Synchronising would wait for ever on a collective whose peer has failed. */
    for (size_t i = 0; i < 2 && pl_cuda_healthy(d);) {
        cudaError_t error = cudaStreamQuery(streams[i]);
        if (error == cudaErrorNotReady) {
            pl_cuda_pause(start_ns);
        } else if (pl_cuda_check(error, "working", &d->failure)) {
            i++;
        }
        check_collectives(d);
    }
    return pl_cuda_report(d, st);
}

/* A copy to pageable memory blocks, so a collective must be over before it is asked for. */
bool pl_cuda_fetch(pl_device *d, void *host_to, const void *from, size_t bytes) {
    if (!pl_cuda_healthy(d) || !pl_cuda_comm_drain(&d->comm, &d->failure)) return false;
    pl_cuda_op_download(d, host_to, from, bytes);
    return pl_cuda_healthy(d) && pl_cuda_comm_drain(&d->comm, &d->failure);
}

void pl_cuda_op_unpin(pl_device *d, void *host) {
    for (size_t i = 0; i < PL_CUDA_MAX_PINS && host; i++) {
        if (d->pins[i].host != host) continue;
        pl_cuda_check(cudaHostUnregister(host), "unpinning host memory", &d->failure);
        d->pins[i] = (pl_cuda_pin){0};
    }
}

bool pl_cuda_op_free_bytes(pl_device *d, size_t *bytes, pl_status *st) {
    size_t total = 0;
    pl_cuda_check(cudaMemGetInfo(bytes, &total), "measuring its free memory", &d->failure);
    return pl_cuda_report(d, st);
}

void *pl_cuda_op_allocate(pl_device *d, size_t bytes, pl_status *st) {
    PL_ASSERT(!d->block);
    void *block = NULL;
    cudaError_t error = cudaMalloc(&block, bytes);
    if (error != cudaErrorMemoryAllocation)
        return d->block = pl_cuda_check(error, "allocating memory", st) ? block : NULL;
    (void)cudaGetLastError();
    size_t available = 0;
    if (pl_cuda_op_free_bytes(d, &available, st))
        pl_fail(st, PL_NO_FIT,
                "GPU %u is out of memory: it refused a block of %s with %s free; stop its other users "
                "(nvidia-smi lists them), or ask for less with --memory",
                d->ordinal, pl_size_text(bytes).text, pl_size_text(available).text);
    return NULL;
}

bool pl_cuda_release_block(pl_device *d, pl_status *st) {
    void *block = d->block;
    pl_cuda_op_bind(d, NULL);
    d->block = NULL;
    return pl_cuda_check(cudaFree(block), "freeing memory", st);
}

bool pl_cuda_op_pin(pl_device *d, void *host, size_t bytes, pl_status *st) {
    size_t slot = 0;
    while (slot < PL_CUDA_MAX_PINS && d->pins[slot].host) slot++;
    PL_ASSERT(slot < PL_CUDA_MAX_PINS);
    void *mapped = NULL;
    cudaError_t error = cudaHostRegister(host, bytes, cudaHostRegisterMapped);
    if (!error && (error = cudaHostGetDevicePointer(&mapped, host, 0))) cudaHostUnregister(host);
    if (!error) {
        d->pins[slot] = (pl_cuda_pin){.host = host, .mapped = mapped, .bytes = bytes};
        return true;
    }
    (void)cudaGetLastError();
    return pl_fail(st, PL_DEVICE, "cannot pin %s of host memory: %s; check `ulimit -l`",
                   pl_size_text(bytes).text, cudaGetErrorString(error));
}

void *pl_cuda_mapped_address(const pl_device *d, const void *host) {
    for (const pl_cuda_pin *pin = d->pins; pin < d->pins + PL_CUDA_MAX_PINS; pin++) {
        uintptr_t offset = (uintptr_t)host - (uintptr_t)pin->host;
        if (offset < pin->bytes) return pin->mapped + offset;
    }
    return NULL;
}

void pl_cuda_op_fill(pl_device *d, void *to, uint8_t byte, size_t bytes) {
    if (bytes > 0 && pl_cuda_healthy(d))
        pl_cuda_check(cudaMemsetAsync(to, byte, bytes, d->queue.stream), "filling memory", &d->failure);
}

void pl_cuda_op_upload(pl_device *d, void *to, const void *host_from, size_t bytes) {
    if (bytes > 0 && pl_cuda_healthy(d))
        pl_cuda_check(cudaMemcpyAsync(to, host_from, bytes, cudaMemcpyHostToDevice, d->current_stream),
                      "copying from the host", &d->failure);
}

void pl_cuda_op_download(pl_device *d, void *host_to, const void *from, size_t bytes) {
    if (bytes > 0 && pl_cuda_healthy(d))
        pl_cuda_check(cudaMemcpyAsync(host_to, from, bytes, cudaMemcpyDeviceToHost, d->current_stream),
                      "copying to the host", &d->failure);
}

void pl_cuda_op_mark(pl_device *d, uint32_t fence) {
    if (pl_cuda_healthy(d))
        pl_cuda_check(cudaEventRecord(d->fences[fence], d->current_stream), "marking a fence", &d->failure);
}

bool pl_cuda_op_reached(pl_device *d, uint32_t fence, bool *done, pl_status *st) {
    cudaError_t error = cudaEventQuery(d->fences[fence]);
    if (error != cudaErrorNotReady) pl_cuda_check(error, "working", &d->failure);
    /* A collective that fails may also end early, with rubbish. */
    check_collectives(d);
    *done = error == cudaSuccess && pl_cuda_healthy(d);
    return pl_cuda_report(d, st);
}

void pl_cuda_op_use_copy_queue(pl_device *d, bool in_use) {
    d->current_stream = in_use ? d->copy_stream : d->queue.stream;
}

void pl_cuda_op_await(pl_device *d, uint32_t fence) {
    if (pl_cuda_healthy(d))
        pl_cuda_check(cudaStreamWaitEvent(d->current_stream, d->fences[fence], 0), "ordering its queues",
                      &d->failure);
}
