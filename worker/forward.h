/* forward.h: the one forward pass, for every family and back end. */
#pragma once

#include "worker/state.h"

/* Asks the device for one step, from its upload to the download of its results. */
void pl_forward(pl_worker *w, const pl_batch *host_batch);
/* Records decode steps, where the back end can replay them. */
bool pl_forward_record(pl_worker *w);
/* Only asks for the operations of these layers, for the step that is on the device already. */
void pl_forward_layers(pl_worker *w, const pl_placed_layer *layers, uint32_t count);
