/* image.h: copies terms out of a store, as an array of nodes and one of words. That is the form of a finished
 * grammar, and of a matcher's state.
 *     pl_store_size size = pl_image_collect(s, root, PL_EVERY_TERM);
 *     pl_term root_in_image = pl_image_write(s, root, size.nodes, PL_LOCAL, nodes, words); */
#pragma once

#include "coordinator/grammar/store.h"

typedef enum { PL_EVERY_TERM, PL_LIVE_TERMS } pl_image_content;

/* Lists in `visited` the local terms that `root` reaches, each after its children, except in a cycle. */
pl_store_size pl_image_collect(pl_store *s, pl_term root, pl_image_content content);

/* Writes what was just collected. The nodes are named from `first` on, and a term that was left out becomes
 * PL_NOTHING. Returns the root's new name. */
pl_term pl_image_write(const pl_store *s, pl_term root, uint32_t count, pl_term first, pl_node *nodes,
                       uint32_t *words);

/* Interns an image whose nodes were named from PL_LOCAL on, and which has no rule of its own. */
pl_term pl_image_read(pl_store *s, pl_term root, uint32_t count, const pl_node *nodes, const uint32_t *words);
