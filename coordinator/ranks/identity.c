#include "coordinator/ranks/identity.h"

#include <string.h>
#include <sys/stat.h>

#include "common/base/json.h"
#include "common/base/random.h"
#include "common/wire/chunk.h"

#define CONFIG_BYTES (64 * PL_MIB)

enum { LANES = 8 };

/* A bijection of the lane, so that one changed word always shows. */
static void absorb(uint64_t lanes[LANES], const uint64_t words[LANES]) {
    for (int i = 0; i < LANES; i++) {
        uint64_t product = (lanes[i] ^ words[i]) * 0x9E3779B97F4A7C15ULL;
        lanes[i] = product ^ product >> 29;
    }
}

uint64_t pl_digest(uint64_t key, const void *data, size_t bytes) {
    uint64_t lanes[LANES] = {0}, words[LANES], rest[LANES] = {0};
    size_t at = 0;
    for (; bytes - at >= sizeof words; at += sizeof words) {
        memcpy(words, (const char *)data + at, sizeof words);
        absorb(lanes, words);
    }
    memcpy(rest, (const char *)data + at, bytes - at);
    absorb(lanes, rest);
    key = pl_random_at(key, bytes);
    for (int i = 0; i < LANES; i++) key = pl_random_at(key, lanes[i]);
    return key;
}

bool pl_checkpoint_identify(const pl_source *source, const pl_tensor_index *index, uint64_t *identity,
                            pl_status *st) {
    pl_buffer config = {0};
    bool read = source->gguf || pl_file_read_text(source->config_path, CONFIG_BYTES, &config, st);
    *identity = pl_digest(0, pl_buffer_text(&config), config.size);
    pl_buffer_free(&config);
    for (const pl_stored_array *a = index->arrays; a < index->arrays + index->array_count; a++) {
        const uint64_t facts[] = {a->file, a->offset, pl_array_bytes(&a->tensor, &a->storage),
                                  a->storage.dtype};
        *identity = pl_digest(pl_digest(*identity, a->name, strlen(a->name)), facts, sizeof facts);
    }
    return read;
}

uint64_t pl_checkpoint_stamp(const pl_tensor_index *index) {
    uint64_t stamp = 0;
    for (uint32_t file = 0; file < json_array_size(index->paths); file++) {
        struct stat info = {0};
        stat(pl_tensor_index_path(index, file), &info);
        const int64_t facts[] = {info.st_size, info.st_mtim.tv_sec, info.st_mtim.tv_nsec};
        stamp = pl_digest(stamp, facts, sizeof facts);
    }
    return stamp;
}
