/* forward.h: the one forward pass, for every family and back end. */
#pragma once

#include "worker/state.h"

/* Asks the device for one step, from its upload to the download of its results. If the step has masks, it
 * leaves out the samplers and the download, and does not read the masks. */
void pl_forward(pl_worker *w, const pl_batch *host_batch);
/* Asks for the rest of such a step, once its masks are written and the steps before it are done. */
void pl_forward_with_masks(pl_worker *w);
/* Records decode steps, where the back end can replay them. */
bool pl_forward_record(pl_worker *w);
/* Only asks for the operations of these layers, for the step that is on the device already. */
void pl_forward_layers(pl_worker *w, const pl_placed_layer *layers, uint32_t count);
