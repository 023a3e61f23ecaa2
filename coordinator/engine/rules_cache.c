#include "coordinator/engine/rules_cache.h"

#include <stdlib.h>

static void begin_idling(pl_rules_cache *cache, pl_shared_rules *shared) {
    TAILQ_INSERT_TAIL(&cache->entries, shared, link);
    cache->idle_bytes += shared->bytes;
    cache->idle_count++;
}

static void end_idling(pl_rules_cache *cache, const pl_shared_rules *shared) {
    cache->idle_bytes -= shared->bytes;
    cache->idle_count--;
}

pl_shared_rules *pl_rules_cache_find(const pl_rules_cache *cache, const pl_rules_digest *digest) {
    pl_shared_rules *shared;
    TAILQ_FOREACH(shared, &cache->entries, link) {
        if (memcmp(&shared->digest, digest, sizeof *digest) == 0) break;
    }
    return shared;
}

pl_shared_rules *pl_rules_cache_add(pl_rules_cache *cache, const pl_rules_digest *digest,
                                    pl_reply_rules *rules) {
    pl_shared_rules *shared = malloc(sizeof *shared);
    if (!shared) {
        pl_reply_rules_free(rules);
        return NULL;
    }
    *shared = (pl_shared_rules){
        .digest = *digest, .rules = rules, .bytes = sizeof *shared + pl_reply_rules_bytes(rules)};
    begin_idling(cache, shared);
    return shared;
}

void pl_rules_cache_hold(pl_rules_cache *cache, pl_shared_rules *shared) {
    if (shared->holders++ == 0) end_idling(cache, shared);
}

void pl_rules_cache_drop(pl_rules_cache *cache, pl_shared_rules *shared) {
    if (--shared->holders > 0) return;
    TAILQ_REMOVE(&cache->entries, shared, link);
    begin_idling(cache, shared);
}

void pl_rules_cache_trim(pl_rules_cache *cache, size_t max_idle_bytes) {
    for (pl_shared_rules *shared = TAILQ_FIRST(&cache->entries), *next;
         shared && (cache->idle_bytes > max_idle_bytes || cache->idle_count > PL_MAX_IDLE_RULES);
         shared = next) {
        next = TAILQ_NEXT(shared, link);
        if (shared->holders > 0) continue;
        TAILQ_REMOVE(&cache->entries, shared, link);
        end_idling(cache, shared);
        pl_reply_rules_free(shared->rules);
        free(shared);
    }
}
