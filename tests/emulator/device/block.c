#include "tests/emulator/device/block.h"

#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "common/base/wait.h"
#include "tests/emulator/core/memory.h"
#include "tests/emulator/core/report.h"
#include "tests/emulator/core/settings.h"
#include "tests/emulator/device/fiber.h"
#include "tests/emulator/device/instructions.h"
#include "tests/emulator/device/traffic.h"

/* Room for a sanitizer's report. The odd size spreads the stacks' tops over the host's cache sets. */
#define STACK_BYTES (128 * PL_KIB + 320)
#define ALL_STACKS_BYTES ((PL_EMU_MAX_THREADS + 1) * STACK_BYTES)
#define SHARED_BYTES (256 * PL_KIB)
#define MAX_WARPS (PL_EMU_MAX_THREADS / PL_EMU_WARP)

PL_EMU_REGISTER uint3 threadIdx, blockIdx, blockDim, gridDim;
PL_EMU_REGISTER unsigned char *pl_emu_shared_memory;
PL_EMU_REGISTER bool pl_emu_in_kernel, pl_emu_watching;

static char *stacks;
static unsigned char *shared_memory;
static void *frozen_parameters;
static pl_emu_range on_chip; /* those three */
static pl_random order;
static void *host_fiber, *scheduler_fiber;

/* Each has a bit for each lane. */
typedef struct {
    uint32_t alive;
    uint32_t parked;  /* at the barrier */
    uint32_t meeting; /* in a warp-wide operation */
} warp_state;

static const pl_emu_launch *running;
static pl_emu_progress *progress;
static uint32_t thread_count;
static uint3 indices[PL_EMU_MAX_THREADS];

/* The block that runs. With its threads' stacks and its shared memory, this is what suspending it saves. */
static bool ahead[PL_EMU_MAX_THREADS]; /* the thread runs before the previous kernel has surely ended */
static void *fibers[PL_EMU_MAX_THREADS];
static pl_emu_lane lanes[PL_EMU_MAX_THREADS];
static warp_state warps[MAX_WARPS];
static int barrier_line; /* 0 until a thread waits at one */

struct pl_emu_suspended {
    pl_emu_suspended *next;
    uint3 index;
    char state[];
};

/* The lanes that will each run once before the scheduler looks at their warp again. */
static uint32_t turns[PL_EMU_WARP], turns_left, current;
static bool spins; /* one of the warp's lanes has given way */

static uint32_t bit_of(uint32_t thread) {
    return 1U << thread % PL_EMU_WARP;
}

static void pass_on(void **save) {
    if (turns_left == 0) {
        pl_emu_fiber_switch(save, scheduler_fiber);
        return;
    }
    current = turns[--turns_left];
    threadIdx = indices[current];
    pl_emu_fiber_switch(save, fibers[current]);
}

static void thread_main(void) {
    pl_emu_forget_copies();
    ahead[current] = running->early;
    running->invoke(frozen_parameters);
    pl_emu_require(!ahead[current], "it was launched early, and ends without awaiting the kernel before it");
    warps[current / PL_EMU_WARP].alive &= ~bit_of(current);
    pass_on(&fibers[current]);
}

void pl_emu_barrier(int line) {
    pl_emu_require(!barrier_line || barrier_line == line,
                   "threads wait at different barriers, on lines %d and %d", barrier_line, line);
    barrier_line = line;
    warps[current / PL_EMU_WARP].parked |= bit_of(current);
    pass_on(&fibers[current]);
}

void pl_emu_await_inputs(void) {
    ahead[current] = false;
}

void pl_emu_note_access(const void *address, size_t bytes, pl_emu_access access) {
    if (pl_emu_range_holds(on_chip, address) || !pl_emu_range_holds(pl_emu_device_space, address)) return;
    pl_emu_require(!ahead[current] || access == PL_EMU_READ_ONLY_LOAD,
                   "it was launched early, and %s %p before awaiting the kernel before it",
                   access == PL_EMU_STORE ? "writes" : "reads", address);
    if (pl_emu_settings()->counts_traffic) pl_emu_traffic_note(address, bytes, access == PL_EMU_STORE);
}

bool pl_emu_give_way(uint64_t *since_ns, uint64_t patience_ns) {
    uint64_t now_ns = (uint64_t)pl_now_ns();
    if (*since_ns == 0) *since_ns = now_ns;
    if (now_ns - *since_ns >= patience_ns) return false;
    spins = true;
    pass_on(&fibers[current]);
    return true;
}

pl_emu_lane *pl_emu_this_lane(void) {
    return &lanes[current];
}

uint32_t pl_emu_this_thread(void) {
    return current;
}

void pl_emu_meet(pl_emu_warp_operation operation, uint32_t mask, int line) {
    pl_emu_require(mask & bit_of(current), "the mask %#x on line %d leaves out the caller", mask, line);
    lanes[current].operation = operation;
    lanes[current].mask = mask;
    lanes[current].line = line;
    warps[current / PL_EMU_WARP].meeting |= bit_of(current);
    pass_on(&fibers[current]);
}

void pl_emu_check_shared(const char *what, const void *pointer) {
    size_t offset = (uintptr_t)pointer - (uintptr_t)shared_memory;
    pl_emu_require(offset < running->shared_bytes && offset + 16 <= running->shared_bytes,
                   "%s, %p, is outside the block's %zu bytes of shared memory", what, pointer,
                   running->shared_bytes);
    pl_emu_check_aligned(what, pointer, 16);
}

static bool agree(const pl_emu_lane *warp, uint32_t group, const pl_emu_lane *with) {
    for (; group; group &= group - 1) {
        const pl_emu_lane *lane = &warp[__builtin_ctz(group)];
        if (lane->operation != with->operation || lane->mask != with->mask || lane->line != with->line)
            return false;
    }
    return true;
}

/* Does each operation for which all living lanes have come, and returns those lanes. */
static uint32_t hold_meetings(uint32_t warp) {
    pl_emu_lane *first = &lanes[(size_t)warp * PL_EMU_WARP];
    warp_state *w = &warps[warp];
    uint32_t released = 0;
    for (uint32_t left = w->meeting; left; left &= (left - 1) & ~released) {
        const pl_emu_lane *lane = &first[__builtin_ctz(left)];
        uint32_t group = lane->mask & w->alive;
        if ((group & ~w->meeting) || !agree(first, group, lane)) continue;
        lane->operation(first, group);
        released |= group;
        w->meeting &= ~group;
    }
    pl_emu_require(released || !w->meeting || spins,
                   "warp %u has diverged: lanes %#x wait on line %d for others that never come", warp,
                   w->meeting, first[__builtin_ctz(w->meeting)].line);
    return released;
}

/* Runs a warp until each of its lanes has ended or waits. False if one has given way. */
static bool run_warp(uint32_t warp) {
    const warp_state *w = &warps[warp];
    spins = false;
    for (uint32_t ready = w->alive & ~w->parked & ~w->meeting; ready; ready = hold_meetings(warp)) {
        uint64_t draw = pl_random_next(&order);
        uint32_t lane = (uint32_t)draw, step = (uint32_t)(draw >> 32) | 1U; /* odd, so it meets every lane */
        for (int i = 0; i < PL_EMU_WARP; i++, lane += step)
            if (ready & bit_of(lane)) turns[turns_left++] = warp * PL_EMU_WARP + lane % PL_EMU_WARP;
        pass_on(&scheduler_fiber);
    }
    return !spins;
}

static char *stack_top(uint32_t thread) {
    return stacks + (thread + 2) * STACK_BYTES;
}

static size_t frame_bytes(uint32_t thread) {
    bool lives = warps[thread / PL_EMU_WARP].alive & bit_of(thread);
    return lives ? (size_t)(stack_top(thread) - (char *)fibers[thread]) : 0;
}

/* Copies the running block's state to `saved`, or back from it, and returns its size. With NULL it only
 * measures. The frames lose the sanitizer's marks, which another block's would trip over. */
static size_t transfer(char *saved, bool restoring) {
    const pl_emu_range tables[] = {{(uintptr_t)warps, sizeof warps},
                                   {(uintptr_t)&barrier_line, sizeof barrier_line},
                                   {(uintptr_t)ahead, thread_count * sizeof *ahead},
                                   {(uintptr_t)fibers, thread_count * sizeof *fibers},
                                   {(uintptr_t)lanes, thread_count * sizeof *lanes},
                                   {(uintptr_t)shared_memory, running->shared_bytes}};
    size_t used = 0;
    for (size_t i = 0; i < PL_COUNT(tables) + thread_count; i++) {
        bool is_stack = i >= PL_COUNT(tables);
        uint32_t thread = is_stack ? (uint32_t)(i - PL_COUNT(tables)) : 0;
        void *live = is_stack ? fibers[thread] : (void *)tables[i].start;
        size_t bytes = is_stack ? frame_bytes(thread) : tables[i].bytes;
        if (saved && is_stack) __asan_unpoison_memory_region(live, bytes);
        if (saved) memcpy(restoring ? live : saved + used, restoring ? saved + used : live, bytes);
        used += bytes;
    }
    return used;
}

static pl_emu_suspended *suspend(void) {
    pl_emu_suspended *block = pl_emu_zeroed(sizeof *block + transfer(NULL, false));
    block->index = blockIdx;
    transfer(block->state, false);
    memset(warps, 0, sizeof warps);
    return block;
}

static void resume(pl_emu_suspended *block) {
    blockIdx = block->index;
    transfer(block->state, true);
    free(block);
}

static void begin_block(uint3 index) {
    blockIdx = index;
    memset(shared_memory, PL_EMU_NAN_BYTE, running->shared_bytes);
    pl_emu_traffic_begin_block();
    barrier_line = 0;
    for (uint32_t thread = 0; thread < thread_count; thread++) {
        fibers[thread] = pl_emu_fiber_new(stack_top(thread), thread_main);
        warps[thread / PL_EMU_WARP].alive |= bit_of(thread);
    }
}

/* False if a thread has given way, and the others have gone as far as they can without it. */
static bool run_block(void) {
    uint32_t count = (uint32_t)pl_ceil_div(thread_count, PL_EMU_WARP);
    for (;;) {
        uint32_t shuffled[MAX_WARPS] = {0};
        for (uint32_t warp = 0; warp < count; warp++) {
            uint32_t place = pl_random_below(&order, warp + 1);
            shuffled[warp] = shuffled[place];
            shuffled[place] = warp;
        }
        bool settled = true;
        for (uint32_t i = 0; i < count; i++) settled &= run_warp(shuffled[i]);
        if (!settled || !barrier_line) return settled;
        barrier_line = 0;
        for (uint32_t warp = 0; warp < count; warp++) warps[warp].parked = 0;
    }
}

static uint3 position_in(uint3 extent, uint64_t index) {
    return (uint3){(uint32_t)(index % extent.x), (uint32_t)(index / extent.x % extent.y),
                   (uint32_t)(index / extent.x / extent.y)};
}

/* Gives each suspended block a turn, and then starts as many more as the card has room for. */
static void run_blocks(void) {
    uint64_t blocks = (uint64_t)gridDim.x * gridDim.y * gridDim.z;
    if (progress->begun == 0) {
        progress->first = pl_random_next(&order) % blocks;
        progress->backwards = pl_random_next(&order) & 1;
    }
    pl_emu_suspended *waiting = progress->suspended, **end = &progress->suspended;
    *end = NULL;
    for (uint32_t resident = 0;
         waiting || (progress->begun < blocks && resident < running->resident_blocks);) {
        if (waiting) {
            pl_emu_suspended *block = waiting;
            waiting = block->next;
            resume(block);
        } else {
            uint64_t turn = progress->backwards ? blocks - progress->begun : progress->begun;
            begin_block(position_in(gridDim, (progress->first + turn) % blocks));
            progress->begun++;
        }
        if (run_block()) continue;
        *end = suspend();
        end = &(*end)->next;
        resident++;
    }
}

/* The sanitizer is told of one switch, to a stack that spans those of the scheduler and of every thread. */
static void scheduler_main(void) {
    const void *host_stack = NULL;
    size_t host_stack_bytes = 0;
    __sanitizer_finish_switch_fiber(NULL, &host_stack, &host_stack_bytes);
    run_blocks();
    __sanitizer_start_switch_fiber(NULL, host_stack, host_stack_bytes);
    pl_emu_fiber_switch(&scheduler_fiber, host_fiber);
}

static void power_on(void) {
    stacks = pl_emu_map_on_chip(ALL_STACKS_BYTES);
    frozen_parameters = pl_emu_map_on_chip(PL_EMU_MAX_PARAMETER_BYTES);
    shared_memory = pl_emu_map_on_chip(SHARED_BYTES);
    __asan_poison_memory_region(shared_memory, SHARED_BYTES);
    on_chip = (pl_emu_range){(uintptr_t)stacks, (size_t)((char *)shared_memory + SHARED_BYTES - stacks)};
    order.key = pl_emu_settings()->seed;
}

bool pl_emu_run_grid(const pl_emu_launch *launch, const void *parameters, pl_emu_progress *so_far) {
    if (!stacks) power_on();
    running = launch;
    progress = so_far;
    gridDim = launch->grid;
    blockDim = launch->block;
    thread_count = blockDim.x * blockDim.y * blockDim.z;
    for (uint32_t thread = 0; thread < thread_count; thread++)
        indices[thread] = position_in(blockDim, thread);
    memcpy(frozen_parameters, parameters, launch->parameter_bytes);
    pl_emu_shared_memory = shared_memory;
    __asan_unpoison_memory_region(shared_memory, launch->shared_bytes);

    void *host_frames = NULL;
    pl_emu_in_kernel = true;
    pl_emu_watching = launch->early || pl_emu_settings()->counts_traffic;
    __sanitizer_start_switch_fiber(&host_frames, stacks, ALL_STACKS_BYTES);
    pl_emu_fiber_switch(&host_fiber, pl_emu_fiber_new(stacks + STACK_BYTES, scheduler_main));
    __sanitizer_finish_switch_fiber(host_frames, NULL, NULL);
    pl_emu_in_kernel = pl_emu_watching = false;
    __asan_poison_memory_region(shared_memory, pl_round_up(launch->shared_bytes, 8));
    return !so_far->suspended;
}
