/* kernels.cu: small kernels with a bug that can be switched on. Each must be right without it and caught with
 * it. */
#include <unistd.h>

#include "common/base/arena.h"
#include "kernels/cuda/device/primitives.cuh"
#include "tests/emulator/self/scenario.h"

namespace {

constexpr uint32_t ALL = 0xFFFFFFFFU, THREADS = 128, BLOCKS = 8, WORDS = BLOCKS * THREADS;

enum bug { NONE, NO_BARRIER_BEFORE_READ, NO_BARRIER_BEFORE_WRITE, NO_WAIT, NO_SYNCWARP };

/* Runs a kernel whose every thread should write a 1, and says whether all did. */
template <typename... Rest>
bool all_right(void (*kernel)(uint32_t *, Rest...), size_t shared_bytes, Rest... rest) {
    auto *right = static_cast<uint32_t *>(pinned_memory(WORDS * sizeof(uint32_t)));
    PL_LAUNCH(kernel, BLOCKS, THREADS, shared_bytes, nullptr, right, rest...);
    expect_ok(cudaGetLastError());
    expect_ok(cudaDeviceSynchronize());
    for (uint32_t i = 0; i < WORDS; i++)
        if (right[i] != 1) return false;
    return true;
}

__device__ void conclude(uint32_t *right, bool verdict) {
    right[blockIdx.x * THREADS + threadIdx.x] = verdict;
}

__global__ void trade_between_warps(uint32_t *right, bug b) {
    uint32_t *slots = PL_SHARED(uint32_t);
    bool same = true;
    for (uint32_t round = 0; round < 2; round++) {
        slots[threadIdx.x] = round;
        if (b != NO_BARRIER_BEFORE_READ) __syncthreads();
        same &= slots[(threadIdx.x + 32) % THREADS] == round;
        if (b != NO_BARRIER_BEFORE_WRITE) __syncthreads();
    }
    conclude(right, same);
}

__global__ void trade_between_lanes(uint32_t *right, bug b) {
    uint32_t *slots = PL_SHARED(uint32_t);
    slots[threadIdx.x] = 7;
    if (b != NO_SYNCWARP) __syncwarp();
    conclude(right, slots[threadIdx.x & ~31U] == 7); /* lane 0's, so that running in order would hide it */
}

__global__ void copy_in_two_groups(uint32_t *right, const uint4 *sevens, bug b) {
    uint4 *first = PL_SHARED(uint4) + threadIdx.x, *second = first + THREADS;
    pl_copy_async(first, sevens, true);
    pl_copy_commit();
    pl_copy_async(second, nullptr, false);
    pl_copy_commit();
    pl_copy_wait<1>();
    bool same = first->w == 0x07070707U;
    if (b != NO_WAIT) pl_copy_wait<0>();
    conclude(right, same && second->x == 0);
}

bool copies_right(bug b) {
    void *sevens = device_memory(sizeof(uint4));
    expect_ok(cudaMemset(sevens, 7, sizeof(uint4)));
    return all_right(copy_in_two_groups, sizeof(uint4) * 2 * THREADS, static_cast<const uint4 *>(sevens), b);
}

__global__ void find_nan(uint32_t *right, const float *fresh) {
    float *slot = PL_SHARED(float) + threadIdx.x;
    conclude(right, __float_as_uint(*slot) == ALL && __float_as_uint(fresh[threadIdx.x]) == ALL);
    *slot = 0;
}

__global__ void use_warp(uint32_t *right) {
    uint32_t lane = threadIdx.x % 32;
    uint64_t wide = (uint64_t)lane << 40;
    bool same = __shfl_xor_sync(ALL, wide, 5) == (uint64_t)(lane ^ 5) << 40;
    same &= __shfl_sync(ALL, lane, 3, 8) == lane / 8 * 8 + 3;
    same &= __shfl_up_sync(ALL, lane, 2) == (lane < 2 ? lane : lane - 2);
    same &= __shfl_down_sync(ALL, lane, 1, 16) == (lane % 16 == 15 ? lane : lane + 1);
    same &= __ballot_sync(ALL, lane % 4 == 1) == 0x22222222U;
    same &= __any_sync(ALL, lane == 9) != 0;
    same &= __all_sync(ALL, lane != 9) == 0;
    uint32_t half = lane < 16 ? 0xFFFFU : 0xFFFF0000U;
    same &= __ballot_sync(half, 1) == half;
    conclude(right, same);
}

__global__ void note_order(uint32_t *order, uint32_t *count) {
    order[atomicAdd(count, 1U)] = blockIdx.x * THREADS + threadIdx.x;
}

__global__ void read_wide(const char *from, uint4 *to) {
    *to = *reinterpret_cast<const uint4 *>(from);
}

void read_wide_at(const void *from) {
    PL_LAUNCH(read_wide, 1, 1, 0, nullptr, static_cast<const char *>(from),
              static_cast<uint4 *>(device_memory(16)));
    cudaDeviceSynchronize();
}

enum misdeed {
    NOTHING,
    SHARED_OVERRUN,
    LOCAL_OVERRUN,
    CROOKED_ROW,
    STRAY_ROW,
    LANE_LEAVES,
    DIVERGES,
    SPLIT_BARRIER,
    BFLOAT16
};

__global__ void __launch_bounds__(64) misbehave(misdeed m, int four, float *out) {
    uint32_t a[4] = {};
    float c[4] = {};
    if (m == SHARED_OVERRUN) PL_SHARED(float)[four] = 0;
    if (m == LOCAL_OVERRUN) c[four] = 1;
    pl_load_matrices(a, PL_SHARED(char) + (m == CROOKED_ROW ? four : m == STRAY_ROW ? 8 * four : 0));
    if (m == LANE_LEAVES && threadIdx.x == 5) return;
    if (m == DIVERGES && threadIdx.x == 5) __syncthreads();
    if (m == BFLOAT16) pl_mma<__nv_bfloat16>(c, a, 0, 0);
    pl_mma<__half>(c, a, 0, 0);
    if (m == SPLIT_BARRIER && threadIdx.x < 32) __syncthreads();
    __syncthreads();
    if (out) *out = c[0];
}

void commit(misdeed m, dim3 grid = 1, dim3 block = 64, size_t shared_bytes = 16) {
    PL_LAUNCH(misbehave, grid, block, shared_bytes, nullptr, m, 4, static_cast<float *>(nullptr));
    expect_ok(cudaGetLastError());
    expect_ok(cudaDeviceSynchronize());
}

cudaError_t allow_shared(size_t bytes) {
    return cudaFuncSetAttribute(reinterpret_cast<const void *>(misbehave),
                                cudaFuncAttributeMaxDynamicSharedMemorySize, (int)bytes);
}

__global__ void put(uint32_t *to, uint32_t value) {
    *to = value;
}

enum haste { AWAITS, READS_FIRST, WRITES_FIRST, NEVER_AWAITS };

__global__ void start_early(haste h, const uint4 *weights, uint32_t *value) {
    uint32_t sum = pl_load_streaming(weights).x;
    if (h == READS_FIRST) sum += *value;
    if (h == WRITES_FIRST) *value = 0;
    if (h == NEVER_AWAITS) return;
    pl_await_inputs();
    *value += sum;
}

void launch_early(haste h) {
    pl_launch_early(true, start_early, 1, 1, 0, nullptr, h, static_cast<const uint4 *>(device_memory(16)),
                    static_cast<uint32_t *>(device_memory(4)));
    expect_ok(cudaDeviceSynchronize());
}

/* The middle block sends, so another waits whichever runs first. */
__global__ void wait_for_mail(uint32_t *right, uint4 *mail, uint64_t patience_ns) {
    if (blockIdx.x == BLOCKS / 2 && patience_ns > 0) pl_post(mail, {7, 7, 7, 7});
    uint64_t since_ns = 0;
    __syncthreads();
    while (pl_peek(mail).w != 7 && pl_keep_waiting(since_ns, patience_ns)) {
    }
    conclude(right, pl_peek(mail).x == 7);
}

bool mail_arrives(uint64_t patience_ns) {
    return all_right(wait_for_mail, 0, static_cast<uint4 *>(device_memory(16)), patience_ns);
}

/* Every block counts itself once, and waits for all the others with a value in its shared memory. */
__global__ void meet_all_blocks(uint32_t *met, uint4 *arrived, uint64_t patience_ns) {
    PL_SHARED(uint32_t)[threadIdx.x] = blockIdx.x;
    if (threadIdx.x == 0) atomicAdd(&arrived->x, 1U);
    uint64_t since_ns = 0;
    while (threadIdx.x == 5 && pl_peek(arrived).x < gridDim.x && pl_keep_waiting(since_ns, patience_ns)) {
    }
    uint32_t block = __shfl_xor_sync(ALL, blockIdx.x, 1);
    __syncthreads();
    if (threadIdx.x == 0 && pl_peek(arrived).x == gridDim.x && PL_SHARED(uint32_t)[1] == block)
        atomicAdd(met, 1U);
}

uint32_t blocks_that_meet(uint32_t blocks, uint64_t patience_ns) {
    auto *met = static_cast<uint32_t *>(pinned_memory(sizeof(uint32_t)));
    auto *arrived = static_cast<uint4 *>(device_memory(16));
    *met = 0;
    expect_ok(cudaMemsetAsync(arrived, 0, 16, nullptr));
    PL_LAUNCH(meet_all_blocks, blocks, 1024, 4096, nullptr, met, arrived, patience_ns);
    expect_ok(cudaDeviceSynchronize());
    return *met;
}

__global__ void add_up(const uint32_t *words, uint32_t *sums) {
    sums[threadIdx.x] = words[threadIdx.x] + __ldg(words + threadIdx.x / 2);
}

} // namespace

HOLDS(an_early_kernel_may_read_weights_and_then_await, "") {
    launch_early(AWAITS);
    expect(pl_emu_count(PL_EMU_KERNEL) == 1);
}

REFUSED(an_early_kernel_reading_its_input, "", "launched early, and reads") {
    launch_early(READS_FIRST);
}

REFUSED(an_early_kernel_writing, "", "launched early, and writes") {
    launch_early(WRITES_FIRST);
}

REFUSED(an_early_kernel_that_never_awaits, "", "ends without awaiting") {
    launch_early(NEVER_AWAITS);
}

REFUSED(an_early_launch_before_hopper, "EMULATED_GPU_CAPABILITY=8.9",
        "needs code for compute capability 9.0") {
    launch_early(AWAITS);
}

HOLDS(a_block_that_waits_gives_way_until_its_patience_ends, "") {
    for (int run = 0; run < 8; run++) expect(mail_arrives(UINT64_MAX));
    expect(!mail_arrives(0) && pl_emu_count(PL_EMU_KERNEL) == 9);
}

HOLDS(only_blocks_that_are_resident_together_can_meet, "EMULATED_GPU_MULTIPROCESSORS=2") {
    expect(blocks_that_meet(4, UINT64_MAX) == 4);
    expect(blocks_that_meet(5, 50000000) < 5);
}

HOLDS(each_block_pays_once_for_what_no_recent_kernel_wrote, "EMULATED_GPU_TRAFFIC=1") {
    int log = name_a_file("EMULATED_GPU_LOG");
    auto *first = static_cast<uint32_t *>(device_memory(400)),
         *second = static_cast<uint32_t *>(device_memory(400));
    PL_LAUNCH(add_up, 3, 100, 0, nullptr, first, second); /* 13 sectors */
    PL_LAUNCH(add_up, 3, 100, 0, nullptr, second, first);
    expect_ok(cudaDeviceSynchronize());
    char text[4096] = "";
    expect(pread(log, text, sizeof text - 1, 0) > 0 && strstr(text, "kernel\t1248\t") &&
           strstr(text, "kernel\t0\t"));
}

HOLDS(each_warps_mma_is_counted, "EMULATED_GPU_TRAFFIC=1") {
    int log = name_a_file("EMULATED_GPU_LOG");
    commit(BFLOAT16, 3, 64); /* which makes two in each warp */
    char text[4096] = "";
    expect(pread(log, text, sizeof text - 1, 0) > 0 && strstr(text, "mma\t12\t"));
}

HOLDS(a_missing_barrier_shows, "") {
    size_t bytes = THREADS * sizeof(uint32_t);
    for (int run = 0; run < 20; run++) {
        expect(all_right(trade_between_warps, bytes, NONE) && all_right(trade_between_lanes, bytes, NONE));
        expect(!all_right(trade_between_warps, bytes, NO_BARRIER_BEFORE_READ));
        expect(!all_right(trade_between_warps, bytes, NO_BARRIER_BEFORE_WRITE));
        expect(!all_right(trade_between_lanes, bytes, NO_SYNCWARP));
    }
}

HOLDS(a_missing_wait_for_a_copy_shows, "") {
    expect(copies_right(NONE) && !copies_right(NO_WAIT));
}

HOLDS(turing_copies_at_once, "EMULATED_GPU_CAPABILITY=7.5") {
    expect(copies_right(NO_WAIT));
}

HOLDS(new_global_and_shared_memory_are_nan, "") {
    size_t bytes = THREADS * sizeof(float);
    expect(all_right(find_nan, bytes, static_cast<const float *>(device_memory(bytes))));
}

HOLDS(shuffles_and_votes_follow_the_manual, "") {
    expect(all_right(use_warp, 0));
}

HOLDS(every_thread_runs_once_and_out_of_order, "") {
    auto *order = static_cast<uint32_t *>(pinned_memory((WORDS + 1) * sizeof(uint32_t)));
    order[WORDS] = 0;
    PL_LAUNCH(note_order, BLOCKS, THREADS, 0, nullptr, order, order + WORDS);
    expect_ok(cudaDeviceSynchronize());
    uint32_t seen[WORDS] = {}, in_place = 0;
    for (uint32_t i = 0; i < WORDS; i++) {
        expect(order[i] < WORDS && seen[order[i]]++ == 0);
        in_place += order[i] == i;
    }
    expect(in_place < WORDS / 8);
}

HOLDS(a_kernel_may_read_device_and_pinned_memory, "") {
    read_wide_at(static_cast<char *>(device_memory(32)) + 16);
    read_wide_at(pinned_memory(16));
    expect(pl_emu_count(PL_EMU_KERNEL) == 2);
}

REFUSED(reading_registered_memory, "", "by its host address") {
    alignas(16) static char host[16];
    expect_ok(cudaHostRegister(host, sizeof host, 0));
    read_wide_at(host);
}

HOLDS(a_kernel_may_read_registered_memory_at_the_address_that_it_is_given, "") {
    alignas(16) static char host[16];
    void *mapped = nullptr;
    expect(cudaHostGetDevicePointer(&mapped, host, 0) == cudaErrorInvalidValue);
    (void)cudaGetLastError();
    expect_ok(cudaHostRegister(host, sizeof host, cudaHostRegisterMapped));
    expect_ok(cudaHostGetDevicePointer(&mapped, host, 0));
    read_wide_at(mapped);
    expect(pl_emu_count(PL_EMU_KERNEL) == 1);
}

REFUSED(reading_past_an_allocation, "", "AddressSanitizer") {
    read_wide_at(static_cast<char *>(device_memory(32)) + 32);
}

REFUSED(reading_between_carved_buffers, "", "AddressSanitizer") {
    pl_arena arena = {};
    arena.size = PL_MIB;
    arena.base = static_cast<decltype(arena.base)>(device_memory(arena.size));
    char *first = static_cast<char *>(pl_take(&arena, 1, 32));
    pl_take(&arena, 1, 32);
    read_wide_at(first + 32);
}

REFUSED(reading_freed_memory, "", "was freed") {
    void *memory = device_memory(16);
    expect_ok(cudaFree(memory));
    read_wide_at(memory);
}

REFUSED(a_misaligned_load, "", "misaligned address") {
    read_wide_at(static_cast<char *>(device_memory(32)) + 8);
}

REFUSED(reading_pageable_memory, "", "is not device memory") {
    uint4 on_host = {};
    read_wide_at(&on_host);
}

HOLDS(the_kernel_that_misbehaves_can_behave, "") {
    commit(NOTHING);
    commit(BFLOAT16);
    expect(pl_emu_count(PL_EMU_KERNEL) == 2);
}

REFUSED(overrunning_shared_memory, "", "AddressSanitizer") {
    commit(SHARED_OVERRUN);
}

REFUSED(overrunning_a_local_array, "", "out of bounds") {
    commit(LOCAL_OVERRUN);
}

REFUSED(ldmatrix_outside_shared_memory, "", "outside the block's 16 bytes") {
    commit(STRAY_ROW);
}

REFUSED(a_misaligned_ldmatrix, "", "is misaligned") {
    commit(CROOKED_ROW, 1, 64, 32);
}

REFUSED(a_lane_leaving_before_mma, "", "needs a whole warp") {
    commit(LANE_LEAVES);
}

REFUSED(a_warp_diverging_at_mma, "", "has diverged") {
    commit(DIVERGES);
}

REFUSED(waiting_at_different_barriers, "", "different barriers") {
    commit(SPLIT_BARRIER);
}

REFUSED(bfloat16_on_turing, "EMULATED_GPU_CAPABILITY=7.5", "only from compute capability 8.0") {
    commit(BFLOAT16);
}

REFUSED(an_empty_grid, "", "empty grid") {
    commit(NOTHING, dim3(1, 0));
}

REFUSED(a_grid_too_high, "", "grid of (1, 65536, 1)") {
    commit(NOTHING, dim3(1, 65536));
}

REFUSED(a_grid_too_deep, "", "grid of (1, 1, 65536)") {
    commit(NOTHING, dim3(1, 1, 65536));
}

REFUSED(a_block_too_large, "", "limit of 1024 threads") {
    commit(NOTHING, 1, dim3(32, 33));
}

REFUSED(passing_the_launch_bounds, "", "__launch_bounds__ of 64") {
    commit(NOTHING, 1, 96);
}

REFUSED(much_shared_memory_unasked, "", "has allowed 49152") {
    commit(NOTHING, 1, 64, 48 * PL_KIB + 16);
}

HOLDS(shared_memory_is_allowed_up_to_the_cards, "EMULATED_GPU_CAPABILITY=7.5") {
    expect(allow_shared(64 * PL_KIB + 16) == cudaErrorInvalidValue &&
           cudaGetLastError() == cudaErrorInvalidValue);
    expect_ok(allow_shared(64 * PL_KIB));
    commit(NOTHING, 1, 64, 64 * PL_KIB);
}

HOLDS(only_a_first_launch_costs_memory, "EMULATED_GPUS=32GiB") {
    size_t before = free_memory();
    commit(NOTHING);
    commit(NOTHING);
    expect(free_memory() == before - 512 * PL_KIB);
}

HOLDS(capture_freezes_a_launchs_arguments, "") {
    cudaStream_t stream = new_stream();
    uint32_t *result = static_cast<uint32_t *>(pinned_memory(sizeof *result)), value = 1;
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    expect_ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    PL_LAUNCH(put, 1, 1, 0, stream, result, value++);
    expect_ok(cudaStreamEndCapture(stream, &graph));
    expect_ok(cudaGraphInstantiate(&executable, graph, 0));
    expect_ok(cudaGraphDestroy(graph));
    expect_ok(cudaStreamSynchronize(stream));
    expect(pl_emu_count(PL_EMU_KERNEL) == 0);
    for (int replay = 0; replay < 2; replay++) {
        *result = 0;
        expect_ok(cudaGraphLaunch(executable, stream));
        expect_ok(cudaStreamSynchronize(stream));
        expect(*result == 1);
    }
}
