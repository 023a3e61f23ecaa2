/* log.h: lines on standard error. Any thread may log; a line is one write and allocates nothing.
 * Control characters are escaped, so that users' text stays text. Never log prompts or keys. */
#pragma once

#include "common/base/portable.h"

PL_BEGIN_C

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

PL_END_C
