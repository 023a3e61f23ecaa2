/* log_queue.h: the bounded queue through which log.c's finished lines reach standard error. Other code
 * uses log.h. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Waits for the reader. False if standard error refuses the text. */
bool pl_log_write(const char *text, size_t bytes);

/* Returns 0 or an errno. `report` is called on the writing thread once that has caught up after drops. */
int pl_log_queue_start(void (*report)(uint64_t dropped_lines));
/* Writes at once until the queue has been started. Part of the queue is kept for `urgent` text. */
void pl_log_queue_put(const char *text, size_t bytes, bool urgent);
/* Drops all that is waiting. Returns the drops that have not been reported, which the caller now must. */
uint64_t pl_log_queue_discard(void);
