/* dispatch.h: runs the handlers of one port's exchanges, on the event loop or on the background thread, and
 * resumes those that were waiting. Only the port's loop calls it.
 *     pl_exchange_advance(x);    // once a request has arrived, and again after each suspension
 *     pl_exchanges_poll(&set);   // in each iteration of the loop
 *     pl_exchange_close(x);      // when libmicrohttpd is done with the request */
#pragma once

#include "coordinator/api/http/exchange.h"

/* For the plan: the most host memory that a port holds apart from its connections. */
size_t pl_exchanges_host_bytes(const pl_frontend_config *config, pl_port_kind kind);

/* Close the set after a failure too. */
bool pl_exchanges_open(pl_exchange_set *set, pl_frontend *frontend, const pl_route_table *routes,
                       pl_port_kind kind, pl_status *st);
void pl_exchanges_poll(pl_exchange_set *set);
void pl_exchanges_abandon(pl_exchange_set *set); /* leaves none suspended, so that the daemon can stop */
void pl_exchanges_close(pl_exchange_set *set);

/* Either queues a response or suspends the exchange. MHD_NO means that the connection is to be closed. */
enum MHD_Result pl_exchange_advance(pl_exchange *x);
void pl_exchange_close(pl_exchange *x);
