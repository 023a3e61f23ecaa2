/* staging.c: a slot must hold the smallest chunk of any array, and a ring has a power of two of slots. */
#include "coordinator/loader/staging.h"

#include "common/base/size.h"
#include "common/wire/chunk.h"
#include "common/wire/ring.h"
#include "coordinator/loader/uncached_file.h"

#define FULL_RATE_SLOT_BYTES (8 * PL_MIB)       /* reads of this size reach a disk's full rate */
#define MOST_CHUNK_BYTES (64 * PL_MIB)          /* a GPU may have to hold a whole chunk */
#define SLOT_OVERHEAD_BYTES (3 * PL_READ_ALIGN) /* the header, and an aligned read's margin at each end */
#define LEAST_SLOTS 2U                          /* one being read, and one being placed */
#define WANTED_SLOTS 8U                         /* up to this many, more slots are better than larger ones */

/* A line of a quantised matrix's arrays may run either way, and has at most four bytes for each weight. */
static size_t least_slot_bytes(const pl_family *family, const pl_settings *settings) {
    size_t most = 0;
    for (pl_tensor_walk w = {.model = &settings->model,
                             .only_distinct = true,
                             .transposed = pl_family_transposes(family)};
         pl_tensor_next(&w);) {
        pl_storage widest = pl_values_storage(PL_F32, w.tensor.transposed);
        most =
            PL_MAX(most, pl_chunk_granule(settings, &w.tensor, &widest) * pl_line_bytes(&w.tensor, &widest));
        if (pl_any_coded(&settings->codings))
            most = PL_MAX(most, PL_MAX(w.tensor.rows, w.tensor.cols) * sizeof(float));
    }
    return pl_round_up(most, PL_RING_ALIGN) + SLOT_OVERHEAD_BYTES;
}

size_t pl_staging_least_bytes(const pl_family *family, const pl_settings *settings) {
    return pl_ring_bytes(LEAST_SLOTS, least_slot_bytes(family, settings));
}

size_t pl_staging_default_bytes(const pl_family *family, const pl_settings *settings,
                                size_t host_available_bytes) {
    size_t bytes = PL_MIN(PL_MIN(pl_model_parameters(&settings->model) / 4, host_available_bytes / 16),
                          PL_DEFAULT_STAGING_MIB * PL_MIB);
    return pl_round_up(PL_MAX(bytes, pl_staging_least_bytes(family, settings)), PL_MIB);
}

static size_t slot_bytes_of(size_t ring_bytes, uint32_t slots) {
    return (ring_bytes - pl_ring_bytes(0, 0)) / slots / PL_RING_ALIGN * PL_RING_ALIGN;
}

pl_staging pl_staging_divide(const pl_family *family, const pl_settings *settings, size_t bytes) {
    size_t least = least_slot_bytes(family, settings);
    uint32_t slots = LEAST_SLOTS;
    while (slots < PL_RING_MAX_SLOTS && slot_bytes_of(bytes, 2 * slots) >= least &&
           (slots < WANTED_SLOTS || slot_bytes_of(bytes, slots) > FULL_RATE_SLOT_BYTES))
        slots *= 2;
    size_t slot_bytes = slot_bytes_of(bytes, slots);
    PL_ASSERT(slot_bytes >= least);
    return (pl_staging){.slots = slots,
                        .slot_bytes = slot_bytes,
                        .data_bytes =
                            PL_MIN(slot_bytes, PL_MAX(least, MOST_CHUNK_BYTES)) - SLOT_OVERHEAD_BYTES,
                        .readers = PL_DEFAULT_READERS};
}
