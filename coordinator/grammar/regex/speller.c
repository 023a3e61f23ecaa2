#include "coordinator/grammar/regex/speller.h"

#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "coordinator/grammar/regex/speller_state.h"

/* The words of an entry in the memo. Its key's bytes follow them. */
enum { NEXT, HASH, TAG, SIZE, TERM, ENTRY_WORDS };

pl_speller *pl_speller_create(pl_terms *t, pl_status *st) {
    pl_speller *s = malloc(sizeof *s);
    if (!s) {
        pl_fail_memory(st);
        return NULL;
    }
    memset(s, 0, offsetof(pl_speller, memo));
    s->terms = t;
    s->work_left = PL_SPELLER_WORK;
    s->memo_used = 1; /* 0 ends a chain. */
    return s;
}

void pl_speller_free(pl_speller *s) {
    free(s);
}

size_t pl_speller_host_bytes(void) {
    const size_t pcre2_bytes = 64 * PL_KIB; /* while it lists a property */
    return sizeof(pl_speller) + pcre2_bytes;
}

pl_terms *pl_speller_terms(const pl_speller *s) {
    return s->terms;
}

static uint32_t tag_of(pl_memo_key key) {
    return (uint32_t)key.kind << 16 | key.variant;
}

static uint32_t hash_of(pl_memo_key key) {
    uint64_t hash = pl_mix64(tag_of(key) + ((uint64_t)key.bytes.size << 32));
    for (size_t at = 0; at < key.bytes.size; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, key.bytes.data + at,
               key.bytes.size - at < sizeof word ? key.bytes.size - at : sizeof word);
        hash = pl_mix64(hash ^ word);
    }
    return (uint32_t)hash;
}

bool pl_speller_recall(const pl_speller *s, pl_memo_key key, pl_term *out) {
    enum { MOST_PROBES = 256 }; /* Only keys that were chosen to collide make a chain so long. */
    uint32_t hash = hash_of(key), at = s->buckets[hash % PL_MEMO_BUCKETS];
    for (int probes = 0; at != 0 && probes < MOST_PROBES; at = s->memo[at + NEXT], probes++) {
        const uint32_t *entry = s->memo + at;
        pl_slice bytes = {.data = (const char *)(entry + ENTRY_WORDS), .size = entry[SIZE]};
        if (entry[HASH] != hash || entry[TAG] != tag_of(key) || !pl_slice_equal(bytes, key.bytes)) continue;
        *out = entry[TERM];
        return true;
    }
    return false;
}

pl_term pl_speller_remember(pl_speller *s, pl_memo_key key, pl_term term) {
    size_t words = ENTRY_WORDS + pl_ceil_div(key.bytes.size, sizeof *s->memo);
    if (words > PL_MEMO_WORDS - s->memo_used) return term;
    uint32_t hash = hash_of(key), *entry = s->memo + s->memo_used,
             *bucket = &s->buckets[hash % PL_MEMO_BUCKETS];
    entry[NEXT] = *bucket;
    entry[HASH] = hash;
    entry[TAG] = tag_of(key);
    entry[SIZE] = (uint32_t)key.bytes.size;
    entry[TERM] = term;
    if (key.bytes.size > 0) memcpy(entry + ENTRY_WORDS, key.bytes.data, key.bytes.size);
    *bucket = s->memo_used;
    s->memo_used += (uint32_t)words;
    return term;
}
