/* health.h: whether the engine takes calls. health.c also has the probes that engine.h declares. The caller
 * of these functions holds the engine's lock. */
#pragma once

#include "coordinator/engine/state.h"

#define PL_HEARTBEAT_MS 1000 /* the longest that the step thread sleeps */

/* Both fail with PL_UNAVAILABLE once the engine has stopped. The second also fails until it has started. */
bool pl_engine_check_not_stopped(const pl_engine *e, pl_status *st);
bool pl_engine_accepts(const pl_engine *e, pl_status *st);

/* Stops the engine: fails its open calls and all later ones, and tells its threads to return. A cause of
 * PL_OK means that the server is shutting down. */
void pl_engine_refuse_all(pl_engine *e, const pl_status *cause);
