/* taint.h: taint tracking for prompts. Each byte is either trusted, as the chat template's own text is, or
 * tainted, as a request's is. Only trusted bytes may spell a control token.
 *
 * A byte is trusted only if it was copied from a trusted byte, which is known from the address of what is
 * copied. Whatever is made in any other way is tainted. So code that ignores taint can lose a control token,
 * but can never forge one.
 *     pl_taint_buffer prompt = {0};
 *     pl_taint_append(&prompt, piece, source);   // keeps the taint that `piece` has in `source`
 *     if (pl_is_trusted(pl_taint_view(&prompt), marker)) ...
 *     pl_taint_buffer_free(&prompt); */
#pragma once

#include "common/base/slice.h"

/* A borrowed text and its taint. Any bytes outside the text count as tainted. */
typedef struct {
    pl_slice text;
    const uint64_t *trusted; /* a bitmap with one bit for each byte, or NULL if all are trusted */
} pl_taint_slice;

#define PL_ALL_TAINTED ((pl_taint_slice){0})

static inline pl_taint_slice pl_all_trusted(pl_slice text) {
    return (pl_taint_slice){.text = text};
}

bool pl_taint_covers(pl_taint_slice whole, pl_slice part); /* whether `part` lies inside `whole` */
bool pl_is_trusted(pl_taint_slice whole, pl_slice part);   /* whether it does, and all of it is trusted */

/* Returns the size of the longest prefix of a non-empty `part` that is all trusted or all tainted. */
size_t pl_taint_run_size(pl_taint_slice whole, pl_slice part);

size_t pl_taint_bitmap_bytes(size_t text_bytes);

/* Each writes a bitmap from bit `at` on. A copy may overlap its source if it moves the bits down. */
void pl_taint_fill(uint64_t *trusted, size_t at, size_t size, bool is_trusted);
void pl_taint_copy(uint64_t *trusted, size_t at, pl_slice part, pl_taint_slice source);

/* A growing text and its bitmap. A zeroed one is empty, and `text.failed` tells of any failed allocation.
 * `text` may be read and truncated like any buffer. */
typedef struct {
    pl_buffer text, trusted;
} pl_taint_buffer;

void pl_taint_append(pl_taint_buffer *t, pl_slice part, pl_taint_slice source);
void pl_taint_append_as(pl_taint_buffer *t, pl_slice part, bool is_trusted);
/* Call this after appending straight to `text` from `start` on. The first `trusted_size` of those bytes
 * become trusted, and the rest tainted. */
void pl_taint_mark_appended(pl_taint_buffer *t, size_t start, size_t trusted_size);
pl_taint_slice pl_taint_view(const pl_taint_buffer *t); /* valid until the next append */
void pl_taint_buffer_free(pl_taint_buffer *t);

/* For the plan: the most memory that a buffer takes while it grows to this size. */
size_t pl_taint_buffer_max_bytes(size_t text_bytes);
