#include "coordinator/grammar/workspace.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "coordinator/grammar/derivative.h"
#include "coordinator/grammar/tries.h"

#define CAPACITY ((pl_store_size){.nodes = 1U << 16, .words = 1U << 18})

enum { STATE_SLOTS = 2 * PL_MAX_STATES };

static size_t lay_out(void *block, size_t size, uint32_t token_count, pl_workspace *w) {
    pl_arena a = {.base = block, .size = size};
    pl_take(&a, 1, sizeof *w);
    pl_store_carve(&a, CAPACITY, &w->store);
    w->rows = pl_take(&a, PL_MAX_STATES, sizeof *w->rows);
    w->states = pl_take(&a, PL_MAX_STATES, sizeof *w->states);
    w->state_slots = pl_take(&a, STATE_SLOTS, sizeof *w->state_slots);
    w->masks = pl_take(&a, PL_KEPT_MASKS * pl_ceil_div(token_count, 32), sizeof *w->masks);
    w->spare_matcher = pl_take(&a, PL_MAX_MATCHER_BYTES, 1);
    return a.used;
}

size_t pl_workspace_host_bytes(uint32_t token_count) {
    return lay_out(NULL, 0, token_count, &(pl_workspace){0});
}

static uint32_t token_count_of(const pl_vocabulary *v) {
    return v ? v->token_count : 0;
}

pl_workspace *pl_workspace_create(const pl_vocabulary *vocabulary, pl_status *st) {
    size_t bytes = pl_workspace_host_bytes(token_count_of(vocabulary));
    pl_workspace *w = aligned_alloc(PL_ARENA_ALIGN, bytes);
    if (!w) {
        pl_fail_memory(st);
        return NULL;
    }
    *w = (pl_workspace){.vocabulary = vocabulary};
    lay_out(w, bytes, token_count_of(vocabulary), w);
    memset(w->rows[PL_DEAD_STATE], 0, sizeof *w->rows);
    w->states[PL_DEAD_STATE] = (pl_state_info){.term = PL_NOTHING};
    pl_workspace_forget(w);
    return w;
}

void pl_workspace_free(pl_workspace *w) {
    if (!w) return;
    pl_arena_forget(w, pl_workspace_host_bytes(token_count_of(w->vocabulary)));
    free(w);
}

void pl_workspace_forget(pl_workspace *w) {
    static atomic_uint_fast64_t epochs_ever;
    w->epoch = ++epochs_ever;
    pl_store_clear(&w->store);
    w->state_count = PL_DEAD_STATE + 1;
    memset(w->state_slots, 0, STATE_SLOTS * sizeof *w->state_slots);
    memset(w->mask_states, 0, sizeof w->mask_states);
}

pl_state pl_state_of(pl_workspace *w, pl_term term) {
    if (term == PL_NOTHING || w->store.trouble) return PL_DEAD_STATE;
    uint64_t owner = w->store.grammar->serial;
    pl_state *slot;
    for (uint64_t at = pl_mix64(owner << 32 ^ term); *(slot = &w->state_slots[at % STATE_SLOTS]); at++)
        if (w->states[*slot].term == term && w->states[*slot].owner == owner) return *slot;
    if (w->state_count == PL_MAX_STATES) {
        pl_store_fail(&w->store, PL_STORE_FULL);
        return PL_DEAD_STATE;
    }
    *slot = (pl_state)w->state_count++;
    w->states[*slot] = (pl_state_info){.owner = owner, .term = term};
    memset(w->rows[*slot], UINT8_MAX, sizeof *w->rows);
    return *slot;
}

/* Sets of bytes are mostly a few long runs. */
static void fill_row(pl_state *row, uint64_t bits, pl_state next) {
    while (bits) {
        int start = __builtin_ctzll(bits);
        uint64_t past_run = bits + (UINT64_C(1) << start);
        int end = past_run ? __builtin_ctzll(past_run) : 64;
        for (int i = start; i < end; i++) row[i] = next;
        bits &= past_run;
    }
}

pl_state pl_learn_next_state(pl_workspace *w, pl_state state, uint8_t byte) {
    pl_byte_set same;
    pl_state next = pl_state_of(w, pl_derive(&w->store, w->states[state].term, byte, PL_PRUNED, &same));
    for (size_t i = 0; i < PL_BYTE_SET_WORDS; i++) fill_row(w->rows[state] + 64 * i, same.words[i], next);
    return next;
}
