/* rules_cache.h: compiled rules, by a digest of what they were compiled from. An agent sends the same tools
 * with every turn, so its open calls share one copy, and a copy that nobody uses is kept while there is room.
 * The caller holds the engine's lock.
 *     pl_shared_rules *shared = pl_rules_cache_find(cache, &digest);
 *     if (!shared) shared = pl_rules_cache_add(cache, &digest, compile());
 *     pl_rules_cache_hold(cache, shared);  ...  pl_rules_cache_drop(cache, shared);
 *     pl_rules_cache_trim(cache, max_idle_bytes); */
#pragma once

#include <sys/queue.h>

#include "coordinator/reply/rules.h"

typedef struct {
    uint8_t bytes[32];
} pl_rules_digest;

typedef struct pl_shared_rules {
    TAILQ_ENTRY(pl_shared_rules) link;
    pl_rules_digest digest;
    pl_reply_rules *rules;
    size_t bytes;
    uint32_t holders;
} pl_shared_rules;

typedef struct {
    TAILQ_HEAD(, pl_shared_rules) entries; /* The one that was dropped last comes last. */
    size_t idle_bytes;                     /* of those that have no holder */
    uint32_t idle_count;
} pl_rules_cache;

#define PL_MAX_IDLE_RULES 1024 /* A search walks the list under the lock, so small ones must not pile up. */

pl_shared_rules *pl_rules_cache_find(const pl_rules_cache *cache, const pl_rules_digest *digest);
/* Takes over `rules`, which have no holder yet. Without memory, it frees them and returns NULL. */
pl_shared_rules *pl_rules_cache_add(pl_rules_cache *cache, const pl_rules_digest *digest,
                                    pl_reply_rules *rules);
void pl_rules_cache_hold(pl_rules_cache *cache, pl_shared_rules *shared);
void pl_rules_cache_drop(pl_rules_cache *cache, pl_shared_rules *shared);
/* Frees the rules that have been idle for longest, until the rest fit. */
void pl_rules_cache_trim(pl_rules_cache *cache, size_t max_idle_bytes);

/* What a server keeps for idle rules, beside its queue. */
static inline size_t pl_idle_rules_bytes(size_t max_queued_bytes) {
    return max_queued_bytes / 16;
}
