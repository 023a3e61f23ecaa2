#include "kernels/cuda/ring.h"

#include "common/base/size.h"

enum { ASYNC_COPY_CAPABILITY = 80, RESERVED_SHARED_BYTES = 1024, WARP = 32, PIECE_BYTES = 16 };

static uint32_t cover(uint32_t n, uint32_t unit) {
    return (uint32_t)pl_ceil_div(n, unit);
}

static size_t sums_bytes(const pl_ring_geometry *g) {
    return sizeof(float) * g->sum_rows * (g->team_warps * PL_RING_OUTPUTS + PL_RING_PADDING);
}

/* Describes a block of one team. */
static pl_ring_geometry one_team(const pl_ring_card *card, const pl_ring_work *w, uint32_t warps) {
    pl_ring_geometry g = {.team_warps = warps,
                          .teams = 1,
                          .output_blocks = cover(w->outputs, warps * PL_RING_OUTPUTS),
                          /* A copy that is not asynchronous gains nothing from being far ahead. */
                          .slots = card->capability < ASYNC_COPY_CAPABILITY ? 2 : PL_RING_SLOTS(w->tile_rows),
                          .input_rows = w->rows <= 8 ? w->rows : cover(w->rows, 16) * 16,
                          .sum_rows = cover(w->rows, 8) * 8};
    g.input_bytes = g.input_rows * w->input_row_bytes + (w->scales_inputs ? w->tile_rows * 4 : 0);
    g.slot_bytes = g.input_bytes + warps * w->weight_bytes;
    g.shared_bytes = (uint32_t)PL_MAX((size_t)g.slots * g.slot_bytes, sums_bytes(&g));
    return g;
}

/* Every team reads all of the inputs from L2, so a team grows with the rows. The small tile's then come to at
 * most half as many bytes as its weights. The large tile doubles its team if the card is filled even so. */
static pl_ring_geometry choose_team(const pl_ring_card *card, const pl_ring_work *w) {
    if (w->tile_rows == PL_RING_FEW_ROWS) {
        uint32_t warps = 1;
        while (warps * WARP * PL_RING_FEW_COPIES * PIECE_BYTES < w->rows * w->input_row_bytes) warps *= 2;
        return one_team(card, w, warps);
    }
    pl_ring_geometry wide = one_team(card, w, PL_RING_WARPS);
    bool fills = (uint64_t)4 * w->tiles * wide.output_blocks >= (uint64_t)3 * card->multiprocessors;
    bool is_even = w->outputs % (PL_RING_WARPS * PL_RING_OUTPUTS) == 0 || wide.output_blocks >= 8;
    return fills && is_even && wide.shared_bytes <= card->shared_bytes
               ? wide
               : one_team(card, w, PL_RING_MANY_WARPS);
}

pl_ring_geometry pl_ring_divide(const pl_ring_card *card, const pl_ring_work *w) {
    enum { FEWEST_STAGES = 2 }; /* for a team, below which adding up costs more than sharing saves */
    pl_ring_geometry g = choose_team(card, w);
    uint64_t blocks = (uint64_t)w->tiles * g.output_blocks;

    /* Half of the shared memory leaves room for a second block, which may be of the next kernel. A large tile
     * that is alone on its multiprocessor takes it all, since teams add up their sums faster than blocks. */
    bool is_alone = w->tile_rows == PL_RING_MANY_ROWS && blocks <= card->multiprocessors;
    uint32_t budget = is_alone ? card->shared_bytes : (card->shared_bytes - RESERVED_SHARED_BYTES) / 2;
    g.teams =
        PL_MIN(PL_MIN(w->most_warps / g.team_warps, budget / g.shared_bytes), w->stages / FEWEST_STAGES);
    g.teams = PL_MAX(g.teams, 1U);
    g.shared_bytes *= g.teams;

    uint64_t splits = PL_MIN(card->multiprocessors, w->room_bytes / sums_bytes(&g)) / blocks;
    splits = PL_MIN(splits, PL_MIN(w->stages / (g.teams * FEWEST_STAGES), w->most_splits));
    g.splits = splits < 2 || blocks > w->counters ? 1 : cover(w->stages, cover(w->stages, (uint32_t)splits));
    return g;
}
