/* sandbox.h: the memory, steps and depth that one compilation or one rendering may use.
 * All of its memory is one block, so a failure has nothing to undo, and jumps straight out of pl_sandbox_run.
 * Text grows up from the block's start and other objects down from its end, so that a string can be built,
 * and later lengthened, in place. Every write carries the taint of its bytes along (taint.h).
 *     size_t start = s->text_end;
 *     pl_sandbox_write(s, greeting);
 *     pl_sandbox_write(s, name);
 *     pl_slice both = pl_sandbox_written(s, start); */
#pragma once

#include <setjmp.h>

#include "common/base/status.h"
#include "coordinator/text/taint.h"

#define PL_SANDBOX_MAX_DEPTH 400

typedef struct {
    char *block;
    size_t size, text_end, objects_start;
    uint64_t *trusted;       /* a bit for each byte of text, after the block */
    pl_taint_slice literals; /* of the template that is being rendered */
    size_t steps_left;
    size_t escapes; /* counts the times that an older object was made to point to a newer one */
    unsigned depth;
    unsigned line; /* for messages; 0 if none applies */
    pl_status *st;
    jmp_buf exit;
} pl_sandbox;

/* Pages are taken from the system only as they are used. A zeroed sandbox may be closed. */
bool pl_sandbox_open(pl_sandbox *s, size_t bytes, size_t steps, pl_status *st);
void pl_sandbox_close(pl_sandbox *s);
size_t pl_sandbox_mapped_bytes(size_t bytes); /* a block of that size, and its taint bitmap */

/* False if `work` failed. Everything below may be called only inside it. */
bool pl_sandbox_run(pl_sandbox *s, void (*work)(void *context), void *context, pl_status *st);

/* Both jump out of pl_sandbox_run. The first fails as PL_INVALID, and adds the template's line to the
 * message. */
_Noreturn void pl_sandbox_fail(pl_sandbox *s, const char *format, ...) PL_PRINTF(2, 3);
_Noreturn void pl_sandbox_stop(pl_sandbox *s, pl_code code, const char *format, ...) PL_PRINTF(3, 4);
/* For "%.*s", with text that may be long. */
#define PL_EXCERPT(slice) (int)PL_MIN((slice).size, 400), (slice).data

void pl_sandbox_spend(pl_sandbox *s, size_t steps);
void pl_sandbox_spend_on(pl_sandbox *s, pl_slice text); /* for one pass over it */
/* Call these around each level of recursion. */
void pl_sandbox_enter(pl_sandbox *s);
void pl_sandbox_leave(pl_sandbox *s);

void *pl_sandbox_take(pl_sandbox *s, size_t count, size_t item_bytes); /* zeroed */
void pl_sandbox_write(pl_sandbox *s, pl_slice text);
void pl_sandbox_write_text(pl_sandbox *s, const char *text);
void pl_sandbox_write_character(pl_sandbox *s, int32_t code);
pl_slice pl_sandbox_written(const pl_sandbox *s, size_t start);
pl_slice pl_sandbox_join(pl_sandbox *s, pl_slice left, pl_slice right);

pl_taint_slice pl_sandbox_taint(const pl_sandbox *s);                   /* of the text in the block */
pl_taint_slice pl_sandbox_taint_of(const pl_sandbox *s, pl_slice text); /* of a string, wherever it lies */
/* Writes text that lies neither in the block nor in the template, and takes its taint from `source`. */
void pl_sandbox_write_from(pl_sandbox *s, pl_slice text, pl_taint_slice source);
/* Marks text in the block as trusted, although it is not a copy of trusted text. */
void pl_sandbox_trust(pl_sandbox *s, pl_slice written);

/* Rewinding frees all that was taken since the mark, unless something has escaped since. */
typedef struct {
    size_t text_end, objects_start, escapes;
} pl_sandbox_mark;
pl_sandbox_mark pl_sandbox_here(const pl_sandbox *s);
void pl_sandbox_rewind(pl_sandbox *s, pl_sandbox_mark mark);
/* If `text` is newer than the mark, frees everything else since the mark and moves `text` down to it. Returns
 * where the text is now. */
pl_slice pl_sandbox_keep_only(pl_sandbox *s, pl_sandbox_mark mark, pl_slice text);
