/* ring.h: how a product is divided among the blocks and warps of ring.cu's kernel. It is plain arithmetic.
 *
 * A warp makes 32 outputs. A team is warps that make different outputs from the same inputs, and it has a
 * ring of its own in shared memory. A block's teams share the depth by taking its stages in turn. Where that
 * leaves too few blocks to fill the card, several blocks share the depth too. */
#pragma once

#include "kernels/cuda/layout.h"

PL_BEGIN_C

#define PL_RING_OUTPUTS 32U   /* of a warp */
#define PL_RING_WARPS 8U      /* the most in a block */
#define PL_RING_FEW_ROWS 16U  /* the small tile, which is bound by memory */
#define PL_RING_MANY_ROWS 64U /* the large one, which is bound by the tensor cores */
#define PL_RING_FEW_COPIES 2U /* of 16 bytes of inputs, by a thread in a stage of the small tile */
#define PL_RING_MANY_WARPS 4U /* the fewest in a team of the large tile */
#define PL_RING_PADDING 4U    /* floats, which spread the rows of the sums over the banks */

/* The slots of a ring. All but one are being filled while that one is read. */
#define PL_RING_SLOTS(tile_rows) ((tile_rows) == PL_RING_FEW_ROWS ? 4U : 3U)

typedef struct {
    uint32_t capability, multiprocessors;
    uint32_t shared_bytes; /* the most for a block */
} pl_ring_card;

typedef struct {
    uint32_t tile_rows, rows, tiles; /* `rows` is the most that a tile will use */
    uint32_t outputs, stages;
    uint32_t weight_bytes;    /* of a warp's stage */
    uint32_t input_row_bytes; /* of a stage */
    bool scales_inputs;       /* each row has a float too */
    uint32_t most_warps, most_splits;
    size_t room_bytes; /* for the sums of blocks that share the depth */
    uint32_t counters; /* of their arrivals */
} pl_ring_work;

typedef struct {
    uint32_t team_warps, teams, splits;
    uint32_t output_blocks;
    uint32_t slots;
    uint32_t input_rows;  /* that a slot has room for */
    uint32_t input_bytes; /* in a slot; its warps' weights follow */
    uint32_t slot_bytes;
    uint32_t sum_rows;     /* that a team's sums have room for, when they take the rings' place */
    uint32_t shared_bytes; /* of a block */
} pl_ring_geometry;

pl_ring_geometry pl_ring_divide(const pl_ring_card *card, const pl_ring_work *work);

PL_END_C
