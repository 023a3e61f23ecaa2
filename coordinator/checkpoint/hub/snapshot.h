/* snapshot.h: one commit of one model on the hub, whose files are looked up in the cache and, if there is a
 * client, downloaded into it. Which files a model needs is decided in hub.c.
 *     pl_snapshot s = {.name = name, .revision = "main", .cache = &cache, .client = client};
 *     bool ok = pl_snapshot_resolve(&s, st) && pl_snapshot_fetch(&s, names, count, PL_REQUIRED_FILES, st); */
#pragma once

#include "coordinator/checkpoint/hub/cache.h"
#include "coordinator/checkpoint/hub/client.h"
#include "coordinator/checkpoint/hub/name.h"

#define PL_HUB_CONFIG_FILE "config.json"

typedef struct {
    pl_hub_name name;
    const char *revision; /* a branch, a tag or a commit */
    const pl_hub_cache *cache;
    pl_hub_client *client; /* NULL: only the cache is used */
    bool has_token;        /* for messages */
    char commit[PL_COMMIT_DIGITS + 1];
} pl_snapshot;

/* Sets `commit`. If the name has a tag such as :Q4_K_M, it also sets the name's GGUF file. */
bool pl_snapshot_resolve(pl_snapshot *s, pl_status *st);

bool pl_snapshot_is_gguf(const pl_snapshot *s);
bool pl_snapshot_has(const pl_snapshot *s, const char *name); /* whether that file is in the cache */

typedef enum { PL_OPTIONAL_FILES, PL_REQUIRED_FILES } pl_file_demand;

/* Downloads those of the files that are not cached. It asks about all of them before it downloads any, so
 * that a missing shard or a full disk shows at once. */
bool pl_snapshot_fetch(const pl_snapshot *s, const char *const *names, size_t count, pl_file_demand demand,
                       pl_status *st);
/* The same for an array of strings, which may be NULL. */
bool pl_snapshot_fetch_array(const pl_snapshot *s, const json_t *names, pl_file_demand demand, pl_status *st);

/* Fails with a message that the hub, or the cache if there is no client, lacks `name`. */
bool pl_snapshot_fail_without(const pl_snapshot *s, const char *name, pl_status *st);
