/* nccl.c: scenarios of collectives. Every rank runs the scenario, and rank 0's end is the verdict. */
#include <nccl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/emulator/self/scenario.h"

static int rank;
static ncclComm_t comm;
static cudaStream_t stream;

static ncclResult_t settle(ncclResult_t result) {
    for (; result == ncclInProgress; sleep_ms(1)) expect_ok(ncclCommGetAsyncError(comm, &result));
    return result;
}

static ncclResult_t start_joining(int ranks, bool one_gpu) {
    ncclUniqueId id;
    expect_ok(ncclGetUniqueId(&id));
    for (int peer = 1; peer < ranks && rank == 0; peer++)
        if (fork_peer() == 0) rank = peer;
    if (getenv("NCCL_HOSTID") && rank > 0) setenv("NCCL_HOSTID", "another", 1);
    expect_ok(cudaSetDevice(one_gpu ? 0 : rank));
    stream = new_stream();
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    return ncclCommInitRankConfig(&comm, ranks, id, rank, &config);
}

static void join(int ranks) {
    expect_ok(settle(start_joining(ranks, false)));
}

static void await_peers(void) {
    for (int status = 0; wait(&status) > 0;) expect(status == 0);
}

static ncclResult_t sum(float *values, size_t count) {
    return ncclAllReduce(values, values, count, ncclFloat32, ncclSum, comm, stream);
}

/* Gives the first element of the sum of (rank + 1) * (i + 1), and checks the rest. */
static float sum_multiples(int ranks, size_t count) {
    size_t bytes = count * sizeof(float);
    float *host = pinned_memory(bytes), *device = device_memory(bytes);
    for (size_t i = 0; i < count; i++) host[i] = (float)(rank + 1) * (float)(i + 1);
    expect_ok(cudaMemcpyAsync(device, host, bytes, cudaMemcpyDefault, stream));
    expect_ok(settle(sum(device, count)));
    expect_ok(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDefault, stream));
    expect_ok(cudaStreamSynchronize(stream));
    for (size_t i = 1; i < count; i++) expect(2 * host[i] == (float)(ranks * (ranks + 1)) * (float)(i + 1));
    return host[0];
}

HOLDS(three_ranks_sum_and_gather, "EMULATED_GPUS=3x64MiB") {
    join(3);
    expect(sum_multiples(3, 1) == 6 && sum_multiples(3, 200000) == 6);
    char *parts = device_memory(3), gathered[3];
    expect_ok(cudaMemsetAsync(parts + rank, 'a' + rank, 1, stream));
    expect_ok(settle(ncclAllGather(parts + rank, parts, 1, ncclUint8, comm, stream)));
    expect_ok(cudaMemcpyAsync(gathered, parts, 3, cudaMemcpyDefault, stream));
    expect(gathered[0] == 'a' && gathered[1] == 'b' && gathered[2] == 'c');
    expect_ok(settle(ncclCommFinalize(comm)));
    expect_ok(ncclCommDestroy(comm));
    await_peers();
}

/* Of one small and one large sum, twice each. */
static size_t late_cost(void) {
    join(2);
    expect(free_memory() <= 32 * PL_GIB - (400 + 128) * PL_MIB);
    float *values = device_memory(PL_MIB);
    size_t before = free_memory();
    for (int i = 0; i < 4; i++) expect_ok(settle(sum(values, i % 2 ? 65536 : 1)));
    expect_ok(cudaStreamSynchronize(stream));
    await_peers();
    return before - free_memory();
}

HOLDS(a_new_size_of_message_costs_memory, "EMULATED_GPUS=2x32GiB") {
    expect(late_cost() == 64 * PL_MIB);
}

HOLDS(connections_can_be_made_at_the_start, "EMULATED_GPUS=2x32GiB NCCL_RUNTIME_CONNECT=0") {
    expect(late_cost() == 0);
}

HOLDS(ranks_cannot_share_a_gpu, "") {
    expect(settle(start_joining(2, true)) == ncclInvalidUsage);
    await_peers();
}

HOLDS(ranks_that_claim_different_hosts_can, "NCCL_HOSTID=one") {
    expect_ok(settle(start_joining(2, true)));
    expect(sum_multiples(2, 4) == 3);
    await_peers();
}

HOLDS(a_result_is_corrupted_on_demand, "EMULATED_GPU_FAULTS=corrupt:ncclAllReduce:2@rank1") {
    join(2);
    expect(sum_multiples(2, 4) == 3);
    expect((sum_multiples(2, 4) == 3) == (rank == 0));
    await_peers();
}

HOLDS(a_stalled_peer_is_silent_until_the_abort, "EMULATED_GPU_FAULTS=stall:ncclAllReduce:1@rank1") {
    join(2);
    expect_ok(settle(sum(device_memory(4), 1)));
    for (int i = 0; i < 50; i++)
        expect(cudaStreamQuery(stream) == cudaErrorNotReady && !settle(ncclInProgress));
    expect_ok(ncclCommAbort(comm));
    if (rank == 0) await_peers();
    expect_ok(cudaStreamSynchronize(stream));
}

REFUSED(collectives_that_differ, "", "the ranks disagree") {
    join(2);
    expect_ok(settle(sum(device_memory(8), (size_t)rank + 1)));
    cudaStreamSynchronize(stream);
}

REFUSED(a_collective_before_joining_is_over, "", "the communicator is busy") {
    start_joining(1, false);
    sum(device_memory(4), 1);
}

REFUSED(using_the_stream_while_nccl_has_it, "", "the stream is NCCL's") {
    join(1);
    float *value = device_memory(4);
    while (sum(value, 1) != ncclInProgress) continue;
    cudaStreamQuery(stream);
}

REFUSED(gathering_from_the_wrong_part, "", "the buffers overlap") {
    join(2);
    char *parts = device_memory(2);
    if (rank == 0) ncclAllGather(parts + 1, parts, 1, ncclUint8, comm, stream);
}

REFUSED(summing_host_memory, "", "is not device memory") {
    join(1);
    sum(&(float){0}, 1);
}

REFUSED(destroying_a_communicator_before_its_graph, "", "a graph still holds") {
    join(1);
    float *value = device_memory(4);
    cudaGraph_t graph = NULL;
    expect_ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    expect_ok(settle(sum(value, 1)));
    expect_ok(cudaStreamEndCapture(stream, &graph));
    ncclCommDestroy(comm);
}

/* Element i of rank r's buffer is (r + 1) * (i % 1000). Says whether this rank's part has their sum. */
static bool scatters_rightly(int ranks, float *device, size_t part) {
    size_t bytes = (size_t)ranks * part * sizeof(float), own = (size_t)rank * part;
    float *host = pinned_memory(bytes);
    for (size_t i = 0; i < (size_t)ranks * part; i++) host[i] = (float)(rank + 1) * (float)(i % 1000);
    expect_ok(cudaMemcpyAsync(device, host, bytes, cudaMemcpyDefault, stream));
    expect_ok(settle(ncclReduceScatter(device, device + own, part, ncclFloat32, ncclSum, comm, stream)));
    expect_ok(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDefault, stream));
    expect_ok(cudaStreamSynchronize(stream));
    for (size_t i = 0; i < (size_t)ranks * part; i++) {
        int factor = i - own < part ? ranks * (ranks + 1) / 2 : rank + 1;
        if (host[i] != (float)factor * (float)(i % 1000)) return false;
    }
    return true;
}

HOLDS(three_ranks_scatter_a_sum, "EMULATED_GPUS=3x64MiB") {
    join(3);
    expect(scatters_rightly(3, device_memory(12), 1) && scatters_rightly(3, device_memory(600000), 50000));
    await_peers();
}

REFUSED(scattering_to_the_wrong_part, "", "the buffers overlap") {
    join(2);
    float *parts = device_memory(8);
    if (rank == 0) ncclReduceScatter(parts, parts + 1, 1, ncclFloat32, ncclSum, comm, stream);
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
static ncclWindow_t window;

static float *window_of(size_t allocated_bytes, size_t bytes) {
    void *memory = NULL;
    expect_ok(ncclMemAlloc(&memory, allocated_bytes));
    expect_ok(ncclCommWindowRegister(comm, memory, bytes, &window, NCCL_WIN_COLL_SYMMETRIC));
    return memory;
}

HOLDS(windows_cost_memory_and_so_does_each_symmetric_kernel, "EMULATED_GPUS=2x32GiB") {
    join(2);
    size_t before = free_memory();
    float *values = window_of(64, 64);
    expect(before - free_memory() == (2 + 48) * PL_MIB);
    expect(scatters_rightly(2, values, 8) && scatters_rightly(2, values, 4));
    expect(before - free_memory() == (2 + 48) * PL_MIB + 512 * PL_KIB);
    expect_ok(ncclCommWindowDeregister(comm, window));
    expect_ok(ncclMemFree(values));
    await_peers();
}

HOLDS(only_symmetric_kernels_go_wrong_on_demand, "EMULATED_GPU_FAULTS=wrong-windows") {
    join(2);
    expect(!scatters_rightly(2, window_of(64, 64), 8) && scatters_rightly(2, device_memory(64), 8));
    await_peers();
}

HOLDS(without_peer_access_a_window_changes_nothing, "EMULATED_GPU_FAULTS=wrong-windows,no-peer-access") {
    join(2);
    expect(scatters_rightly(2, window_of(64, 64), 8));
    await_peers();
}

REFUSED(a_window_in_ordinary_memory, "", "memory from ncclMemAlloc") {
    join(1);
    ncclCommWindowRegister(comm, device_memory(64), 64, &window, NCCL_WIN_COLL_SYMMETRIC);
}

REFUSED(windows_in_allocations_that_differ, "", "the ranks disagree") {
    join(2);
    window_of(64 + 64 * (size_t)rank, 64);
}

REFUSED(symmetric_buffers_at_different_offsets, "", "the ranks disagree") {
    join(2);
    expect_ok(settle(sum(window_of(64, 64) + rank, 4)));
    cudaStreamSynchronize(stream);
}

REFUSED(a_buffer_that_leaves_its_window, "", "ends outside it") {
    join(1);
    sum(window_of(128, 64), 17);
}

REFUSED(freeing_a_registered_window, "", "still registered") {
    join(1);
    ncclMemFree(window_of(64, 64));
}

REFUSED(destroying_a_communicator_before_its_window, "", "still registered") {
    join(1);
    window_of(64, 64);
    ncclCommDestroy(comm);
}

REFUSED(windows_in_an_old_library, "EMULATED_GPU_FAULTS=old-nccl", "no such function") {
    join(1);
    window_of(64, 64);
}
#endif
