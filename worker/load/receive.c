/* receive.c: follows the chunks of a checkpoint, from the staging ring or from rank 0, until the last. */
#include "worker/load/slice.h"
#include "worker/offload.h"
#include "worker/worker.h"

/* The device copies one chunk while the next is cut. Each has one of the fences that steps will use. */
enum { CHUNKS_IN_FLIGHT = 2 };
_Static_assert(CHUNKS_IN_FLIGHT <= PL_STEPS_IN_FLIGHT, "each chunk in flight has a fence");

/* Rank 0 sends the header first, since the others must know how much data to expect. */
static void share_chunk(pl_worker *w, const pl_chunk *chunk) {
    w->op->upload(w->device, w->layout.landing, chunk, sizeof *chunk);
    w->op->broadcast(w->device, w->layout.landing, sizeof *chunk);
    if (chunk->line_count == 0) return;
    size_t bytes = pl_chunk_bytes(chunk);
    w->op->upload(w->device, w->layout.landing, (const char *)chunk + chunk->data_offset, bytes);
    w->op->broadcast(w->device, w->layout.landing, bytes);
}

/* A copy to pageable memory blocks, so each broadcast is waited for in a way that notices NCCL's errors. */
static bool follow_rank_0(pl_worker *w) {
    for (pl_chunk chunk;;) {
        w->op->broadcast(w->device, w->layout.landing, sizeof chunk);
        w->op->mark(w->device, PL_FENCE_ENTRY);
        if (!pl_worker_await(w, PL_FENCE_ENTRY)) return false;
        w->op->download(w->device, &chunk, w->layout.landing, sizeof chunk);
        if (!pl_worker_finish(w)) return false;
        if (chunk.line_count == 0) return true;
        w->op->broadcast(w->device, w->layout.landing, pl_chunk_bytes(&chunk));
        pl_slice_place(w, &chunk, NULL);
    }
}

static bool finish_placing(pl_worker *w) {
    pl_offload_receive_into(w, NULL);
    return pl_worker_finish(w) && w->status.code == PL_OK;
}

/* Releases an entry once the device has read it. */
static bool release(pl_worker *w, pl_ring *ring, uint32_t entry) {
    if (!pl_worker_await(w, PL_FENCE_ENTRY + entry % CHUNKS_IN_FLIGHT)) return false;
    pl_ring_release(ring, entry);
    return true;
}

static bool receive_chunks(pl_worker *w, pl_ring *ring) {
    uint32_t released = 0;
    for (uint32_t entry = 0;; entry++) {
        /* The last chunk stays in flight only if there is another to queue behind it. */
        if (released < entry && pl_ring_published(ring) == entry && !release(w, ring, released++))
            return false;
        pl_ring_wait(ring, entry, 0, 0, PL_FOREVER);
        const pl_chunk *chunk = pl_ring_slot(ring, entry);
        bool shared = w->assignment.settings.loads_via_nccl;
        if (shared) share_chunk(w, chunk);
        if (chunk->line_count == 0) return finish_placing(w);
        pl_slice_place(w, chunk, shared ? NULL : (const char *)chunk + chunk->data_offset);
        w->op->mark(w->device, PL_FENCE_ENTRY + entry % CHUNKS_IN_FLIGHT);
        if (released < entry && !release(w, ring, released++)) return false;
    }
}

bool pl_worker_load(pl_worker *w, int staging_fd) {
    if (w->assignment.settings.loads_via_nccl && w->assignment.rank > 0)
        return follow_rank_0(w) && finish_placing(w);
    pl_ring ring = {0};
    if (!pl_ring_attach(&ring, staging_fd, PL_DOORBELL_FD, &w->status)) return false;
    bool pinned = pl_worker_pin(w, ring.memory.base, ring.memory.bytes, "weights");
    if (!receive_chunks(w, &ring)) return false; /* the device may still be reading the ring */
    if (pinned) w->op->unpin(w->device, ring.memory.base);
    pl_ring_free(&ring);
    return true;
}
