/* guide.h: holds one choice to its request's grammar and to its thinking budget, by saying which tokens may
 * come next. Only the step thread uses a guide once it has started, so a mask can be written without the
 * engine's lock.
 *     pl_guide *g = pl_guide_start(block, job, prompt);   // if pl_guide_bytes is not 0
 *     bool in_force = pl_guide_write_mask(g, mask);
 *     if (pl_guide_accept(g, token, &finish, st) && finish == PL_UNFINISHED) keep(token);
 *
 * The step that is to sample a token is already running when its mask is written. A choice for which there
 * is no token to allow therefore samples freely, and ends when that token comes back, without it. */
#pragma once

#include "coordinator/engine/job.h"
#include "coordinator/engine/splitter.h"

typedef struct pl_guide pl_guide;

/* The size of a guide for one of the prompt's choices, which is a multiple of 8. It is 0 if they need none.
 */
size_t pl_guide_bytes(const pl_job *job, size_t prompt);
pl_guide *pl_guide_start(void *block, const pl_job *job, size_t prompt);

/* Whether the steps that are formed from now on must wait for this choice's masks. */
bool pl_guide_wants_masks(const pl_guide *g);
/* Writes the mask of the next token, or returns false if any token will do. It may be asked for again. */
bool pl_guide_write_mask(pl_guide *g, uint32_t *mask);

/* Takes the token that was sampled, unless it sets `finish`: to PL_FINISH_STOP if the answer was complete
 * before it, or to PL_FINISH_LENGTH if the answer cannot be completed. It fails if the token broke its mask.
 */
bool pl_guide_accept(pl_guide *g, int32_t token, pl_finish *finish, pl_status *st);

/* Follows the reasoning by what the decoder released for that token and what it holds, under a budget. */
bool pl_guide_reads_text(const pl_guide *g);
void pl_guide_read_text(pl_guide *g, pl_slice text, pl_slice held);

/* Lets a stop string end the answer only if what is left of it is valid, given the tokens accepted so far. */
pl_stop_gate pl_guide_stop_gate(pl_guide *g);
/* Lets through just the stop string that the first gate did, when the last token is decoded again. */
pl_stop_gate pl_guide_final_stop_gate(pl_guide *g);
