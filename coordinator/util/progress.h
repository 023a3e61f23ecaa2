/* progress.h: shows a long transfer on standard error, with its rate and the time left. It draws a bar on a
 * terminal, and elsewhere logs a line every few seconds. Each pl_progress belongs to one thread.
 *     pl_progress p = pl_progress_start(PL_WEIGHTS_TRANSFER, "loading weights", 0, total_bytes);
 *     pl_progress_update(&p, done_bytes);   // as often as you like
 *     pl_progress_end(&p);                  // after a failure too */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum { PL_DOWNLOAD_TRANSFER, PL_WEIGHTS_TRANSFER, PL_TRANSFER_KINDS } pl_transfer_kind;

typedef struct {
    pl_transfer_kind kind;
    char label[64];
    size_t first_bytes, done_bytes, total_bytes;
    int64_t start_ns, shown_ns;
    bool bar_drawn;
} pl_progress;

/* `first_bytes` is how much was done before, as in a download that is resumed. It does not count towards the
 * rate. */
pl_progress pl_progress_start(pl_transfer_kind kind, const char *label, size_t first_bytes,
                              size_t total_bytes);
void pl_progress_update(pl_progress *p, size_t done_bytes);
void pl_progress_end(pl_progress *p);

/* How far the process's latest transfer of a kind has come. Any thread may ask. All 0 before the first. */
typedef struct {
    size_t done_bytes, total_bytes;
} pl_transfer;
pl_transfer pl_transfer_read(pl_transfer_kind kind);

static inline double pl_transfer_share(pl_transfer t) {
    return t.total_bytes ? (double)t.done_bytes / (double)t.total_bytes : 0;
}
