/* queue.h: accounts for the memory that open calls hold, within max_queued_bytes. The caller holds the
 * engine's lock.
 *
 * A call is charged for what it holds, and for more as its output grows. The most that it may come to ask for
 * is its claim. The largest claim of all is always kept free, as the reserve. When the rest runs out, one
 * call at a time borrows the reserve, finishes, and leaves it to the next. So every call that was accepted
 * finishes, though the claims together may be far more than there is.
 *
 * A stream frees each prompt's choices once they are read, so it claims and borrows for one prompt at a time.
 * A borrower that waits for its client would hold up all the others. It is therefore moved into spare memory,
 * which nothing else may use, and gives the reserve back. */
#pragma once

#include "coordinator/engine/state.h"

/* What a call holds apart from its runs, with all of the rules that it shares. */
size_t pl_queue_held_bytes(const pl_call *call);
/* Charges `more` bytes for a call that has `held` already. It fails with PL_INVALID if the call could never
 * fit, and with PL_EXHAUSTED if it does not fit now. */
bool pl_queue_take(pl_engine *e, size_t held, size_t more, pl_status *st);
/* Charges a tokenized call for its runs, and records its claim. It fails in the same ways. */
bool pl_queue_admit(pl_call *call, size_t prepaid_bytes, size_t claim, pl_status *st);
/* Gives back all of a call's charges, once it has no runs. */
void pl_queue_leave(pl_call *call);

/* Whether a stream may open a further run. Such runs may use only the first half of the queue. */
bool pl_queue_fits_another_run(const pl_call *call, size_t run_bytes);
void pl_queue_add_run(pl_call *call, const pl_prompt_run *run);
void pl_queue_remove_run(pl_call *call, const pl_prompt_run *run);

/* Gives a nearly full choice more capacity, or leaves it waiting if the reserve is needed and another call
 * has it. Returns false only if the allocator fails. */
bool pl_queue_grow_choice(pl_engine *e, pl_choice *c);
/* Takes the reserve back from a borrower that waits for its client, if its output fits elsewhere. */
void pl_queue_reclaim_reserve(pl_engine *e);
