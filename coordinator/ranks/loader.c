/* loader.c: reads each tensor once, in file order and in chunks, straight into the staging ring. The ranks
 * take their slices of one chunk while the next is being read. */
#include "common/base/progress.h"
#include "common/base/size.h"
#include "common/wire/chunk.h"
#include "coordinator/ranks/group.h"
#include "coordinator/ranks/reader.h"
#include "coordinator/ranks/staging.h"

_Static_assert(sizeof(pl_chunk) <= PL_READ_ALIGN, "a chunk's header fits before its aligned data");
_Static_assert((size_t)PL_RING_ALIGN % PL_READ_ALIGN == 0, "slots start at addresses that suit direct reads");

typedef struct {
    pl_ranks *ranks;
    pl_ring ring;
    size_t chunk_bytes;
    pl_reader reader;
    pl_progress progress;
    size_t done_bytes;
} loader;

static pl_chunk *await_free_slot(loader *l) {
    pl_ranks *r = l->ranks;
    if (!pl_group_listen(r, false)) return NULL;
    r->quiet_seconds = 0; /* the time went on our own reading */
    while (!pl_ring_has_room(&l->ring))
        if (!pl_group_listen(r, true) ||
            !pl_group_check_stall(r, r->config.startup_seconds, "taking a chunk of weights",
                                  "--startup-timeout"))
            return NULL;
    return pl_ring_slot(&l->ring, pl_ring_published(&l->ring));
}

static bool send_tensor(loader *l, const pl_stored_tensor *stored) {
    const pl_tensor *t = &stored->tensor;
    size_t line_bytes = pl_line_bytes(t, stored->dtype);
    size_t granule = pl_chunk_granule(&l->ranks->plan.settings.model, t);
    size_t most_lines = l->chunk_bytes / line_bytes / granule * granule;
    for (uint32_t line = 0; line < pl_tensor_lines(t);) {
        uint32_t count = (uint32_t)PL_MIN(most_lines, (size_t)(pl_tensor_lines(t) - line));
        uint64_t offset = stored->offset + line * line_bytes;
        pl_chunk *chunk = await_free_slot(l);
        if (!chunk || !pl_reader_read(&l->reader, offset, count * line_bytes, (char *)chunk + PL_READ_ALIGN,
                                      &l->ranks->failure))
            return false;
        *chunk = (pl_chunk){.tensor = *t,
                            .dtype = stored->dtype,
                            .first_line = line,
                            .line_count = count,
                            .data_offset = (uint32_t)(PL_READ_ALIGN + offset % PL_READ_ALIGN)};
        pl_ring_publish(&l->ring);
        line += count;
        l->done_bytes += count * line_bytes;
        pl_progress_update(&l->progress, l->done_bytes);
    }
    return true;
}

static bool send_tensors(loader *l, const pl_tensor_index *index) {
    for (const pl_stored_tensor *t = index->tensors; t < index->tensors + index->tensor_count; t++) {
        if (l->reader.path != index->paths[t->file]) {
            pl_reader_close(&l->reader);
            if (!pl_reader_open(&l->reader, index->paths[t->file], true, &l->ranks->failure)) return false;
        }
        if (!send_tensor(l, t)) return false;
    }
    pl_chunk *last = await_free_slot(l);
    if (!last) return false;
    *last = (pl_chunk){0};
    pl_ring_publish(&l->ring);
    return true;
}

bool pl_group_stream_weights(pl_ranks *r, const pl_tensor_index *index, const pl_staging *staging) {
    loader l = {.ranks = r, .chunk_bytes = staging->data_bytes};
    if (!pl_ring_create(&l.ring, "plimsoll-staging", staging->slots, staging->slot_bytes, r->count,
                        &r->failure))
        return false;
    for (uint32_t rank = 0; rank < r->count; rank++)
        pl_group_ask(r, rank, &(pl_command){.kind = PL_LOAD}, l.ring.memory.fd);

    size_t total_bytes = 0;
    for (const pl_stored_tensor *t = index->tensors; t < index->tensors + index->tensor_count; t++)
        total_bytes += pl_tensor_lines(&t->tensor) * pl_line_bytes(&t->tensor, t->dtype);
    l.progress = pl_progress_start(PL_WEIGHTS_TRANSFER, "loading weights", 0, total_bytes);
    bool loaded = send_tensors(&l, index) && pl_group_await_answers(r, "placing its weights");
    pl_progress_end(&l.progress);
    pl_reader_close(&l.reader);
    pl_ring_free(&l.ring);
    return loaded;
}
