/* ring.h: a ring of slots in shared memory, which the coordinator writes and every rank reads. It carries
 * weights during the load and steps afterwards. Entries are numbered from 0, and the numbers wrap.
 *     writer: if (pl_ring_has_room(r)) { fill(pl_ring_slot(r, pl_ring_published(r))); pl_ring_publish(r); }
 *     reader: if (pl_ring_wait(r, n, ...)) { use(pl_ring_slot(r, n)); pl_ring_release(r, n++); }
 * Readers wait on a futex. The writer polls a descriptor, the doorbell, since it also watches for deaths. */
#pragma once

#include "common/base/wait.h"
#include "common/wire/shared.h"

#define PL_RING_MAX_SLOTS 64
#define PL_RING_ALIGN ((size_t)4096) /* of slots; enough for direct I/O */

typedef struct {
    pl_shared memory;
    int doorbell; /* a reader's; borrowed */
} pl_ring;

size_t pl_ring_bytes(uint32_t slots, size_t slot_bytes);
/* `slots` is a power of two. */
bool pl_ring_create(pl_ring *r, const char *name, uint32_t slots, size_t slot_bytes, uint32_t readers,
                    pl_status *st);
/* `doorbell` is an eventfd, which is rung whenever an entry retires. */
bool pl_ring_attach(pl_ring *r, int fd, int doorbell, pl_status *st);
void pl_ring_free(pl_ring *r);

void *pl_ring_slot(const pl_ring *r, uint32_t entry);

uint32_t pl_ring_published(const pl_ring *r);
uint32_t pl_ring_retired(const pl_ring *r); /* entries that every reader has released */
bool pl_ring_has_room(const pl_ring *r);
void pl_ring_publish(pl_ring *r);
/* Announces the late part of an entry that is published, such as a step's masks. An entry says for itself
 * whether it has one. Amendments come in the order of their entries, and are numbered from 0 among
 * themselves. */
void pl_ring_amend(pl_ring *r);
/* Wakes the readers without an entry, so that they look at their sockets. */
void pl_ring_interrupt(pl_ring *r);
uint32_t pl_ring_interrupts(const pl_ring *r);

/* True once `entry` is published. False at the deadline, or once the interrupts differ from
 * `interrupts_seen`. */
bool pl_ring_wait(pl_ring *r, uint32_t entry, uint32_t interrupts_seen, int64_t spin_ns, int64_t deadline_ns);
/* The same for an amendment. */
bool pl_ring_wait_for_amendment(pl_ring *r, uint32_t amendment, uint32_t interrupts_seen, int64_t spin_ns,
                                int64_t deadline_ns);
void pl_ring_release(pl_ring *r, uint32_t entry); /* in order */
