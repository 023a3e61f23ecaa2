/* reply_pool.h: accounts for the memory of large replies until their clients have read them. A reply cannot
 * wait for memory, since it has been built by the time that its size is known. So a pool that is short evicts
 * others: readers that have fallen behind, and tenants that hold more than the new reply's tenant would. */
#pragma once

#include "coordinator/api/http/exchange.h"

/* Escaping can make a reply several times as long as its text. */
#define PL_CALL_REPLY_POOL_BYTES (4 * PL_MAX_REPLY_BYTES)
/* This holds the metrics of the most ranks, for every connection at once. */
#define PL_PROBE_REPLY_POOL_BYTES (4 * PL_MIB)

pl_reply_pool *pl_reply_pool_of(const pl_exchange *x);

/* Reserves `bytes` for an exchange that holds none. It may close other exchanges' connections. */
bool pl_reply_reserve(pl_exchange *x, size_t bytes);
void pl_reply_discard(pl_exchange *x); /* empties the exchange's output, and returns its memory to the pool */
