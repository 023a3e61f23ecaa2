/* memory.c: scenarios of devices, their memory, the log and faults. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/emulator/self/scenario.h"

static cudaError_t try_to_allocate(size_t bytes) {
    void *memory = NULL;
    return cudaMalloc(&memory, bytes);
}

HOLDS(gpus_are_as_set, "EMULATED_GPUS=2x96MiB,1GiB EMULATED_GPU_CAPABILITY=8.6") {
    int count = 0;
    struct cudaDeviceProp card;
    expect(cudaGetDeviceCount(&count) == cudaSuccess && count == 3);
    expect_ok(cudaGetDeviceProperties(&card, 1));
    expect(card.totalGlobalMem == 96 * PL_MIB && card.major == 8 && card.minor == 6 &&
           card.multiProcessorCount == 1);
    expect(pl_emu_count(PL_EMU_ALLOCATE) == 0); /* no context yet */
    expect(cudaSetDevice(3) == cudaErrorInvalidDevice);
}

HOLDS(visible_devices_are_chosen_and_ordered, "EMULATED_GPUS=32MiB,64MiB,96MiB") {
    setenv("CUDA_VISIBLE_DEVICES", "2,0,7,1", 1);
    int count = 0;
    struct cudaDeviceProp card;
    expect(cudaGetDeviceCount(&count) == cudaSuccess && count == 2);
    expect(cudaGetDeviceProperties(&card, 0) == cudaSuccess && card.totalGlobalMem == 96 * PL_MIB);
}

REFUSED(a_setting_that_makes_no_sense, "EMULATED_GPUS=plenty", "EMULATED_GPUS=plenty is not") {
    cudaSetDevice(0);
}

REFUSED(a_fault_that_makes_no_sense, "EMULATED_GPU_FAULTS=fail:cudaMalloc", "EMULATED_GPU_FAULTS=") {
    cudaSetDevice(0);
}

HOLDS(the_driver_may_be_missing, "EMULATED_GPU_FAULTS=no-driver") {
    int count = 0, version = 1;
    expect(cudaGetDeviceCount(&count) == cudaErrorInsufficientDriver);
    expect(cudaDriverGetVersion(&version) == cudaSuccess && version == 0);
}

HOLDS(the_driver_may_be_old, "EMULATED_GPU_FAULTS=old-driver") {
    int count = 0, version = 0;
    expect(cudaGetDeviceCount(&count) == cudaErrorInsufficientDriver);
    expect(cudaDriverGetVersion(&version) == cudaSuccess && version > 0 && version < 12000);
}

HOLDS(there_may_be_no_device, "EMULATED_GPU_FAULTS=no-device") {
    expect(cudaSetDevice(0) == cudaErrorNoDevice);
}

HOLDS(memory_is_counted_and_runs_out, "EMULATED_GPUS=1GiB EMULATED_GPU_OVERHEAD=1") {
    expect(free_memory() == 624 * PL_MIB);
    void *memory = device_memory(1);
    expect(free_memory() == 622 * PL_MIB);
    expect(try_to_allocate(622 * PL_MIB + 1) == cudaErrorMemoryAllocation);
    expect(cudaGetLastError() == cudaErrorMemoryAllocation);
    expect_ok(cudaFree(memory));
    expect_ok(try_to_allocate(624 * PL_MIB));
}

HOLDS(a_context_may_not_fit, "EMULATED_GPUS=256MiB EMULATED_GPU_OVERHEAD=1") {
    expect(cudaSetDevice(0) == cudaErrorMemoryAllocation);
}

HOLDS(processes_share_a_gpu_until_they_die, "EMULATED_GPUS=64MiB EMULATED_GPU_OVERHEAD=0") {
    name_a_file("EMULATED_GPU_LEDGER");
    pid_t neighbour = fork_peer();
    if (neighbour == 0) {
        device_memory(40 * PL_MIB);
        pause();
    }
    while (free_memory() != 24 * PL_MIB) sleep_ms(1);
    expect(try_to_allocate(40 * PL_MIB) == cudaErrorMemoryAllocation);
    kill(neighbour, SIGKILL);
    waitpid(neighbour, NULL, 0);
    expect(free_memory() == 64 * PL_MIB);
}

HOLDS(the_log_lists_calls_and_allocations, "EMULATED_GPU_OVERHEAD=0") {
    int log = name_a_file("EMULATED_GPU_LOG");
    expect_ok(cudaSetDevice(1));
    expect_ok(cudaFree(device_memory(1000)));
    char text[1024] = "";
    expect(read(log, text, sizeof text - 1) > 0);
    expect(strtol(text, NULL, 10) == getpid() && strstr(text, "\t1\tcall\t0\tcudaMalloc\n"));
    expect(strstr(text, "\t1\tallocate\t1000\tcudaMalloc\n") &&
           strstr(text, "\t1\tfree\t1000\tcudaMalloc\n"));
}

REFUSED(the_host_reading_device_memory, "", "the host touched device memory") {
    char *memory = device_memory(16);
    expect_ok(cudaMemset(memory, 0, 16));
    expect_ok(cudaDeviceSynchronize());
    expect(*memory == 0);
}

REFUSED(freeing_twice, "", "freed already") {
    void *memory = device_memory(16);
    cudaFree(memory);
    cudaFree(memory);
}

REFUSED(using_another_gpus_memory, "", "is on GPU 0 and not on GPU 1") {
    void *memory = device_memory(16);
    expect_ok(cudaSetDevice(1));
    cudaMemset(memory, 0, 16);
}

HOLDS(pinning_stops_at_the_limit, "EMULATED_GPU_PIN_LIMIT=12KiB") {
    static char first[8 * PL_KIB], second[8 * PL_KIB];
    expect_ok(cudaHostRegister(first, sizeof first, 0));
    expect(cudaHostRegister(second, sizeof second, 0) == cudaErrorMemoryAllocation);
    expect_ok(cudaHostUnregister(first));
    expect_ok(cudaHostRegister(second, sizeof second, 0));
}

REFUSED(pinning_twice, "", "pinned already") {
    static char bytes[64];
    cudaHostRegister(bytes, 48, 0);
    cudaHostRegister(bytes + 32, 32, 0);
}

HOLDS(a_call_fails_on_demand, "EMULATED_GPU_FAULTS=fail:cudaMalloc:2,fail:cudaMalloc:1+@gpu1") {
    expect_ok(try_to_allocate(1));
    expect(try_to_allocate(1) == cudaErrorMemoryAllocation);
    expect_ok(try_to_allocate(1));
    expect_ok(cudaSetDevice(1));
    for (int i = 0; i < 2; i++) expect(try_to_allocate(1) == cudaErrorMemoryAllocation);
    expect(pl_emu_count(PL_EMU_FAULT) == 3);
}

HOLDS(a_broken_gpu_stays_broken, "EMULATED_GPU_FAULTS=break:*:2") {
    expect_ok(cudaMemset(device_memory(1), 0, 1));
    expect(cudaDeviceSynchronize() == cudaErrorLaunchFailure);
    cudaGetLastError();
    expect(try_to_allocate(1) == cudaErrorLaunchFailure);
}

HOLDS(a_stalled_call_never_returns, "EMULATED_GPU_FAULTS=stall:cudaMalloc:1") {
    int log = name_a_file("EMULATED_GPU_LOG");
    pid_t stalled = fork_peer();
    if (stalled == 0) _exit(try_to_allocate(1));
    while (lseek(log, 0, SEEK_END) == 0) sleep_ms(1);
    sleep_ms(100);
    expect(waitpid(stalled, NULL, WNOHANG) == 0);
}

/* Whether a peer's byte reaches this process's memory. */
static bool peer_can_write(void) {
    int handles[2];
    cudaIpcMemHandle_t handle;
    expect_ok(pipe(handles));
    pid_t peer = fork_peer();
    if (peer == 0) {
        void *theirs = NULL;
        expect(read(handles[0], &handle, sizeof handle) == sizeof handle);
        cudaError_t error = cudaIpcOpenMemHandle(&theirs, handle, cudaIpcMemLazyEnablePeerAccess);
        if (error == cudaErrorPeerAccessUnsupported) _exit(0);
        _exit(error || cudaMemcpy(theirs, "x", 1, cudaMemcpyHostToDevice) || cudaIpcCloseMemHandle(theirs));
    }
    char *own = device_memory(2), seen[2];
    int status = 0;
    expect_ok(cudaMemcpy(own, "ab", 2, cudaMemcpyHostToDevice));
    expect_ok(cudaIpcGetMemHandle(&handle, own));
    expect(write(handles[1], &handle, sizeof handle) == sizeof handle);
    expect(waitpid(peer, &status, 0) == peer && status == 0);
    expect(cudaMemcpy(seen, own, 2, cudaMemcpyDeviceToHost) == cudaSuccess && seen[1] == 'b');
    return seen[0] == 'x';
}

HOLDS(a_peer_maps_exported_memory, "") {
    expect(peer_can_write());
}

HOLDS(peers_may_be_out_of_reach, "EMULATED_GPU_FAULTS=no-peer-access") {
    expect(!peer_can_write());
}

HOLDS(a_board_may_lose_a_peers_writes, "EMULATED_GPU_FAULTS=corrupt:cudaIpcOpenMemHandle:1") {
    expect(!peer_can_write());
}

REFUSED(importing_ones_own_memory, "", "the process that exported it") {
    cudaIpcMemHandle_t handle;
    expect_ok(cudaIpcGetMemHandle(&handle, device_memory(1)));
    cudaIpcOpenMemHandle(&(void *){NULL}, handle, cudaIpcMemLazyEnablePeerAccess);
}
