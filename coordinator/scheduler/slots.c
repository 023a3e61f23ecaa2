#include "coordinator/scheduler/slots.h"

#include "common/base/status.h"

enum { MINOR_PARTS = 3 };

static pl_slot_class class_of(pl_state_kind kind) {
    return kind >= PL_PROMPT_STATE     ? PL_MAJOR_SLOTS
           : kind >= PL_PROGRESS_STATE ? PL_MINOR_SLOTS
                                       : PL_SPARE_SLOTS;
}

static void enter_list(pl_slots *pool, pl_state_slot *s) {
    if (s->page == PL_NO_PAGE) {
        s->kind = PL_UNSAVED_STATE;
        TAILQ_INSERT_HEAD(&pool->free[PL_SPARE_SLOTS].list, s, link);
    } else {
        TAILQ_INSERT_TAIL(&pool->free[class_of(s->kind)].list, s, link);
    }
    pool->free[class_of(s->kind)].count++;
    pool->free_count++;
}

void pl_slots_hold(pl_slots *pool, uint32_t slot) {
    pl_state_slot *s = &pool->slots[slot];
    if (s->holders++ > 0) return;
    TAILQ_REMOVE(&pool->free[class_of(s->kind)].list, s, link);
    pool->free[class_of(s->kind)].count--;
    pool->free_count--;
}

void pl_slots_drop(pl_slots *pool, uint32_t slot) {
    pl_state_slot *s = &pool->slots[slot];
    PL_ASSERT(s->holders > 0);
    if (--s->holders == 0) enter_list(pool, s);
}

void pl_slots_forget(pl_slots *pool) {
    if (!pool->slots) return;
    for (pl_slot_class i = 0; i < PL_SLOT_CLASSES; i++) {
        TAILQ_INIT(&pool->free[i].list);
        pool->free[i].count = 0;
    }
    pool->free_count = pool->saved_count = 0;
    for (uint32_t slot = pool->count; slot-- > 0;) {
        pool->slots[slot] = (pl_state_slot){.page = PL_NO_PAGE};
        enter_list(pool, &pool->slots[slot]);
    }
    for (uint32_t page = 0; page < pool->page_count; page++) pool->after_page[page] = PL_NO_SLOT;
}

void pl_slots_carve(pl_arena *a, uint32_t count, uint32_t page_count, pl_slots *pool) {
    *pool = (pl_slots){.count = count, .page_count = page_count};
    if (count == 0) return;
    pool->slots = pl_take(a, count, sizeof *pool->slots);
    pool->after_page = pl_take(a, page_count, sizeof *pool->after_page);
    pool->free = pl_take(a, PL_SLOT_CLASSES, sizeof *pool->free);
    pl_slots_forget(pool);
}

void pl_slots_forget_page(pl_slots *pool, uint32_t page) {
    uint32_t slot = pool->count > 0 ? pl_slots_find(pool, page) : PL_NO_SLOT;
    if (slot == PL_NO_SLOT) return;
    pl_slots_hold(pool, slot);
    pool->after_page[page] = PL_NO_SLOT;
    pool->slots[slot].page = PL_NO_PAGE;
    pool->saved_count--;
    pl_slots_drop(pool, slot);
}

static pl_slot_class class_to_evict(const pl_slots *pool, pl_state_kind newcomer) {
    if (pool->free[PL_SPARE_SLOTS].count > 0) return PL_SPARE_SLOTS;
    uint32_t minor = pool->free[PL_MINOR_SLOTS].count,
             wanted = minor + (class_of(newcomer) == PL_MINOR_SLOTS);
    return minor > 0 && wanted * MINOR_PARTS > pool->free_count ? PL_MINOR_SLOTS : PL_MAJOR_SLOTS;
}

uint32_t pl_slots_take(pl_slots *pool, pl_state_kind kind) {
    PL_ASSERT(pool->free_count > 0);
    pl_state_slot *s = TAILQ_FIRST(&pool->free[class_to_evict(pool, kind)].list);
    uint32_t slot = (uint32_t)(s - pool->slots);
    pl_slots_hold(pool, slot);
    pl_slots_forget_page(pool, s->page);
    s->kind = kind;
    return slot;
}

void pl_slots_publish(pl_slots *pool, uint32_t slot, uint32_t page, uint64_t ready_step) {
    pl_state_slot *s = &pool->slots[slot];
    PL_ASSERT(s->holders == 1 && s->page == PL_NO_PAGE && pool->after_page[page] == PL_NO_SLOT);
    s->page = page;
    s->ready_step = ready_step;
    pool->after_page[page] = slot;
    pool->saved_count++;
}

void pl_slots_mark(pl_slots *pool, uint32_t slot, pl_state_kind kind) {
    pl_slots_hold(pool, slot);
    pool->slots[slot].kind = kind;
    pl_slots_drop(pool, slot);
}
