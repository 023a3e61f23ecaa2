/* handle.h: the objects that the doubles hand out, kept in a list so that a stale or foreign one is caught.
 *     *event = pl_emu_handle_new("event", sizeof **event);   // zeroed
 *     pl_emu_handle_check("event", event);
 *     pl_emu_handle_free("event", event); */
#pragma once

#include <stdbool.h>
#include <stddef.h>

void *pl_emu_handle_new(const char *kind, size_t bytes);
void pl_emu_handle_check(const char *kind, const void *handle);
void pl_emu_handle_free(const char *kind, void *handle);
