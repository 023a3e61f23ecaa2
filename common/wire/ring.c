#include "common/wire/ring.h"

#include <sys/eventfd.h>

#include "common/base/size.h"

typedef struct {
    pl_counter events; /* the next three together, so that a reader has one thing to wait on */
    pl_counter published, amended, interrupts, retired;
    size_t slot_bytes;
    uint32_t slots, readers;
    uint32_t releases[PL_RING_MAX_SLOTS];
} ring_header;

_Static_assert(sizeof(ring_header) <= PL_RING_ALIGN, "the header has one page");

static ring_header *header_of(const pl_ring *r) {
    return r->memory.base;
}

size_t pl_ring_bytes(uint32_t slots, size_t slot_bytes) {
    return pl_add(PL_RING_ALIGN, pl_mul(slots, pl_round_up(slot_bytes, PL_RING_ALIGN)));
}

bool pl_ring_create(pl_ring *r, const char *name, uint32_t slots, size_t slot_bytes, uint32_t readers,
                    pl_status *st) {
    PL_ASSERT(slots > 0 && slots <= PL_RING_MAX_SLOTS && (slots & (slots - 1)) == 0);
    r->doorbell = -1;
    if (!pl_shared_create(&r->memory, name, pl_ring_bytes(slots, slot_bytes), st)) return false;
    *header_of(r) = (ring_header){
        .slot_bytes = pl_round_up(slot_bytes, PL_RING_ALIGN), .slots = slots, .readers = readers};
    return true;
}

bool pl_ring_attach(pl_ring *r, int fd, int doorbell, pl_status *st) {
    r->doorbell = doorbell;
    return pl_shared_attach(&r->memory, fd, st);
}

void pl_ring_free(pl_ring *r) {
    pl_shared_free(&r->memory);
}

void *pl_ring_slot(const pl_ring *r, uint32_t entry) {
    const ring_header *h = header_of(r);
    return (char *)r->memory.base + PL_RING_ALIGN + (entry % h->slots) * h->slot_bytes;
}

uint32_t pl_ring_published(const pl_ring *r) {
    return pl_counter_read(&header_of(r)->published);
}

uint32_t pl_ring_retired(const pl_ring *r) {
    return pl_counter_read(&header_of(r)->retired);
}

uint32_t pl_ring_interrupts(const pl_ring *r) {
    return pl_counter_read(&header_of(r)->interrupts);
}

bool pl_ring_has_room(const pl_ring *r) {
    return pl_ring_published(r) - pl_ring_retired(r) < header_of(r)->slots;
}

void pl_ring_publish(pl_ring *r) {
    pl_counter_advance(&header_of(r)->published);
    pl_counter_advance(&header_of(r)->events);
}

void pl_ring_amend(pl_ring *r) {
    pl_counter_advance(&header_of(r)->amended);
    pl_counter_advance(&header_of(r)->events);
}

void pl_ring_interrupt(pl_ring *r) {
    pl_counter_advance(&header_of(r)->interrupts);
    pl_counter_advance(&header_of(r)->events);
}

static bool wait_for(pl_ring *r, const pl_counter *written, uint32_t number, uint32_t interrupts_seen,
                     int64_t spin_ns, int64_t deadline_ns) {
    ring_header *h = header_of(r);
    for (;;) {
        uint32_t events = pl_counter_read(&h->events);
        /* This is read first. If a rank saw an interrupt without the entry before it, the ranks would run
         * different steps. */
        uint32_t interrupts = pl_ring_interrupts(r);
        if (pl_counter_reached(written, number + 1)) return true;
        if (interrupts != interrupts_seen || !pl_counter_wait(&h->events, events + 1, spin_ns, deadline_ns))
            return false;
    }
}

bool pl_ring_wait(pl_ring *r, uint32_t entry, uint32_t interrupts_seen, int64_t spin_ns,
                  int64_t deadline_ns) {
    return wait_for(r, &header_of(r)->published, entry, interrupts_seen, spin_ns, deadline_ns);
}

bool pl_ring_wait_for_amendment(pl_ring *r, uint32_t amendment, uint32_t interrupts_seen, int64_t spin_ns,
                                int64_t deadline_ns) {
    return wait_for(r, &header_of(r)->amended, amendment, interrupts_seen, spin_ns, deadline_ns);
}

void pl_ring_release(pl_ring *r, uint32_t entry) {
    ring_header *h = header_of(r);
    uint32_t *releases = &h->releases[entry % h->slots];
    if (__atomic_add_fetch(releases, 1, __ATOMIC_ACQ_REL) < h->readers) return;
    __atomic_store_n(releases, 0, __ATOMIC_RELAXED);
    pl_counter_advance(&h->retired);
    eventfd_write(r->doorbell, 1);
}
