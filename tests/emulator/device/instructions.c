#include "tests/emulator/device/instructions.h"

#include <string.h>

#include "tests/emulator/core/memory.h"
#include "tests/emulator/core/report.h"
#include "tests/emulator/core/settings.h"
#include "tests/emulator/core/stream.h"
#include "tests/emulator/device/block.h"
#include "tests/emulator/device/copies.h"
#include "tests/emulator/device/traffic.h"
#include "tests/emulator/device/widen.h"

#define ALL_LANES UINT32_MAX
#define ANY_LINE 0 /* shuffles and votes may meet from different branches */
#define COPY_BYTES 16

static void do_nothing(pl_emu_lane *warp, uint32_t present) {
    (void)warp, (void)present;
}

void pl_emu_sync_warp(uint32_t mask) {
    pl_emu_meet(do_nothing, mask, ANY_LINE);
}

static void shuffle(pl_emu_lane *warp, uint32_t present) {
    for (uint32_t left = present; left; left &= left - 1) {
        pl_emu_lane *lane = &warp[__builtin_ctz(left)];
        lane->received = present >> lane->source & 1 ? warp[lane->source].given : UINT64_MAX;
    }
}

uint64_t pl_emu_shuffle(uint32_t mask, uint64_t value, uint32_t source_lane) {
    pl_emu_lane *lane = pl_emu_this_lane();
    lane->given = value;
    lane->source = source_lane;
    pl_emu_meet(shuffle, mask, ANY_LINE);
    return lane->received;
}

static void ballot(pl_emu_lane *warp, uint32_t present) {
    uint64_t votes = 0;
    for (uint32_t left = present; left; left &= left - 1)
        votes |= warp[__builtin_ctz(left)].given << __builtin_ctz(left);
    for (uint32_t left = present; left; left &= left - 1) warp[__builtin_ctz(left)].received = votes;
}

uint32_t pl_emu_ballot(uint32_t mask, bool vote) {
    pl_emu_lane *lane = pl_emu_this_lane();
    lane->given = vote;
    pl_emu_meet(ballot, mask, ANY_LINE);
    return (uint32_t)lane->received;
}

static void require_whole_warp(const char *instruction, const pl_emu_lane *warp, uint32_t present) {
    pl_emu_require(present == ALL_LANES, "%s on line %d needs a whole warp, but lanes %#x are gone",
                   instruction, warp[__builtin_ctz(present)].line, ~present);
}

/* Where two 16-bit numbers fill a register, the depth is 16, and where four bytes do, it is 32. */
static inline void add_product(pl_emu_lane *warp, size_t depth, float a[16][32], float b[32][8]) {
    float product[16][8];
    pl_emu_traffic_note_mma();
    if (pl_emu_settings()->wrong_mma) b[15][0] = 0;
    for (size_t row = 0; row < 16; row++) {
        pl_emu_floats low = {0}, high = {0};
        for (size_t k = 0; k < depth; k++) {
            low += a[row][k] * *(const pl_emu_floats *)&b[k][0];
            high += a[row][k] * *(const pl_emu_floats *)&b[k][4];
        }
        *(pl_emu_floats *)&product[row][0] = low;
        *(pl_emu_floats *)&product[row][4] = high;
    }
    for (size_t lane = 0; lane < PL_EMU_WARP; lane++) {
        float *c = warp[lane].out;
        for (size_t i = 0; i < 4; i++) c[i] += product[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
    }
}

static void multiply(pl_emu_lane *warp, uint32_t present, pl_dtype dtype) {
    require_whole_warp("mma", warp, present);
    const float *wide = pl_emu_widening_table(dtype);
    float a[16][32], b[32][8];
    for (size_t lane = 0; lane < PL_EMU_WARP; lane++) {
        size_t g = lane / 4, t = lane % 4;
        uint16_t left[8], right[4];
        memcpy(left, warp[lane].in, sizeof left);
        memcpy(right, &warp[lane].given, sizeof right);
        for (size_t i = 0; i < 8; i++) a[g + i / 2 % 2 * 8][2 * t + i % 2 + i / 4 * 8] = wide[left[i]];
        for (size_t i = 0; i < 4; i++) b[2 * t + i % 2 + i / 2 * 8][g] = wide[right[i]];
    }
    add_product(warp, 16, a, b);
}

static void multiply_fp8(pl_emu_lane *warp, uint32_t present) {
    require_whole_warp("mma", warp, present);
    pl_emu_require(pl_emu_settings()->capability >= 89, "mma takes fp8 only from compute capability 8.9");
    float a[16][32], b[32][8];
    for (size_t lane = 0; lane < PL_EMU_WARP; lane++) {
        size_t g = lane / 4, t = lane % 4;
        const uint8_t *left = warp[lane].in, *right = (const uint8_t *)&warp[lane].given;
        for (size_t i = 0; i < 16; i++)
            a[g + i / 4 % 2 * 8][4 * t + i % 4 + i / 8 * 16] = pl_fp8_to_f32(left[i]);
        for (size_t i = 0; i < 8; i++) b[4 * t + i % 4 + i / 4 * 16][g] = pl_fp8_to_f32(right[i]);
    }
    add_product(warp, 32, a, b);
}

static void multiply_f16(pl_emu_lane *warp, uint32_t present) {
    multiply(warp, present, PL_F16);
}

static void multiply_bf16(pl_emu_lane *warp, uint32_t present) {
    pl_emu_require(pl_emu_settings()->capability >= 80,
                   "mma takes bfloat16 only from compute capability 8.0");
    multiply(warp, present, PL_BF16);
}

static void meet_to_multiply(pl_emu_warp_operation operation, float c[4], const uint32_t a[4], uint32_t b0,
                             uint32_t b1, int line) {
    pl_emu_lane *lane = pl_emu_this_lane();
    lane->out = c;
    lane->in = a;
    lane->given = (uint64_t)b1 << 32 | b0;
    pl_emu_meet(operation, ALL_LANES, line);
}

void pl_emu_mma(bool bfloat16, float c[4], const uint32_t a[4], uint32_t b0, uint32_t b1, int line) {
    meet_to_multiply(bfloat16 ? multiply_bf16 : multiply_f16, c, a, b0, b1, line);
}

void pl_emu_mma_fp8(float c[4], const uint32_t a[4], uint32_t b0, uint32_t b1, int line) {
    meet_to_multiply(multiply_fp8, c, a, b0, b1, line);
}

uint32_t pl_emu_add_pairs(bool bfloat16, uint32_t a, uint32_t b) {
    pl_dtype dtype = bfloat16 ? PL_BF16 : PL_F16;
    uint32_t sum = 0;
    for (size_t i = 0; i < 2; i++)
        pl_dtype_store(&sum, dtype, i, pl_dtype_load(&a, dtype, i) + pl_dtype_load(&b, dtype, i));
    return sum;
}

/* The product is exact in fp32. The sum's second rounding could matter only within 2^-24 of a tie. */
uint32_t pl_emu_fma_pairs(bool bfloat16, uint32_t a, uint32_t b, uint32_t c) {
    pl_dtype dtype = bfloat16 ? PL_BF16 : PL_F16;
    const float *wide = pl_emu_widening_table(dtype);
    uint32_t pair = 0;
    for (uint32_t shift = 0; shift < 32; shift += 16)
        pl_dtype_store(&pair, dtype, shift / 16,
                       wide[(uint16_t)(a >> shift)] * wide[(uint16_t)(b >> shift)] +
                           wide[(uint16_t)(c >> shift)]);
    return pair;
}

static void load_plain(pl_emu_lane *warp, uint32_t present) {
    require_whole_warp("ldmatrix", warp, present);
    for (size_t lane = 0; lane < PL_EMU_WARP; lane++)
        for (size_t m = 0; m < 4; m++)
            ((uint32_t *)warp[lane].out)[m] = ((const uint32_t *)warp[8 * m + lane / 4].in)[lane % 4];
}

static void load_transposed(pl_emu_lane *warp, uint32_t present) {
    require_whole_warp("ldmatrix", warp, present);
    for (size_t lane = 0; lane < PL_EMU_WARP; lane++)
        for (size_t i = 0; i < 8; i++)
            ((uint16_t *)warp[lane].out)[i] =
                ((const uint16_t *)warp[i / 2 * 8 + lane % 4 * 2 + i % 2].in)[lane / 4];
}

void pl_emu_load_matrices(uint32_t m[4], const void *shared_row, bool transposed, int line) {
    pl_emu_check_shared("ldmatrix's row", shared_row);
    pl_emu_lane *lane = pl_emu_this_lane();
    lane->out = m;
    lane->in = shared_row;
    pl_emu_meet(transposed ? load_transposed : load_plain, ALL_LANES, line);
}

void pl_emu_load_read_only(void *to, const void *global, size_t bytes) {
    pl_emu_check_aligned("a load", global, bytes);
    pl_emu_check_global("a load", global, bytes);
    if (pl_emu_watching) pl_emu_note_access(global, bytes, PL_EMU_READ_ONLY_LOAD);
    memcpy(to, global, bytes);
}

/* The other process may run between the halves. */
static void move_halves(void *to, const void *from, const void *global, pl_emu_access access) {
    pl_emu_check_aligned("a peer's mail", global, COPY_BYTES);
    pl_emu_check_global("a peer's mail", global, COPY_BYTES);
    if (pl_emu_watching) pl_emu_note_access(global, COPY_BYTES, access);
    for (size_t i = 0, half = pl_emu_toss(); i < 2; i++, half ^= 1)
        __atomic_store_n((uint64_t *)to + half,
                         __atomic_load_n((const uint64_t *)from + half, __ATOMIC_RELAXED), __ATOMIC_RELAXED);
}

void pl_emu_post(void *global, const void *value) {
    move_halves(global, value, global, PL_EMU_STORE);
}

void pl_emu_peek(void *value, const void *global) {
    move_halves(value, global, global, PL_EMU_LOAD);
}

typedef struct {
    void *to;
    const void *from; /* NULL: zeros */
    uint32_t number, group, bytes;
} copy;

typedef struct {
    copy *items;
    uint32_t count, capacity, begun, closed_groups;
} copy_list;

static copy_list in_flight[PL_EMU_MAX_THREADS];

static void land(const copy *c) {
    static const char zeros[COPY_BYTES];
    memcpy(c->to, c->from ? c->from : zeros, c->bytes);
}

void pl_emu_copy_async(void *shared, const void *global, size_t bytes, bool wanted, bool of_weights) {
    pl_emu_check_shared("cp.async's destination", (char *)shared - (uintptr_t)shared % COPY_BYTES);
    pl_emu_check_aligned("cp.async's destination", shared, bytes);
    pl_emu_check_aligned("cp.async's source", global, bytes);
    if (wanted) pl_emu_check_global("cp.async's source", global, bytes);
    if (wanted && pl_emu_watching)
        pl_emu_note_access(global, bytes, of_weights ? PL_EMU_READ_ONLY_LOAD : PL_EMU_LOAD);
    copy_list *list = &in_flight[pl_emu_this_thread()];
    copy c = {.to = shared,
              .from = wanted ? global : NULL,
              .number = list->begun++,
              .group = list->closed_groups,
              .bytes = (uint32_t)bytes};
    if (pl_emu_settings()->capability < 80) {
        land(&c);
        return;
    }
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 8;
        list->items = pl_emu_resized(list->items, list->capacity * sizeof c);
    }
    list->items[list->count++] = c;
    memset(shared, PL_EMU_NAN_BYTE, bytes);
}

void pl_emu_copy_commit(void) {
    in_flight[pl_emu_this_thread()].closed_groups++;
}

/* Copies are listed in the order of their start. */
static void land_first(copy_list *list, uint32_t count) {
    if (count == 0) return;
    for (uint32_t i = 0; i < count; i++) land(&list->items[i]);
    list->count -= count;
    memmove(list->items, list->items + count, list->count * sizeof *list->items);
}

void pl_emu_copy_wait(uint32_t pending_groups) {
    copy_list *list = &in_flight[pl_emu_this_thread()];
    uint32_t due = 0;
    while (due < list->count && list->items[due].group + pending_groups < list->closed_groups) due++;
    land_first(list, due);
}

uint32_t pl_emu_copies_begun(void) {
    return in_flight[pl_emu_this_thread()].begun;
}

void pl_emu_land_copies(uint32_t thread, uint32_t begun) {
    copy_list *list = &in_flight[thread];
    uint32_t due = 0;
    while (due < list->count && list->items[due].number < begun) due++;
    land_first(list, due);
}

void pl_emu_forget_copies(void) {
    copy_list *list = &in_flight[pl_emu_this_thread()];
    list->count = list->begun = 0;
}

void pl_emu_trap(void) {
    pl_emu_violation("the kernel trapped");
}
