/* call.h: the engine's side of a call, which is one request from its submission to its release. A call opens
 * a run for a few of its prompts at a time, and wakes its reader when one of them has a reply. engine.h has
 * the reader's side. The caller holds the engine's lock.
 *     pl_call *call = pl_call_create(e, request, bytes, st);   // then give it a job, and tokenize that
 *     pl_call_begin(call, prepaid_bytes, claim, st);
 *     pl_call_accept(&result);                                 // for each of the scheduler's results */
#pragma once

#include "coordinator/engine/state.h"

/* Counts a call and `bytes` against the queue's bounds. It has no job yet. */
pl_call *pl_call_create(pl_engine *e, const pl_request *r, size_t bytes, pl_status *st);
bool pl_call_charge(pl_call *call, size_t bytes, pl_status *st);
/* Gives the call's job these rules for one start. The queue is charged for them once, however many calls hold
 * them. */
bool pl_call_hold_rules(pl_call *call, pl_reply_start start, pl_shared_rules *shared, pl_status *st);
/* Starts a call whose prompts are all tokens. The size and the claim are those of its largest run, or of all
 * its runs if it is unstreamed. */
bool pl_call_begin(pl_call *call, size_t prepaid_bytes, size_t claim, pl_status *st);
/* Hands a result to the call that owns its sequence. */
void pl_call_accept(const pl_result *result);
/* Does nothing to a call that has already failed or is complete. */
void pl_call_fail(pl_call *call, const pl_status *cause);
void pl_call_free(pl_call *call);

/* While a call is pinned, its job and its choices stay where they are, so that a thread can work on them
 * without the lock. If it ends meanwhile, the last unpinning frees them. That returns false if the call has
 * failed, or has been released and must not be touched again. */
void pl_call_pin(pl_call *call);
bool pl_call_unpin(pl_call *call);
