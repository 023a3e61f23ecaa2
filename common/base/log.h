/* log.h: lines on standard error. Any thread may log; a line is one write and allocates nothing.
 * Control characters are escaped, so that users' text stays text. Never log prompts or keys.
 *
 * A command that someone watches writes each line at once. A server must outlive a reader who has stopped, so
 * it calls pl_log_start_queue. From then on no line waits: it joins a bounded queue, or is dropped and
 * counted. Before the process ends, it calls pl_log_flush, or pl_log_fatal if it has failed. */
#pragma once

#include "common/base/size.h"
#include "common/base/status.h"

PL_BEGIN_C

#define PL_LOG_QUEUE_BYTES (256 * PL_KIB)
/* For the plan: the queue, its two threads' stacks, and the pipes on either side of it. */
#define PL_LOG_BYTES (4 * PL_LOG_QUEUE_BYTES)

typedef enum { PL_DEBUG, PL_INFO, PL_WARNING, PL_ERROR } pl_log_level;

typedef enum { PL_TEXT_LOG, PL_JSON_LOG } pl_log_format; /* JSON: {"time", "level", "source", "message"} */

typedef struct {
    pl_log_level lowest;
    pl_log_format format;
} pl_log_style;

/* Call before other threads start. `source` ("rank 1", or NULL) must outlive the process's logging. */
void pl_log_configure(pl_log_style style, const char *source);
pl_log_style pl_log_settings(void);
void pl_log(pl_log_level level, const char *format, ...) PL_PRINTF(2, 3);
/* Writes our own text, such as a table or a progress bar, with no label, escaping or newline added. */
void pl_log_raw(const char *text);

/* Call this once, before other threads start. It returns 0 or an errno. */
int pl_log_start_queue(void);
/* What a child's standard output and error should be, so that it and its libraries cannot block either. */
int pl_log_child_fd(void);
uint64_t pl_log_dropped_lines(void); /* including those of child processes */

/* Waits until what has been logged is written, for a second at most. */
void pl_log_flush(void);
/* The error with which the process ends. It displaces whatever a slow reader has left in the queue, and takes
 * two seconds at most. */
void pl_log_fatal(const char *format, ...) PL_PRINTF(1, 2);

PL_END_C
