#include "coordinator/checkpoint/digest.h"

#include <string.h>

#include "common/base/random.h"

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
