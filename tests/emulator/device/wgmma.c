#include "tests/emulator/device/wgmma.h"

#include <string.h>

#include "tests/emulator/core/memory.h"
#include "tests/emulator/core/report.h"
#include "tests/emulator/core/settings.h"
#include "tests/emulator/device/block.h"
#include "tests/emulator/device/mbarrier.h"
#include "tests/emulator/device/widen.h"

enum { GROUP_WARPS = 4, WARP_ROWS = 16, MOST = 256, MOST_IN_FLIGHT = 4, SWIZZLED_BYTES = 128 };

typedef struct {
    pl_emu_wgmma of_lane[PL_EMU_WARP];
    uint64_t digest; /* of the operands */
    float sums[WARP_ROWS][MOST];
} warp_product;

static struct {
    warp_product queue[MOST_IN_FLIGHT];
    uint32_t started, ended;
} warps[PL_EMU_MAX_THREADS / PL_EMU_WARP];

static bool needs_fence[PL_EMU_MAX_THREADS];

static size_t element_bytes(const pl_emu_wgmma *p) {
    return p->dtype == PL_E4M3 ? 1 : 2;
}

static void check_tile(const void *tile, size_t bytes) {
    pl_emu_check_aligned("a tile", tile, PL_EMU_TILE_ALIGNMENT);
    pl_emu_check_shared("a tile's start", tile);
    pl_emu_check_shared("a tile's end", (const char *)tile + bytes - 16);
}

/* The swizzle is one of addresses: bits 7 to 9 flip bits 4 to 6. */
static float tile_element(const pl_emu_wgmma *p, const float *wide, const char *tile, size_t rows, size_t row,
                          size_t column) {
    size_t byte = column * element_bytes(p);
    size_t offset = (byte / SWIZZLED_BYTES * rows + row) * SWIZZLED_BYTES + byte % SWIZZLED_BYTES;
    const char *place = tile + (offset ^ (offset >> 7 & 7) << 4);
    return wide ? wide[*(const uint16_t *)place] : pl_fp8_to_f32((uint8_t)*place);
}

/* The row and column of a lane's i'th sum, which are also those of its i'th element of `a`. */
static size_t row_of(size_t lane, size_t i) {
    return lane / 4 + i / 2 % 2 * 8;
}

static size_t column_of(size_t lane, size_t i) {
    return i / 4 * 8 + lane % 4 * 2 + i % 2;
}

static uint64_t add_to_digest(uint64_t digest, const void *data, size_t bytes) {
    for (size_t i = 0; i < bytes / 4; i++) digest += ((const uint32_t *)data)[i] * (2 * i + 1);
    return digest * 0x9E3779B97F4A7C15U;
}

static uint64_t digest_of(const warp_product *w) {
    const pl_emu_wgmma *p = w->of_lane;
    uint64_t digest = add_to_digest(0, p->b, element_bytes(p) * p->columns * p->depth);
    if (!p->from_registers) return add_to_digest(digest, p->a, element_bytes(p) * 64 * p->depth);
    for (size_t lane = 0; lane < PL_EMU_WARP; lane++) digest = add_to_digest(digest, p[lane].a, p->depth);
    return digest;
}

static void multiply(warp_product *w, size_t first_row) {
    static float a[WARP_ROWS][MOST], b[MOST][MOST];
    const pl_emu_wgmma *p = w->of_lane;
    const float *wide = p->dtype == PL_E4M3 ? NULL : pl_emu_widening_table(p->dtype);
    if (p->from_registers && !wide)
        pl_emu_violation("only a 16-bit operand of wgmma may come from registers");
    for (size_t lane = 0; lane < PL_EMU_WARP; lane++) {
        for (size_t i = 0; i < p->depth / 2; i++) {
            size_t row = row_of(lane, i), k = column_of(lane, i);
            a[row][k] = p->from_registers ? wide[((const uint16_t *)p[lane].a)[i]]
                                          : tile_element(p, wide, p->a, 64, first_row + row, k);
        }
        for (size_t i = 0; i < p->columns / 2; i++)
            w->sums[row_of(lane, i)][column_of(lane, i)] = p->adds ? p[lane].sums[i] : 0;
    }
    for (size_t k = 0; k < p->depth; k++)
        for (size_t n = 0; n < p->columns; n++)
            b[k][n] = p->from_registers ? tile_element(p, wide, p->b, p->depth, k, n)
                                        : tile_element(p, wide, p->b, p->columns, n, k);
    if (pl_emu_settings()->wrong_mma) b[15][0] = 0;
    for (size_t row = 0; row < WARP_ROWS; row++)
        for (size_t k = 0; k < p->depth; k++)
            for (size_t n = 0; n < p->columns; n += 4)
                *(pl_emu_floats *)&w->sums[row][n] += a[row][k] * *(const pl_emu_floats *)&b[k][n];
}

static void start(pl_emu_lane *warp, uint32_t present) {
    pl_emu_require(present == UINT32_MAX, "wgmma needs whole warps, but lanes %#x are gone", ~present);
    uint32_t index = warp->source;
    pl_emu_require(warps[index].started - warps[index].ended < MOST_IN_FLIGHT,
                   "too many wgmma are in flight");
    warp_product *w = &warps[index].queue[warps[index].started++ % MOST_IN_FLIGHT];
    const pl_emu_wgmma *p = w->of_lane;
    for (size_t lane = 0; lane < PL_EMU_WARP; lane++) {
        w->of_lane[lane] = *(const pl_emu_wgmma *)warp[lane].in;
        pl_emu_require(p[lane].b == p->b && (p->from_registers || p[lane].a == p->a),
                       "a warp's lanes give wgmma different tiles");
    }
    check_tile(p->b, element_bytes(p) * p->columns * p->depth);
    if (!p->from_registers) check_tile(p->a, element_bytes(p) * 64 * p->depth);
    multiply(w, (size_t)index % GROUP_WARPS * WARP_ROWS);
    w->digest = digest_of(w);
    for (size_t lane = 0; lane < PL_EMU_WARP; lane++)
        memset(p[lane].sums, PL_EMU_NAN_BYTE, p->columns / 2 * sizeof(float));
}

static void end(const warp_product *w) {
    pl_emu_require(w->digest == digest_of(w), "an operand of wgmma changed before the wait");
    for (size_t lane = 0; lane < PL_EMU_WARP; lane++) {
        float *sums = w->of_lane[lane].sums;
        for (size_t i = 0; i < w->of_lane->columns / 2; i++) {
            pl_emu_require(((const uint32_t *)sums)[i] == UINT32_MAX,
                           "a sum of wgmma was written before the wait");
            sums[i] = w->sums[row_of(lane, i)][column_of(lane, i)];
        }
    }
}

static void await(pl_emu_lane *warp, uint32_t present) {
    uint32_t index = warp[__builtin_ctz(present)].source;
    while (warps[index].started - warps[index].ended > warp[__builtin_ctz(present)].given)
        end(&warps[index].queue[warps[index].ended++ % MOST_IN_FLIGHT]);
}

void pl_emu_start_wgmma(const pl_emu_wgmma *product, int line) {
    pl_emu_require(pl_emu_settings()->capability == 90, "wgmma exists only on compute capability 9.0");
    pl_emu_require(product->columns <= MOST && product->depth <= MOST, "this wgmma is too large to emulate");
    pl_emu_require(!needs_fence[pl_emu_this_thread()],
                   "wgmma follows a wait for copies without a proxy fence");
    pl_emu_lane *lane = pl_emu_this_lane();
    lane->in = product;
    lane->source = pl_emu_this_thread() / PL_EMU_WARP;
    pl_emu_meet(start, UINT32_MAX, line);
}

/* The other warps get a turn first, in which they may do whatever this one has allowed too soon. */
void pl_emu_await_wgmma(uint32_t pending, int line) {
    pl_emu_let_others_run();
    pl_emu_lane *lane = pl_emu_this_lane();
    lane->given = pending;
    lane->source = pl_emu_this_thread() / PL_EMU_WARP;
    pl_emu_meet(await, UINT32_MAX, line);
}

void pl_emu_need_tile_fence(bool needed) {
    needs_fence[pl_emu_this_thread()] = needed;
}
