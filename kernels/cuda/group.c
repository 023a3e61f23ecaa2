#include "kernels/cuda/group.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <time.h>

#include "common/base/size.h"
#include "common/base/wait.h"
#include "kernels/cuda/driver.h"

_Static_assert(sizeof(ncclUniqueId) == PL_COMM_ID_BYTES, "a communicator's id is NCCL's");

#define OLDEST_NCCL NCCL_VERSION(2, 14, 0)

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
        {"NCCL_SOCKET_IFNAME",
         "lo"}, /* nothing need listen beyond this host, unless the coordinator says so */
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

bool pl_cuda_group_blame(const pl_cuda_group *g, const char *what, pl_status *st) {
    return pl_fail(st, PL_DEVICE, "ranks 0 %s %u %s; %s; NCCL_DEBUG=INFO tells more",
                   g->ranks == 2 ? "and" : "to", g->ranks - 1, what, pl_collectives_remedy(g->capability));
}

static bool time_out(const pl_cuda_group *g, pl_status *st) {
    char what[128];
    snprintf(what, sizeof what, "did not finish a test of their collectives within %.3g s",
             (double)g->patience_ns / (double)PL_SECOND_NS);
    return pl_cuda_group_blame(g, what, st);
}

static bool fail(const pl_cuda_group *g, ncclResult_t result, const char *doing, pl_status *st) {
    /* A card that has failed makes NCCL fail too, and is the first cause. */
    cudaError_t card =
        result == ncclUnhandledCudaError && g->stream ? cudaStreamQuery(g->stream) : cudaSuccess;
    if (card != cudaErrorNotReady && !pl_cuda_check(card, "working", st)) return false;

    char what[640];
    const char *detail = ncclGetLastError(NULL);
    snprintf(what, sizeof what, "failed while %s: NCCL says \"%s\"%s%.400s", doing,
             ncclGetErrorString(result), detail && *detail ? ": " : "", detail ? detail : "");
    struct statvfs shm;
    size_t needed = g->ranks * PL_SHM_BYTES_PER_RANK;
    if (result != ncclSystemError || statvfs("/dev/shm", &shm) != 0 ||
        pl_mul(shm.f_bavail, shm.f_frsize) >= needed)
        return pl_cuda_group_blame(g, what, st);
    return pl_fail(st, PL_DEVICE,
                   "rank %u %s; /dev/shm has %s free where NCCL may need %s, so enlarge it (in Docker, with "
                   "--shm-size 1g)",
                   g->rank, what, pl_size_text(pl_mul(shm.f_bavail, shm.f_frsize)).text,
                   pl_size_text(needed).text);
}

static ncclResult_t state_of(const pl_cuda_group *g) {
    ncclResult_t state = ncclSuccess, asked = ncclCommGetAsyncError(g->communicator, &state);
    return asked == ncclSuccess ? state : asked;
}

static bool complete(const pl_cuda_group *g, ncclResult_t result, const char *doing, pl_status *st) {
    return result == ncclSuccess || fail(g, result, doing, st);
}

bool pl_cuda_make_comm_id(uint8_t id[PL_COMM_ID_BYTES], uint32_t ranks, pl_status *st) {
    ncclUniqueId unique = {0};
    if (ranks > 1) {
        if (!prepare_library(st)) return false;
        ncclResult_t result = ncclGetUniqueId(&unique);
        if (result != ncclSuccess) return fail(&(pl_cuda_group){.ranks = ranks}, result, "starting NCCL", st);
    }
    memcpy(id, &unique, sizeof unique);
    return true;
}

bool pl_cuda_group_join(pl_cuda_group *g, const uint8_t id[PL_COMM_ID_BYTES], pl_status *st) {
    if (g->ranks == 1) return true;
    if (!prepare_library(st)) return false;
    ncclUniqueId unique;
    memcpy(&unique, id, sizeof unique);
    if (complete(g, ncclCommInitRank(&g->communicator, (int)g->ranks, unique, (int)g->rank), "connecting",
                 st))
        return true;
    g->communicator = NULL; /* aborting one that is half made can hang, before the cause has been told */
    return false;
}

void pl_cuda_group_leave(pl_cuda_group *g, bool healthy) {
    if (!g->communicator) return;
    if (healthy && ncclCommFinalize(g->communicator) == ncclSuccess) {
        ncclCommDestroy(g->communicator);
    } else {
        ncclCommAbort(g->communicator);
    }
    g->communicator = NULL;
}

bool pl_cuda_group_sum(const pl_cuda_group *g, void *values, size_t count, pl_dtype dtype, pl_status *st) {
    if (g->ranks == 1) return true;
    ncclDataType_t type = dtype == PL_BF16 ? ncclBfloat16 : dtype == PL_F16 ? ncclFloat16 : ncclFloat32;
    return complete(g, ncclAllReduce(values, values, count, type, ncclSum, g->communicator, g->stream),
                    "starting an all-reduce", st);
}

bool pl_cuda_group_gather(const pl_cuda_group *g, void *parts, size_t part_bytes, pl_status *st) {
    if (g->ranks == 1) return true;
    const char *own = (char *)parts + g->rank * part_bytes;
    return complete(g, ncclAllGather(own, parts, part_bytes, ncclUint8, g->communicator, g->stream),
                    "starting an all-gather", st);
}

bool pl_cuda_group_broadcast(const pl_cuda_group *g, void *data, size_t bytes, pl_status *st) {
    if (g->ranks == 1) return true;
    return complete(g, ncclBroadcast(data, data, bytes, ncclUint8, 0, g->communicator, g->stream),
                    "starting a broadcast", st);
}

bool pl_cuda_group_check(const pl_cuda_group *g, pl_status *st) {
    ncclResult_t state = g->communicator ? state_of(g) : ncclSuccess;
    return complete(g, state, "running a collective", st);
}

bool pl_cuda_group_drain(const pl_cuda_group *g, pl_status *st) {
    for (int64_t start_ns = pl_now_ns();; pl_cuda_pause(start_ns)) {
        cudaError_t error = cudaStreamQuery(g->stream);
        if (!pl_cuda_group_check(g, st)) return false;
        if (error != cudaErrorNotReady) return pl_cuda_check(error, "running a collective", st);
        if (pl_now_ns() - start_ns > g->patience_ns) return time_out(g, st);
    }
}
