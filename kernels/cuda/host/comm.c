#include "kernels/cuda/host/comm.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <time.h>

#include "common/base/size.h"
#include "common/base/wait.h"
#include "kernels/cuda/host/driver.h"

_Static_assert(sizeof(ncclUniqueId) == PL_COMM_ID_BYTES, "a communicator's id is NCCL's");

#define OLDEST_NCCL NCCL_VERSION(2, 14, 0)
#define WINDOWS_NCCL NCCL_VERSION(2, 27, 0)

void pl_cuda_pause(int64_t start_ns) {
    if (pl_now_ns() - start_ns < PL_MILLISECOND_NS) {
        sched_yield();
    } else {
        nanosleep(&(struct timespec){.tv_nsec = 100 * PL_MICROSECOND_NS}, NULL);
    }
}

/* NCCL reads its environment once, at the first call. What the user has set stands. */
static bool prepare_library(pl_status *st) {
    static const char *const defaults[][2] = {
        /* Nothing need listen beyond this host, unless the coordinator says so. */
        {"NCCL_SOCKET_IFNAME", "lo"},
        {"NCCL_RAS_ENABLE", "0"},
        {"NCCL_GRAPH_REGISTER", "0"}, /* or recording a step could take memory that its trial did not */
        {"NCCL_SET_STACK_SIZE", "1"}, /* or a first launch could enlarge every thread's stack */
        /* Before 2.26.3 these buffers need NUMA calls that containers forbid. The plan counts /dev/shm. */
        {"NCCL_CUMEM_HOST_ENABLE", "0"},
    };
    for (size_t i = 0; i < PL_COUNT(defaults); i++)
        if (setenv(defaults[i][0], defaults[i][1], 0) != 0) return pl_fail_memory(st);
    const char *blocking = getenv("NCCL_COMM_BLOCKING");
    if (blocking && strcmp(blocking, "0") == 0)
        return pl_fail(st, PL_INVALID,
                       "NCCL_COMM_BLOCKING is 0, but the ranks need blocking calls; unset it");
    int version = 0;
    if (ncclGetVersion(&version) == ncclSuccess && version >= OLDEST_NCCL) return true;
    return pl_fail(st, PL_DEVICE, "NCCL's version is %d; install NCCL 2.14 or later, or use --tp 1", version);
}

bool pl_cuda_comm_blame(const pl_cuda_comm *c, const char *what, pl_status *st) {
    return pl_fail(st, PL_DEVICE, "ranks 0 %s %u %s; %s; NCCL_DEBUG=INFO tells more",
                   c->ranks == 2 ? "and" : "to", c->ranks - 1, what, pl_collectives_remedy(c->capability));
}

static bool time_out(const pl_cuda_comm *c, pl_status *st) {
    char what[128];
    snprintf(what, sizeof what, "did not finish a test of their collectives within %.3g s",
             (double)c->patience_ns / (double)PL_SECOND_NS);
    return pl_cuda_comm_blame(c, what, st);
}

static bool fail(const pl_cuda_comm *c, ncclResult_t result, const char *doing, pl_status *st) {
    /* A card that has failed makes NCCL fail too, and is the first cause. */
    cudaError_t card =
        result == ncclUnhandledCudaError && c->stream ? cudaStreamQuery(c->stream) : cudaSuccess;
    if (card != cudaErrorNotReady && !pl_cuda_check(card, "working", st)) return false;

    char what[640];
    const char *detail = ncclGetLastError(NULL);
    snprintf(what, sizeof what, "failed while %s: NCCL says \"%s\"%s%.400s", doing,
             ncclGetErrorString(result), detail && *detail ? ": " : "", detail ? detail : "");
    struct statvfs shm;
    size_t needed = c->ranks * PL_SHM_BYTES_PER_RANK;
    if (result != ncclSystemError || statvfs("/dev/shm", &shm) != 0 ||
        pl_mul(shm.f_bavail, shm.f_frsize) >= needed)
        return pl_cuda_comm_blame(c, what, st);
    return pl_fail(st, PL_DEVICE,
                   "rank %u %s; /dev/shm has %s free where NCCL may need %s, so enlarge it (in Docker, with "
                   "--shm-size 1g)",
                   c->rank, what, pl_size_text(pl_mul(shm.f_bavail, shm.f_frsize)).text,
                   pl_size_text(needed).text);
}

static ncclResult_t state_of(const pl_cuda_comm *c) {
    ncclResult_t state = ncclSuccess, asked = ncclCommGetAsyncError(c->handle, &state);
    return asked == ncclSuccess ? state : asked;
}

static bool complete(const pl_cuda_comm *c, ncclResult_t result, const char *doing, pl_status *st) {
    return result == ncclSuccess || fail(c, result, doing, st);
}

bool pl_cuda_make_comm_id(uint8_t id[PL_COMM_ID_BYTES], uint32_t ranks, pl_status *st) {
    ncclUniqueId unique = {0};
    if (ranks > 1) {
        if (!prepare_library(st)) return false;
        ncclResult_t result = ncclGetUniqueId(&unique);
        if (result != ncclSuccess) return fail(&(pl_cuda_comm){.ranks = ranks}, result, "starting NCCL", st);
    }
    memcpy(id, &unique, sizeof unique);
    return true;
}

bool pl_cuda_comm_join(pl_cuda_comm *c, const uint8_t id[PL_COMM_ID_BYTES], pl_status *st) {
    if (c->ranks == 1) return true;
    if (!prepare_library(st)) return false;
    ncclUniqueId unique;
    memcpy(&unique, id, sizeof unique);
    if (complete(c, ncclCommInitRank(&c->handle, (int)c->ranks, unique, (int)c->rank), "connecting", st))
        return true;
    c->handle = NULL; /* aborting one that is half made can hang, before the cause has been told */
    return false;
}

void pl_cuda_comm_leave(pl_cuda_comm *c, bool healthy) {
    if (!c->handle) return;
    if (healthy && ncclCommFinalize(c->handle) == ncclSuccess) {
        ncclCommDestroy(c->handle);
    } else {
        ncclCommAbort(c->handle);
    }
    c->handle = NULL;
}

static ncclDataType_t type_of(pl_dtype dtype) {
    return dtype == PL_BF16 ? ncclBfloat16 : dtype == PL_F16 ? ncclFloat16 : ncclFloat32;
}

bool pl_cuda_comm_all_reduce(const pl_cuda_comm *c, void *sum, const void *values, size_t count,
                             pl_dtype dtype, pl_status *st) {
    if (c->ranks == 1) return true;
    return complete(c, ncclAllReduce(values, sum, count, type_of(dtype), ncclSum, c->handle, c->stream),
                    "starting an all-reduce", st);
}

bool pl_cuda_comm_reduce_scatter(const pl_cuda_comm *c, void *parts, size_t part_count, pl_dtype dtype,
                                 pl_status *st) {
    if (c->ranks == 1) return true;
    char *own = (char *)parts + c->rank * part_count * pl_dtype_bytes(dtype);
    return complete(c,
                    ncclReduceScatter(parts, own, part_count, type_of(dtype), ncclSum, c->handle, c->stream),
                    "starting a reduce-scatter", st);
}

bool pl_cuda_comm_all_gather(const pl_cuda_comm *c, void *parts, size_t part_bytes, pl_status *st) {
    if (c->ranks == 1) return true;
    const char *own = (char *)parts + c->rank * part_bytes;
    return complete(c, ncclAllGather(own, parts, part_bytes, ncclUint8, c->handle, c->stream),
                    "starting an all-gather", st);
}

bool pl_cuda_comm_broadcast(const pl_cuda_comm *c, void *data, size_t bytes, pl_status *st) {
    if (c->ranks == 1) return true;
    return complete(c, ncclBroadcast(data, data, bytes, ncclUint8, 0, c->handle, c->stream),
                    "starting a broadcast", st);
}

#if NCCL_VERSION_CODE >= WINDOWS_NCCL
/* The library that is loaded may be older than the header, and lack these. */
#pragma weak ncclMemAlloc
#pragma weak ncclMemFree
#pragma weak ncclCommWindowRegister
#pragma weak ncclCommWindowDeregister

bool pl_cuda_has_windows(void) {
    int version = 0;
    return ncclCommWindowRegister && ncclGetVersion(&version) == ncclSuccess && version >= WINDOWS_NCCL;
}

static bool window_call(ncclResult_t result, const char *doing, pl_status *st) {
    if (result == ncclSuccess) return true;
    (void)cudaGetLastError();
    const char *detail = ncclGetLastError(NULL);
    return pl_fail(st, PL_DEVICE, "cannot %s a window (NCCL says \"%s\"%s%.140s)", doing,
                   ncclGetErrorString(result), detail && *detail ? ": " : "", detail ? detail : "");
}

bool pl_cuda_window_allocate(pl_cuda_window *w, size_t bytes, pl_status *st) {
    void *memory = NULL;
    if (!window_call(ncclMemAlloc(&memory, bytes), "allocate", st)) return false;
    *w = (pl_cuda_window){.memory = memory, .bytes = bytes};
    return true;
}

bool pl_cuda_window_register(const pl_cuda_comm *c, pl_cuda_window *w, pl_status *st) {
    ncclWindow_t handle = NULL;
    w->registered =
        window_call(ncclCommWindowRegister(c->handle, w->memory, w->bytes, &handle, NCCL_WIN_COLL_SYMMETRIC),
                    "register", st);
    w->handle = handle;
    return w->registered;
}

void pl_cuda_window_deregister(const pl_cuda_comm *c, pl_cuda_window *w) {
    if (w->registered) ncclCommWindowDeregister(c->handle, w->handle);
    w->registered = false;
}

void pl_cuda_window_free(pl_cuda_window *w) {
    if (!w->registered) ncclMemFree(w->memory);
}
#endif

bool pl_cuda_comm_check(const pl_cuda_comm *c, pl_status *st) {
    ncclResult_t state = c->handle ? state_of(c) : ncclSuccess;
    return complete(c, state, "running a collective", st);
}

bool pl_cuda_comm_drain(const pl_cuda_comm *c, pl_status *st) {
    for (int64_t start_ns = pl_now_ns();; pl_cuda_pause(start_ns)) {
        cudaError_t error = cudaStreamQuery(c->stream);
        if (!pl_cuda_comm_check(c, st)) return false;
        if (error != cudaErrorNotReady) return pl_cuda_check(error, "running a collective", st);
        if (pl_now_ns() - start_ns > c->patience_ns) return time_out(c, st);
    }
}
