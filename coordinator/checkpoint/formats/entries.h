/* entries.h: how the reader of a format fills a pl_contents.
 *     if (!pl_entries_reserve(file, contents, count, st)) return false;
 *     for (each tensor) fill(pl_entries_add(contents, name, length)); */
#pragma once

#include "coordinator/checkpoint/formats/contents.h"

/* Call it once. A count that no real file has is reported as damage to `f`. */
bool pl_entries_reserve(const pl_file *f, pl_contents *c, uint64_t count, pl_status *st);

/* Takes one of the reserved entries, and gives it a copy of the name. Returns NULL if memory runs out. */
pl_entry *pl_entries_add(pl_contents *c, const char *name, size_t length);

void pl_entries_sort_by_offset(pl_contents *c);
