/* shared.h: memory that the coordinator shares with its workers. It is a memfd, so it needs no room in
 * /dev/shm and vanishes with the last process that holds it. A zeroed pl_shared holds nothing. */
#pragma once

#include <stddef.h>

#include "common/base/status.h"

typedef struct {
    void *base; /* page-aligned, and zeroed at first */
    size_t bytes;
    int fd;
} pl_shared;

/* Every page is backed at once, so that a shortage shows here and not as a SIGBUS later. */
bool pl_shared_create(pl_shared *s, const char *name, size_t bytes, pl_status *st);
bool pl_shared_attach(pl_shared *s, int fd, pl_status *st); /* owns `fd`, also on failure */
void pl_shared_free(pl_shared *s);
