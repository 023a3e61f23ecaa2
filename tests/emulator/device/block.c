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

static const pl_emu_launch *running;
static pl_emu_progress *progress;
static bool abandoned; /* the block waits for another GPU */
static uint32_t thread_count;
static bool ahead[PL_EMU_MAX_THREADS]; /* the thread runs before the previous kernel has surely ended */
static void *fibers[PL_EMU_MAX_THREADS];
static uint3 indices[PL_EMU_MAX_THREADS];
static pl_emu_lane lanes[PL_EMU_MAX_THREADS];
static uint32_t alive[MAX_WARPS]; /* a bit for each lane */
static int barrier_line;          /* 0 until a thread waits at one */

/* The lanes that will each run once before the scheduler looks at their warp again. */
static uint32_t turns[PL_EMU_WARP], turns_left, current;
static uint32_t meeting; /* the warp's lanes that wait in a warp-wide operation */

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
    alive[current / PL_EMU_WARP] &= ~bit_of(current);
    pass_on(&fibers[current]);
}

void pl_emu_barrier(int line) {
    pl_emu_require(!barrier_line || barrier_line == line,
                   "threads wait at different barriers, on lines %d and %d", barrier_line, line);
    barrier_line = line;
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

void pl_emu_give_way(uint64_t patience_ns) {
    if (progress->waiting && (uint64_t)(pl_now_ns() - progress->since_ns) >= patience_ns) return;
    abandoned = true;
    turns_left = 0;
    pass_on(&fibers[current]);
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
    meeting |= bit_of(current);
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
    uint32_t released = 0;
    for (uint32_t left = meeting; left; left &= (left - 1) & ~released) {
        const pl_emu_lane *lane = &first[__builtin_ctz(left)];
        uint32_t group = lane->mask & alive[warp];
        if ((group & ~meeting) || !agree(first, group, lane)) continue;
        lane->operation(first, group);
        released |= group;
        meeting &= ~group;
    }
    pl_emu_require(released || !meeting,
                   "warp %u has diverged: lanes %#x wait on line %d for others that never come", warp,
                   meeting, first[__builtin_ctz(meeting)].line);
    return released;
}

/* Runs a warp until each of its lanes has ended or waits at a barrier. */
static void run_warp(uint32_t warp) {
    for (uint32_t ready = alive[warp]; ready; ready = hold_meetings(warp)) {
        uint64_t draw = pl_random_next(&order);
        uint32_t lane = (uint32_t)draw, step = (uint32_t)(draw >> 32) | 1U; /* odd, so it meets every lane */
        for (int i = 0; i < PL_EMU_WARP; i++, lane += step)
            if (ready & bit_of(lane)) turns[turns_left++] = warp * PL_EMU_WARP + lane % PL_EMU_WARP;
        pass_on(&scheduler_fiber);
        if (abandoned) return;
    }
}

static char *stack_top(uint32_t thread) {
    return stacks + (thread + 2) * STACK_BYTES;
}

/* The threads' frames never return, so the sanitizer's marks in them would stay. */
static void discard_threads(void) {
    for (uint32_t thread = 0; thread < thread_count; thread++)
        __asan_unpoison_memory_region(fibers[thread], (size_t)(stack_top(thread) - (char *)fibers[thread]));
    memset(alive, 0, sizeof alive);
    meeting = 0;
}

/* False if the block stopped to wait for another GPU. */
static bool run_block(void) {
    memset(shared_memory, PL_EMU_NAN_BYTE, running->shared_bytes);
    pl_emu_traffic_begin_block();
    uint32_t warps = (uint32_t)pl_ceil_div(thread_count, PL_EMU_WARP);
    for (uint32_t thread = 0; thread < thread_count; thread++) {
        fibers[thread] = pl_emu_fiber_new(stack_top(thread), thread_main);
        alive[thread / PL_EMU_WARP] |= bit_of(thread);
    }
    abandoned = false;
    do {
        barrier_line = 0;
        uint32_t shuffled[MAX_WARPS] = {0};
        for (uint32_t warp = 0; warp < warps; warp++) {
            uint32_t place = pl_random_below(&order, warp + 1);
            shuffled[warp] = shuffled[place];
            shuffled[place] = warp;
        }
        for (uint32_t i = 0; i < warps && !abandoned; i++) run_warp(shuffled[i]);
    } while (barrier_line && !abandoned);
    if (abandoned) discard_threads();
    return !abandoned;
}

static uint3 position_in(uint3 extent, uint64_t index) {
    return (uint3){(uint32_t)(index % extent.x), (uint32_t)(index / extent.x % extent.y),
                   (uint32_t)(index / extent.x / extent.y)};
}

/* The sanitizer is told of one switch, to a stack that spans those of the scheduler and of every thread. */
static void scheduler_main(void) {
    const void *host_stack = NULL;
    size_t host_stack_bytes = 0;
    __sanitizer_finish_switch_fiber(NULL, &host_stack, &host_stack_bytes);
    uint64_t blocks = (uint64_t)gridDim.x * gridDim.y * gridDim.z;
    uint64_t first = pl_random_next(&order) % blocks;
    bool backwards = pl_random_next(&order) & 1;
    bool *waiting = NULL;
    for (uint64_t i = 0; i < blocks; i++) {
        uint64_t block = (first + (backwards ? blocks - i : i)) % blocks;
        blockIdx = position_in(gridDim, block);
        if ((progress->waiting && !progress->waiting[block]) || run_block()) continue;
        if (!waiting) waiting = pl_emu_zeroed(blocks);
        waiting[block] = true;
    }
    if (!progress->waiting) progress->since_ns = pl_now_ns();
    free(progress->waiting);
    progress->waiting = waiting;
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
    return !so_far->waiting;
}
