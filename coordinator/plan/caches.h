/* caches.h: divides memory among the cache's pools. The planner searches for the main pool's size, and these
 * rules give the sizes of the others that go with it. They take a plan with its shards, context and step.
 * `asked` has the settings as the user gave them. */
#pragma once

#include "common/layout/plan.h"
#include "coordinator/scheduler/scheduler.h"

#define PL_FOR_EACH_WINDOW_POOL(pool, settings)                                                              \
    for (uint32_t pool = 0; (pool) < (settings)->model.pool_count; (pool)++)                                 \
        if ((settings)->model.pools[pool].keeps == PL_KEEPS_WINDOW)

/* The bytes of one of a pool's pages or slots, over all layers and ranks. */
size_t pl_pool_page_bytes(const pl_plan *plan, uint32_t pool);

uint32_t pl_cached_layers(const pl_model *m); /* in all pools */

uint32_t pl_window_pages(const pl_plan *plan, const pl_settings *asked, uint32_t pool);

/* These three give 0 for a model without recurrent state. */
uint32_t pl_least_slots(const pl_settings *s);
uint32_t pl_balanced_slots(const pl_plan *plan, const pl_settings *asked);
uint32_t pl_useful_slots(const pl_settings *s);

/* How many sequences the state pool lets run at once, and how many it should, to keep room for saved states.
 * Neither is more than a step takes. */
uint32_t pl_most_sequences(const pl_settings *s);
uint32_t pl_comfortable_sequences(const pl_settings *s);
