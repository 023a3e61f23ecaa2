/* worker.h: the stages of a rank's life. They come in the order below, and nothing is allocated after
 * pl_worker_start_serving. Those that take a descriptor own it. */
#pragma once

#include "common/wire/message.h"
#include "worker/state.h"

/* choices.c */
bool pl_worker_recall(pl_worker *w, const pl_command *command, int board_fd, pl_recollection *recollection);

/* worker.c */
bool pl_worker_check(pl_worker *w, const pl_command *command, uint32_t *passed); /* on a device of its own */
bool pl_worker_open(pl_worker *w, const pl_command *command, int comm_fd, pl_device_info *info);

/* choices.c */
bool pl_worker_choose(pl_worker *w, const pl_command *command);

/* worker.c */
bool pl_worker_allocate(pl_worker *w, const pl_command *command);

/* load/receive.c */
bool pl_worker_load(pl_worker *w, int staging_fd);

/* serve.c */
bool pl_worker_start_serving(pl_worker *w, int steps_fd);
bool pl_worker_run_steps(pl_worker *w); /* until the coordinator interrupts and none is left */

/* profile.c, with no step in flight. It spoils the KV cache. */
bool pl_worker_profile(pl_worker *w, const pl_profile_step *step, double seconds[PL_OPERATIONS]);

/* worker.c */
void pl_worker_close(pl_worker *w);
