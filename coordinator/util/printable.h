/* printable.h: makes text that someone else wrote safe to show on a terminal. */
#pragma once

#include "common/base/buffer.h"

/* Control characters other than tab and newline are written as escapes such as \x1b, so that the text cannot
 * command a terminal. */
void pl_append_printable(pl_buffer *out, const char *text, size_t size);
