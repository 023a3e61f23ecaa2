/* signals.h: how the coordinator is stopped. SIGINT and SIGTERM end it at once, and its workers die with it.
 * A server that is ready defers the first of them, so that it can drain. */
#pragma once

#include "common/base/status.h"

bool pl_signals_install(pl_status *st);

void pl_signals_defer(void);        /* from now, the first signal is kept for pl_signals_await_stop */
void pl_signals_await_stop(void);   /* returns after that signal, or pl_signals_request_stop */
void pl_signals_request_stop(void); /* from any thread */
