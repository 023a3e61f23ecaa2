/* slots.h: tracks who holds each slot of the state pool, and which prefix's state the saved ones have. It
 * deals in indices, never in device memory. The pool lives in the arena given to pl_slots_carve.
 *     uint32_t slot = pl_slots_take(slots, kind);    // a step then writes it
 *     pl_slots_publish(slots, slot, page, step);     // it has the state after that page of the main pool
 *     pl_slots_drop(slots, slot);                    // it can still be found, until it is taken again
 * A state is found by the main page at whose end it was saved, so it has that page's scope and prefix, and
 * goes when the page does. saving.h decides which states are saved, and of what kind they are. */
#pragma once

#include <sys/queue.h>

#include "coordinator/scheduler/pages.h"

#define PL_NO_SLOT UINT32_MAX

/* Why a state is kept, from the least reason to the most. */
typedef enum {
    PL_UNSAVED_STATE,    /* a sequence's own, or none */
    PL_SUPERSEDED_STATE, /* a later state on the same path serves instead */
    /* The minor kinds save some work if they last. */
    PL_PROGRESS_STATE, /* as far as a sequence has come */
    PL_OPENING_STATE,  /* at the end of the first of several prompts that each extended the last */
    /* The major kinds bound what a request computes again. */
    PL_PROMPT_STATE, /* just before the end of a prompt */
    PL_SHARED_STATE, /* where prompts part */
} pl_state_kind;

typedef struct pl_state_slot {
    TAILQ_ENTRY(pl_state_slot) link; /* while nobody holds it */
    pl_state_kind kind;
    uint32_t holders;
    uint32_t page;       /* after which it has the state, or PL_NO_PAGE if it is not published */
    uint64_t ready_step; /* the first in which other sequences may read it */
} pl_state_slot;

typedef enum { PL_SPARE_SLOTS, PL_MINOR_SLOTS, PL_MAJOR_SLOTS, PL_SLOT_CLASSES } pl_slot_class;

typedef struct {
    pl_state_slot *slots; /* [count] */
    uint32_t *after_page; /* [page_count]: the slot with the state after each main page, or PL_NO_SLOT */
    uint32_t count;       /* 0 in a model without recurrent state */
    uint32_t page_count;
    uint32_t free_count;  /* slots that nobody holds, published or not */
    uint32_t saved_count; /* slots that are published, held or not */
    struct {
        TAILQ_HEAD(, pl_state_slot) list; /* the next to be taken comes first */
        uint32_t count;
    } *free; /* [PL_SLOT_CLASSES] */
} pl_slots;

/* Lays the pool out, and frees every slot unless `a` only counts. */
void pl_slots_carve(pl_arena *a, uint32_t count, uint32_t page_count, pl_slots *pool);

void pl_slots_forget(pl_slots *pool);                     /* every saved state; nobody may hold a slot */
void pl_slots_forget_page(pl_slots *pool, uint32_t page); /* the main page has lost its contents */

/* Holds a free slot for a state of that kind. There must be one. Empty slots go first, then superseded
 * states, and then the least recently used, of which minor states keep at most a third. */
uint32_t pl_slots_take(pl_slots *pool, pl_state_kind kind);
void pl_slots_hold(pl_slots *pool, uint32_t slot); /* a published slot, which others may hold too */
void pl_slots_drop(pl_slots *pool, uint32_t slot);

/* The page must have no state yet. */
void pl_slots_publish(pl_slots *pool, uint32_t slot, uint32_t page, uint64_t ready_step);
/* Changes a published state's kind, and counts that as a use. */
void pl_slots_mark(pl_slots *pool, uint32_t slot, pl_state_kind kind);

static inline uint32_t pl_slots_find(const pl_slots *pool, uint32_t page) {
    return page == PL_NO_PAGE ? PL_NO_SLOT : pool->after_page[page];
}
