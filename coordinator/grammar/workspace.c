#include "coordinator/grammar/workspace.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "coordinator/grammar/derivative.h"
#include "coordinator/grammar/tries.h"

/* A stream adds about four states for each token, so each runs for some thirty before all is forgotten. */
enum {
    LEAST_STATES = 8192,
    MOST_STATES = 32768,
    STATES_PER_STREAM = 128,
    STATES_PER_MASK = 64,
    NODES_PER_STATE = 8,
    WORDS_PER_STATE = 32,
};

static size_t lay_out(void *block, size_t size, uint32_t token_count, uint32_t streams, pl_workspace *w) {
    uint32_t states = LEAST_STATES;
    while (states < MOST_STATES && states / STATES_PER_STREAM < streams) states *= 2;
    w->max_states = states;
    w->max_masks = states / STATES_PER_MASK;
    pl_arena a = {.base = block, .size = size};
    pl_take(&a, 1, sizeof *w);
    pl_store_carve(&a, (pl_store_size){.nodes = states * NODES_PER_STATE, .words = states * WORDS_PER_STATE},
                   &w->store);
    w->rows = pl_take(&a, states, sizeof *w->rows);
    w->states = pl_take(&a, states, sizeof *w->states);
    w->state_slots = pl_take(&a, 2 * (size_t)states, sizeof *w->state_slots);
    w->masks = pl_take(&a, w->max_masks * pl_ceil_div(token_count, 32), sizeof *w->masks);
    w->mask_states = pl_take(&a, w->max_masks, sizeof *w->mask_states);
    w->spare_matcher = pl_take(&a, PL_MAX_MATCHER_BYTES, 1);
    return a.used;
}

size_t pl_workspace_host_bytes(uint32_t token_count, uint32_t streams) {
    return lay_out(NULL, 0, token_count, streams, &(pl_workspace){0});
}

pl_workspace *pl_workspace_create(const pl_vocabulary *vocabulary, uint32_t streams, pl_status *st) {
    uint32_t token_count = vocabulary ? vocabulary->token_count : 0;
    size_t bytes = pl_workspace_host_bytes(token_count, streams);
    pl_workspace *w = aligned_alloc(PL_ARENA_ALIGN, bytes);
    if (!w) {
        pl_fail_memory(st);
        return NULL;
    }
    *w = (pl_workspace){.vocabulary = vocabulary, .bytes = bytes};
    lay_out(w, bytes, token_count, streams, w);
    memset(w->rows[PL_DEAD_STATE], 0, sizeof *w->rows);
    w->states[PL_DEAD_STATE] = (pl_state_info){.term = PL_NOTHING};
    pl_workspace_forget(w);
    return w;
}

void pl_workspace_free(pl_workspace *w) {
    if (!w) return;
    pl_arena_forget(w, w->bytes);
    free(w);
}

void pl_workspace_forget(pl_workspace *w) {
    static atomic_uint_fast64_t epochs_ever;
    w->epoch = ++epochs_ever;
    pl_store_clear(&w->store);
    w->state_count = PL_DEAD_STATE + 1;
    memset(w->state_slots, 0, 2 * (size_t)w->max_states * sizeof *w->state_slots);
    memset(w->mask_states, 0, w->max_masks * sizeof *w->mask_states);
}

pl_state pl_state_of(pl_workspace *w, pl_term term) {
    if (term == PL_NOTHING || w->store.trouble) return PL_DEAD_STATE;
    uint64_t owner = w->store.grammar->serial;
    pl_state *slot;
    for (uint64_t at = pl_mix64(owner << 32 ^ term); *(slot = &w->state_slots[at & (2 * w->max_states - 1)]);
         at++)
        if (w->states[*slot].term == term && w->states[*slot].owner == owner) return *slot;
    if (w->state_count == w->max_states) {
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
