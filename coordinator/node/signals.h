/* signals.h: how the coordinator is stopped. SIGINT, SIGTERM and SIGHUP end it at once, and its workers die
 * with it. A server that has been ready takes SIGHUP, and the first of the others, as a request to drain. */
#pragma once

#include "common/base/status.h"

/* Also opens /dev/null in place of any standard descriptor that is closed. */
bool pl_signals_install(pl_status *st);

/* From now on, the first signal only asks for a stop. */
void pl_signals_defer(void);
/* Makes signals end the process at once again. It returns false if a stop has been asked for. */
bool pl_signals_resume(void);

/* Asks for a stop, as a deferred signal does. Any thread may call it. */
void pl_signals_request_stop(void);
/* Only one thread may wait. */
void pl_signals_await_stop(void);
bool pl_signals_want_stop(void);
