/* signals.h: how the coordinator is stopped. SIGINT, SIGTERM and SIGHUP end it at once, and its workers die
 * with it. A server that has been ready takes SIGHUP, and the first of the others, as a request to drain. */
#pragma once

#include "common/base/status.h"

bool pl_signals_install(pl_status *st);

void pl_signals_defer(void);        /* from now, the first signal only asks for a stop */
bool pl_signals_resume(void);       /* undoes that; false if a stop has been asked for */
void pl_signals_request_stop(void); /* as that signal would, from any thread */
void pl_signals_await_stop(void);   /* for one thread */
bool pl_signals_want_stop(void);
