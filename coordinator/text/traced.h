/* traced.h: text that knows which of its bytes are the chat template's own, and which came from a request.
 *
 * Only own bytes may spell a control token. A byte is own only if it was copied from an own byte, which is
 * told from the address of what is copied. Whatever is made in any other way is not, so code that knows
 * nothing of this can lose a marker, but can never forge one.
 *     pl_traced prompt = {0};
 *     pl_traced_append(&prompt, piece, source);   // own wherever `piece` lies in own bytes of `source`
 *     if (pl_is_own(pl_traced_origins(&prompt), marker)) ...
 *     pl_traced_free(&prompt); */
#pragma once

#include "common/base/slice.h"

/* A borrowed text, with a bit for each byte that is set if the byte is own. Without bits, all of them are. */
typedef struct {
    pl_slice text;
    const uint64_t *own;
} pl_origins;

#define PL_NOT_OWN ((pl_origins){0})

static inline pl_origins pl_all_own(pl_slice text) {
    return (pl_origins){.text = text};
}

bool pl_origins_cover(pl_origins o, pl_slice part); /* whether `part` lies inside their text */
bool pl_is_own(pl_origins o, pl_slice part);        /* whether it does, and every byte of it is own */

/* The size of the longest start of `part` whose bytes are all own, or all not. `part` is not empty. */
size_t pl_origins_run(pl_origins o, pl_slice part);

/* The bits of a text of this size take this many bytes. */
size_t pl_origins_bytes(size_t text_bytes);

/* Each sets the bits of the bytes from `at` on. The second may move bits down within one text. */
void pl_origins_fill(uint64_t *own, size_t at, size_t size, bool is_own);
void pl_origins_copy(uint64_t *own, size_t at, pl_slice part, pl_origins source);

/* A zeroed one is empty, and `text.failed` tells of any failed allocation. `text` may be read and truncated
 * like any buffer. */
typedef struct {
    pl_buffer text, own;
} pl_traced;

void pl_traced_append(pl_traced *t, pl_slice part, pl_origins source);
void pl_traced_append_as(pl_traced *t, pl_slice part, bool is_own);
/* After appending straight to `text` from `start` on: the first `own_size` of those bytes are own. */
void pl_traced_settle(pl_traced *t, size_t start, size_t own_size);
pl_origins pl_traced_origins(const pl_traced *t); /* until the next append */
void pl_traced_free(pl_traced *t);

/* For the plan: the most that one takes while it grows to this size. */
size_t pl_traced_max_bytes(size_t text_bytes);
