/* small_file.h: reads a whole file that a user named. One that is missing, a folder, too large or a Git LFS
 * pointer is PL_INVALID, with the remedy. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/status.h"

/* False only if nothing has that name. A dangling link exists, so that reading it says what is wrong. */
bool pl_file_exists(const char *path);

/* Fails with the cause and the remedy for the errno that opening `path` has just left. */
bool pl_file_fail_to_open(const char *path, pl_status *st);

/* Fills an empty buffer with a file's bytes, as they are. The caller frees it, whatever the result. */
bool pl_file_read_bytes(const char *path, size_t max_bytes, pl_buffer *bytes, pl_status *st);
/* The same for text, which must be UTF-8 without NUL. A byte-order mark is dropped. Line ends are left as
 * they are. */
bool pl_file_read_text(const char *path, size_t max_bytes, pl_buffer *text, pl_status *st);
/* The same for the text of a secret, whose file `flag` names. People give the secret itself there by mistake,
 * so a path that leads nowhere is not quoted. */
bool pl_file_read_secret(const char *path, const char *flag, size_t max_bytes, pl_buffer *text,
                         pl_status *st);

/* From now on, `observer` sees each file that this thread reads, and may fail the read. NULL ends that. */
typedef bool pl_file_observer(const char *path, const pl_buffer *bytes, pl_status *st);
void pl_file_observe(pl_file_observer *observer);
