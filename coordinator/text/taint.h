/* taint.h: text that knows which of its bytes are the chat template's own, and which came from a request.
 *
 * Only own bytes may spell a control token. A byte is own only if it was copied from an own byte, which is
 * told from the address of what is copied. Whatever is made in any other way is not, so code that knows
 * nothing of this can lose a marker, but can never forge one.
 *     pl_taint_buffer prompt = {0};
 *     pl_taint_append(&prompt, piece, source);   // own wherever `piece` lies in own bytes of `source`
 *     if (pl_is_trusted(pl_taint_view(&prompt), marker)) ...
 *     pl_taint_buffer_free(&prompt); */
#pragma once

#include "common/base/slice.h"

/* A borrowed text, with a bit for each byte that is set if the byte is own. Without bits, all of them are. */
typedef struct {
    pl_slice text;
    const uint64_t *trusted;
} pl_taint_slice;

#define PL_ALL_TAINTED ((pl_taint_slice){0})

static inline pl_taint_slice pl_all_trusted(pl_slice text) {
    return (pl_taint_slice){.text = text};
}

bool pl_taint_covers(pl_taint_slice o, pl_slice part); /* whether `part` lies inside their text */
bool pl_is_trusted(pl_taint_slice o, pl_slice part);   /* whether it does, and every byte of it is own */

/* The size of the longest start of `part` whose bytes are all own, or all not. `part` is not empty. */
size_t pl_taint_run_size(pl_taint_slice o, pl_slice part);

/* The bits of a text of this size take this many bytes. */
size_t pl_taint_bitmap_bytes(size_t text_bytes);

/* Each sets the bits of the bytes from `at` on. The second may move bits down within one text. */
void pl_taint_fill(uint64_t *trusted, size_t at, size_t size, bool is_trusted);
void pl_taint_copy(uint64_t *trusted, size_t at, pl_slice part, pl_taint_slice source);

/* A zeroed one is empty, and `text.failed` tells of any failed allocation. `text` may be read and truncated
 * like any buffer. */
typedef struct {
    pl_buffer text, trusted;
} pl_taint_buffer;

void pl_taint_append(pl_taint_buffer *t, pl_slice part, pl_taint_slice source);
void pl_taint_append_as(pl_taint_buffer *t, pl_slice part, bool is_trusted);
/* After appending straight to `text` from `start` on: the first `own_size` of those bytes are own. */
void pl_taint_mark_appended(pl_taint_buffer *t, size_t start, size_t trusted_size);
pl_taint_slice pl_taint_view(const pl_taint_buffer *t); /* until the next append */
void pl_taint_buffer_free(pl_taint_buffer *t);

/* For the plan: the most that one takes while it grows to this size. */
size_t pl_taint_buffer_max_bytes(size_t text_bytes);
