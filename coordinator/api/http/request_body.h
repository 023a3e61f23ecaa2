/* request_body.h: buffers a request's body. A small body counts as part of its connection's memory. A large
 * one reserves its whole size in a pool, or waits unread until it can, so that a burst is slowed down instead
 * of being refused. While any body waits, those in the pool must keep arriving, or they lose their memory.
 * A request that is refused is still read to its end where that is cheap, since many clients do not look for
 * a response until they have sent everything. */
#pragma once

#include "coordinator/api/http/exchange.h"

size_t pl_body_pool_bytes(const pl_frontend_config *config);

bool pl_body_check_declared_size(pl_exchange *x); /* refuses a Content-Length that is over the limit */
bool pl_body_is_skipped(const pl_exchange *x);    /* its refusal is to be sent without reading the body */

/* Takes a piece of the body and sets `size` to 0, or suspends the exchange and leaves the piece until the
 * pool has space. False if the connection is to be closed. */
bool pl_body_append(pl_exchange *x, const char *piece, size_t *size);
void pl_body_free(pl_exchange *x); /* also ends a wait for the pool; it may be called again */

/* Gives the pool's free space to the bodies that wait, and refuses those that are too slow or have waited too
 * long. Call it in each iteration of the loop. */
void pl_body_pool_poll(pl_exchange_set *set);
