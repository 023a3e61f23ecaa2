/* memory.h: large blocks of memory, and filling and copying them with all of a rank's threads.
 *     void *block = pl_map_block(pool, bytes, st);  ...  pl_unmap_block(block, bytes); */
#pragma once

#include <stddef.h>

#include "kernels/cpu/thread_pool.h"

/* Zeros, in huge pages where the system gives them. The pool's threads touch every page, which puts it on
 * their NUMA node and shows a shortage now. */
void *pl_map_block(pl_thread_pool *pool, size_t bytes, pl_status *st);
void pl_unmap_block(void *block, size_t bytes); /* takes NULL */

void pl_fill_together(pl_thread_pool *pool, void *to, uint8_t byte, size_t bytes);
void pl_copy_together(pl_thread_pool *pool, void *to, const void *from, size_t bytes);
