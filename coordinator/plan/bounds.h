/* bounds.h: how much clients may hold of a server. What the user set stands. What was left open is a share of
 * its default, which the planner lowers where memory is short, and connections follow the descriptor limit.
 */
#pragma once

#include "coordinator/api/port.h"
#include "coordinator/options/options.h"

enum { PL_LEAST_SHARE = 1, PL_WHOLE_SHARE = 64 };

typedef struct {
    uint32_t share;
    uint32_t max_queued_requests;
    size_t max_queued_bytes, max_request_bytes;
    uint32_t max_open_calls;
    uint32_t max_connections[PL_PORT_COUNT]; /* 0 for a port that is off */
    uint32_t wanted_descriptors;             /* the limit under which no port would have fewer */
    bool short_of_descriptors;
} pl_bounds;

pl_bounds pl_bounds_of(const pl_options *o, uint32_t share, size_t descriptor_limit);

/* Raises this process's limit as far as it may go, and returns it. */
size_t pl_claim_descriptors(void);
size_t pl_least_descriptors(const pl_options *o); /* with which a server starts */
