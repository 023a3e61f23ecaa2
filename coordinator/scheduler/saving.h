/* saving.h: gives a span its slots, and decides where a sequence saves its recurrent state. Private to the
 * scheduler. Without a state pool, every function here does nothing.
 *
 * State cannot be rewound, so a cached prefix is of use only up to a page after which a state was saved. A
 * span saves at most one, and only if a slot is free, so saving never holds a sequence up for long.
 *     pl_saving_start_from(...);                       // if it has passed over cached pages
 *     rows = pl_saving_limit_rows(..., rows);          // then they are added to the step
 *     pl_saving_note_rows(...);
 *     pl_saving_save_progress(...);                    // once the step is full
 *     pl_saving_settle(...);                           // before the next step
 * A sequence holds every slot that its span names until it settles, so no other span of the step can be
 * given one of them. */
#pragma once

#include "coordinator/scheduler/sequence.h"
#include "coordinator/scheduler/step.h"

/* Acts on what pl_sequence_skip_cached found. */
void pl_saving_start_from(pl_sequence *seq, pl_pools *pools, pl_cache_match match);

/* How many of its next `rows` the sequence should add to the step. */
uint32_t pl_saving_limit_rows(const pl_sequence *seq, const pl_pools *pools, const pl_step *step,
                              uint32_t rows);
/* It has added rows from `first_position` on, and has published their pages. */
void pl_saving_note_rows(pl_sequence *seq, pl_pools *pools, const pl_step *step, uint32_t first_position);
void pl_saving_save_progress(pl_pools *pools, const pl_step *step);
/* Lets go of the slots that its last span needed. Its pages must have been merged. */
void pl_saving_settle(pl_sequence *seq, pl_pools *pools);
