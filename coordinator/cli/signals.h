/* signals.h: how the coordinator is stopped. SIGINT and SIGTERM end it at once, and its workers die with it.
 * A server that is ready defers the first of them, so that it can drain. */
#pragma once

#include "common/base/status.h"

bool pl_signals_install(pl_status *st);

void pl_signals_defer(void);        /* from now, the first signal only asks for a stop */
bool pl_signals_resume(void);       /* undoes that; false if a stop has been asked for */
void pl_signals_request_stop(void); /* as that signal would; this and the next from any thread */
void pl_signals_wake(void);
void pl_signals_await(void); /* a request to stop, or pl_signals_wake */
bool pl_signals_want_stop(void);
