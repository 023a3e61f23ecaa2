/* identity.c: hashes fields one by one, since a struct's padding may differ between hosts. */
#include "coordinator/loader/identity.h"

#include <string.h>

#include "common/wire/chunk.h"
#include "coordinator/checkpoint/digest.h"
#include "coordinator/util/small_file.h"

#define MAX_CONFIG_BYTES (64 * PL_MIB)

uint64_t pl_tensor_index_digest(const pl_tensor_index *index) {
    uint64_t digest = 0;
    for (const pl_stored_array *a = index->arrays; a < index->arrays + index->array_count; a++) {
        const pl_storage *s = &a->storage;
        const uint64_t place[] = {a->file, a->offset, pl_stored_bytes(a)};
        const uint32_t format[] = {s->part,     s->dtype,      s->block, s->row_span,
                                   s->col_span, s->transposed, s->bits,  s->row_period};
        digest = pl_digest(digest, a->name, strlen(a->name));
        digest = pl_digest(pl_digest(digest, place, sizeof place), format, sizeof format);
    }
    return digest;
}

bool pl_checkpoint_identify(const pl_source *source, const pl_tensor_index *index, uint64_t *identity,
                            pl_status *st) {
    pl_buffer config = {0};
    bool read = source->gguf || pl_file_read_text(source->config_path, MAX_CONFIG_BYTES, &config, st);
    *identity = pl_digest(pl_tensor_index_digest(index), pl_buffer_text(&config), config.size);
    pl_buffer_free(&config);
    return read;
}
