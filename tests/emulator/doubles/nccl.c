/* nccl.c: NCCL's communicators, collectives and windows, between processes on one host.
 * A non-blocking call often gives ncclInProgress, and then neither the communicator nor the stream may be
 * used until ncclCommGetAsyncError has said that it is over. */
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

#include "common/base/wait.h"
#include "common/tensor/dtype.h"
#include "tests/emulator/core/context.h"
#include "tests/emulator/core/handle.h"
#include "tests/emulator/core/ledger.h"
#include "tests/emulator/core/memory.h"
#include "tests/emulator/core/report.h"
#include "tests/emulator/core/settings.h"
#include "tests/emulator/doubles/fabric.h"
#include "tests/emulator/doubles/graphs.h"

#define NCCL_CALL()                                                                                          \
    PL_EMU_ENTER();                                                                                          \
    if (pl_emu_take_fault(PL_EMU_FAIL)) return failure(ncclSystemError, "a fault on demand")

#define CONFIG_MAGIC 0xCAFEBEEFU
#define SHM_BYTES (33 * PL_MIB) /* that a communicator takes in /dev/shm */
#define IDENTITY_BYTES 256

/* NCCL picks an algorithm by the message's size, and connects each when it is first used. */
enum { SMALL, LARGE, ALGORITHMS };
#define LARGE_BYTES (16 * PL_KIB)

typedef enum { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, BROADCAST, KINDS } kind;
static const char *const kind_names[KINDS] = {"ncclAllReduce", "ncclReduceScatter", "ncclAllGather",
                                              "ncclBroadcast"};
static const char *const symmetric_names[KINDS] = {
    "ncclAllReduce (symmetric)", "ncclReduceScatter (symmetric)", "ncclAllGather (symmetric)"};

#define WINDOWS_VERSION NCCL_VERSION(2, 27, 0)
#define OLD_VERSION NCCL_VERSION(2, 14, 3)

/* The emulator keeps one allocation of ncclMemAlloc's at a time, with one window on it. */
static struct {
    pl_emu_range allocation, window;
    ncclComm_t comm; /* with which the window is registered, or NULL */
    bool symmetric;
} registered;

typedef enum { JOINING, READY, ENQUEUING, FINALIZING, FINALIZED, ENDED } phase;

/* Never freed, since queued work may outlive it. */
struct ncclComm {
    pl_emu_fabric fabric;
    int gpu;
    bool blocking, stalled;
    phase phase;
    ncclResult_t error;
    bool connected[ALGORITHMS];
    bool had_window, loaded[KINDS]; /* the symmetric kernels' buffers, and their code */
    size_t charged_bytes;
    pl_emu_point last_work;
};

typedef struct {
    ncclComm_t comm; /* first, for pl_emu_graphs_hold */
    kind kind;
    bool symmetric, corrupt, captured;
    const char *from;
    char *to;
    size_t bytes; /* from each rank */
    ncclDataType_t type;

    size_t done_bytes;
    bool posted;
} collective;

static const char *last_error = "";

static ncclResult_t failure(ncclResult_t result, const char *text) {
    last_error = text;
    return result;
}

const char *ncclGetLastError(ncclComm_t comm) {
    (void)comm;
    return last_error;
}

const char *ncclGetErrorString(ncclResult_t result) {
    static const char *const texts[] = {
        "no error",         "unhandled cuda error", "unhandled system error", "internal error",
        "invalid argument", "invalid usage",        "remote process exited",  "NCCL operation in progress"};
    return (size_t)result < PL_COUNT(texts) ? texts[result] : "unknown result code";
}

ncclResult_t ncclGetVersion(int *version) {
    NCCL_CALL();
    *version = pl_emu_settings()->old_nccl ? OLD_VERSION : NCCL_VERSION_CODE;
    return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
    NCCL_CALL();
    *uniqueId = (ncclUniqueId){0};
    pl_emu_fabric_create(uniqueId->internal);
    return ncclSuccess;
}

static ncclResult_t charge(ncclComm_t comm, size_t card_bytes, const char *what) {
    size_t bytes = comm->fabric.ranks > 1 ? pl_emu_cost(comm->gpu, card_bytes) : 0;
    if (!pl_emu_charge(comm->gpu, bytes, what))
        return failure(ncclUnhandledCudaError, "Cuda failure 2 'out of memory'");
    comm->charged_bytes += bytes;
    return ncclSuccess;
}

static ncclResult_t connect_algorithm(ncclComm_t comm, int algorithm) {
    if (comm->connected[algorithm]) return ncclSuccess;
    ncclResult_t result = charge(comm, PL_EMU_CONNECTION_BYTES, "NCCL connection");
    comm->connected[algorithm] = result == ncclSuccess;
    return result;
}

static bool is_switched_off(const char *variable) {
    const char *value = getenv(variable);
    return value && !strcmp(value, "0");
}

static ncclResult_t finish_joining(ncclComm_t comm) {
    const pl_emu_fabric *f = &comm->fabric;
    for (int a = 0; a < f->ranks; a++)
        for (int b = 0; b < a; b++)
            if (!strcmp(pl_emu_fabric_inbox(f, a), pl_emu_fabric_inbox(f, b)))
                return failure(ncclInvalidUsage, "Duplicate GPU detected");
    if (pl_emu_settings()->no_numa && !is_switched_off("NCCL_CUMEM_HOST_ENABLE"))
        return failure(ncclUnhandledCudaError, "Cuda failure 1 'invalid argument'");
    if (pl_emu_settings()->no_nvls && !is_switched_off("NCCL_NVLS_ENABLE"))
        return failure(ncclUnhandledCudaError, "Cuda failure 401 'the operation cannot be performed'");
    ncclResult_t result = charge(comm, PL_EMU_COMMUNICATOR_BYTES, "NCCL communicator");
    for (int i = 0; i < ALGORITHMS && !result && is_switched_off("NCCL_RUNTIME_CONNECT"); i++)
        result = connect_algorithm(comm, i);
    return result;
}

/* Moves what a call left in the background one step on. */
static ncclResult_t progress(ncclComm_t comm) {
    if (comm->stalled) return ncclInProgress;
    if (comm->phase == JOINING) {
        if (!pl_emu_fabric_all_posted(&comm->fabric)) return ncclInProgress;
        comm->error = finish_joining(comm);
        comm->phase = READY;
    } else if (comm->phase == ENQUEUING) {
        if (pl_emu_toss()) return ncclInProgress;
        comm->last_work.stream->with_nccl = false;
        comm->phase = READY;
    } else if (comm->phase == FINALIZING) {
        if (!pl_emu_poll(comm->last_work)) return ncclInProgress;
        comm->phase = FINALIZED;
    }
    return comm->error;
}

static ncclResult_t conclude(ncclComm_t comm, phase next) {
    comm->phase = next;
    if (!comm->blocking) return ncclInProgress;
    while (progress(comm) == ncclInProgress) pl_emu_doze(100 * PL_MICROSECOND_NS);
    return comm->error;
}

static ncclResult_t join(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                         const ncclConfig_t *config) {
    pl_emu_require(rank >= 0 && rank < nranks && nranks <= PL_EMU_MAX_RANKS, "there is no rank %d of %d",
                   rank, nranks);
    pl_emu_require(!config || config->magic == CONFIG_MAGIC,
                   "the config did not start as NCCL_CONFIG_INITIALIZER");
    if (pl_emu_ready(PL_EMU_CONTEXT) != cudaSuccess) return failure(ncclUnhandledCudaError, "Cuda failure");
    pl_emu_forbid_capture();
    struct statvfs shm;
    if (statvfs("/dev/shm", &shm) == 0 && shm.f_bavail * shm.f_frsize < SHM_BYTES)
        return failure(ncclSystemError, "Error while creating shared memory segment");
    pl_emu_fabric fabric;
    if (!pl_emu_fabric_join(&fabric, commId.internal, rank, nranks))
        return failure(ncclRemoteError, "Connection refused");

    *comm = pl_emu_handle_new("communicator", sizeof **comm);
    **comm = (struct ncclComm){.fabric = fabric,
                               .gpu = pl_emu_current_gpu(),
                               .blocking = !config || config->blocking != 0,
                               .stalled = pl_emu_take_fault(PL_EMU_STALL)};
    const char *host = getenv("NCCL_HOSTID");
    pl_emu_message *greeting = pl_emu_fabric_outbox(&fabric);
    snprintf(greeting->purpose, sizeof greeting->purpose, "a communicator of %d", nranks);
    snprintf(greeting->data, IDENTITY_BYTES, "GPU %d of %s", (*comm)->gpu, host ? host : "");
    if (!(*comm)->stalled) pl_emu_fabric_post(&fabric);
    return conclude(*comm, JOINING);
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
    pl_emu_set_rank(rank);
    *comm = NULL;
    NCCL_CALL();
    return join(comm, nranks, commId, rank, NULL);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config) {
    pl_emu_set_rank(rank);
    *comm = NULL;
    NCCL_CALL();
    return join(comm, nranks, commId, rank, config);
}

static void check_lives(ncclComm_t comm) {
    pl_emu_handle_check("communicator", comm);
    pl_emu_require(comm->phase != ENDED, "the communicator was destroyed or aborted");
}

static void check_ready(ncclComm_t comm) {
    check_lives(comm);
    pl_emu_require(comm->phase != FINALIZED, "the communicator was finalized");
    pl_emu_require(comm->phase == READY,
                   "the communicator is busy until ncclCommGetAsyncError gives ncclSuccess");
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
    PL_EMU_ENTER_AS(__func__, true);
    check_lives(comm);
    if (pl_emu_take_fault(PL_EMU_FAIL)) comm->error = failure(ncclRemoteError, "a fault on demand");
    *asyncError = comm->error ? comm->error : progress(comm);
    return ncclSuccess;
}

static pl_dtype float_type(ncclDataType_t type) {
    return type == ncclFloat16    ? PL_F16
           : type == ncclBfloat16 ? PL_BF16
           : type == ncclFloat32  ? PL_F32
                                  : PL_DTYPE_AUTO;
}

static size_t element_bytes(ncclDataType_t type) {
    if (type == ncclInt8 || type == ncclUint8) return 1;
    if (type == ncclInt32 || type == ncclUint32) return 4;
    pl_emu_require(float_type(type) != PL_DTYPE_AUTO, "type %d is not emulated", (int)type);
    return pl_dtype_bytes(float_type(type));
}

static size_t received_bytes(const collective *c) {
    size_t ranks = (size_t)c->comm->fabric.ranks;
    return c->kind == ALL_GATHER ? c->bytes * ranks : c->kind == REDUCE_SCATTER ? c->bytes / ranks : c->bytes;
}

static bool lies_in_window(const void *buffer, size_t bytes) {
    return pl_emu_range_holds(registered.window, buffer) &&
           pl_emu_range_holds(registered.window, (const char *)buffer + bytes - 1);
}

static void check_buffers(const collective *c) {
    size_t rank = (size_t)c->comm->fabric.rank;
    pl_emu_range to = {(uintptr_t)c->to, received_bytes(c)}, from = {(uintptr_t)c->from, c->bytes};
    pl_emu_check_device("the send buffer", c->comm->gpu, c->from, from.bytes, element_bytes(c->type));
    pl_emu_check_device("the receive buffer", c->comm->gpu, c->to, to.bytes, element_bytes(c->type));
    bool in_place = c->kind == ALL_GATHER       ? c->from == c->to + rank * from.bytes
                    : c->kind == REDUCE_SCATTER ? c->to == c->from + rank * to.bytes
                                                : c->from == c->to;
    pl_emu_require(in_place || !(pl_emu_range_holds(to, c->from) || pl_emu_range_holds(from, c->to)),
                   "the buffers overlap, but not in the way that NCCL calls in place");
    pl_emu_require(!c->symmetric || (lies_in_window(c->from, from.bytes) && lies_in_window(c->to, to.bytes)),
                   "a buffer starts in a window and ends outside it, or the window is gone");
}

/* As around a ring, each rank's addition is rounded to the buffer's type. */
static void receive(const collective *c, size_t bytes) {
    const pl_emu_fabric *f = &c->comm->fabric;
    /* The part of the senders' buffers that this rank takes, within this round's. */
    size_t own = c->kind == REDUCE_SCATTER ? (size_t)f->rank * received_bytes(c) : 0;
    size_t start = PL_MAX(own, c->done_bytes), end = PL_MIN(own + received_bytes(c), c->done_bytes + bytes);
    if (start >= end) return;
    char *to = c->to + (start - own);
    pl_dtype dtype = float_type(c->type);
    size_t count = (end - start) / element_bytes(c->type);
    for (int rank = 0; rank < (c->kind == BROADCAST ? 1 : f->ranks); rank++) {
        const char *from = pl_emu_fabric_inbox(f, rank) + (start - c->done_bytes);
        if (c->kind == ALL_GATHER || rank == 0) {
            memcpy(to + (size_t)rank * c->bytes, from, end - start);
            continue;
        }
        for (size_t i = 0; i < count; i++)
            pl_dtype_store(to, dtype, i, pl_dtype_load(to, dtype, i) + pl_dtype_load(from, dtype, i));
    }
}

static const char *name_of(const collective *c) {
    return (c->symmetric ? symmetric_names : kind_names)[c->kind];
}

/* A symmetric kernel finds the whole buffer in a peer's window by its offset in this rank's. */
static void describe(const collective *c, pl_emu_message *message) {
    uintptr_t from = (uintptr_t)c->from - registered.window.start,
              to = (uintptr_t)c->to - registered.window.start;
    snprintf(message->purpose, sizeof message->purpose, "%s of %zu bytes of type %d at %zu and %zu%s",
             name_of(c), c->bytes, (int)c->type, c->symmetric && c->kind != ALL_GATHER ? from : 0,
             c->symmetric && c->kind != REDUCE_SCATTER ? to : 0, c->captured ? " in a graph" : "");
}

static bool run_collective(void *args) {
    collective *c = args;
    const pl_emu_fabric *f = &c->comm->fabric;
    if (c->comm->phase == ENDED) return true;
    if (!c->posted) check_buffers(c);
    for (; c->done_bytes < c->bytes; c->done_bytes += PL_EMU_MESSAGE_BYTES, c->posted = false) {
        size_t bytes = PL_MIN(c->bytes - c->done_bytes, PL_EMU_MESSAGE_BYTES);
        if (!c->posted) {
            pl_emu_message *message = pl_emu_fabric_outbox(f);
            describe(c, message);
            memcpy(message->data, c->from + c->done_bytes, bytes);
            pl_emu_fabric_post(f);
            c->posted = true;
        }
        if (!pl_emu_fabric_all_posted(f)) return false;
        receive(c, bytes);
    }
    if (c->corrupt && c->bytes > 0) c->to[element_bytes(c->type) - 1] ^= 0x40;
    pl_emu_record(PL_EMU_COLLECTIVE, c->bytes, name_of(c));
    return true;
}

/* NCCL takes a symmetric kernel whenever both buffers start in a symmetric window. */
static bool is_symmetric(const collective *c) {
    return registered.comm == c->comm && registered.symmetric && symmetric_names[c->kind] &&
           pl_emu_range_holds(registered.window, c->from) && pl_emu_range_holds(registered.window, c->to);
}

static ncclResult_t pay_for_first_use(const collective *c) {
    if (!c->symmetric) return connect_algorithm(c->comm, c->bytes < LARGE_BYTES ? SMALL : LARGE);
    if (c->comm->loaded[c->kind]) return ncclSuccess;
    c->comm->loaded[c->kind] = true;
    return charge(c->comm, PL_EMU_KERNEL_BYTES, name_of(c));
}

static bool run_stall(void *args) {
    return (*(ncclComm_t *)args)->phase == ENDED; /* aborting frees the stream */
}

static ncclResult_t start(collective c, cudaStream_t handle) {
    ncclComm_t comm = c.comm;
    check_ready(comm);
    if (comm->error) return comm->error;
    if (pl_emu_ready(PL_EMU_CONTEXT) != cudaSuccess) return failure(ncclUnhandledCudaError, "Cuda failure");
    pl_emu_stream *stream = pl_emu_stream_of(handle);
    pl_emu_require(stream->gpu == comm->gpu, "the communicator is on GPU %d", comm->gpu);
    c.symmetric = is_symmetric(&c);
    check_buffers(&c);
    ncclResult_t result = pay_for_first_use(&c);
    if (result != ncclSuccess) return result;

    if (!stream->capture)
        pl_emu_enqueue_wait(stream, comm->last_work); /* NCCL orders a communicator's work */
    if (pl_emu_take_fault(PL_EMU_STALL))
        *(ncclComm_t *)pl_emu_enqueue(stream, run_stall, sizeof(ncclComm_t)) = comm;
    c.captured = stream->capture != NULL; /* which NCCL requires to be so on all ranks or none */
    c.corrupt = pl_emu_take_fault(PL_EMU_CORRUPT) || (c.symmetric && pl_emu_settings()->wrong_windows);
    *(collective *)pl_emu_enqueue(stream, run_collective, sizeof c) = c;
    comm->last_work = pl_emu_end_of(stream);
    if (!comm->blocking && !stream->capture) pl_emu_record(PL_EMU_THREAD, 0, "a non-blocking collective");
    if (comm->blocking || pl_emu_toss()) return ncclSuccess;
    stream->with_nccl = true;
    return conclude(comm, ENQUEUING);
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    NCCL_CALL();
    pl_emu_require(op == ncclSum && float_type(datatype) != PL_DTYPE_AUTO,
                   "only sums of floats are emulated");
    size_t bytes = count * element_bytes(datatype);
    return start(
        (collective){.comm = comm, .from = sendbuff, .to = recvbuff, .bytes = bytes, .type = datatype},
        stream);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
    NCCL_CALL();
    pl_emu_require(op == ncclSum && float_type(datatype) != PL_DTYPE_AUTO,
                   "only sums of floats are emulated");
    check_lives(comm);
    size_t bytes = recvcount * element_bytes(datatype) * (size_t)comm->fabric.ranks;
    return start((collective){.comm = comm,
                              .kind = REDUCE_SCATTER,
                              .from = sendbuff,
                              .to = recvbuff,
                              .bytes = bytes,
                              .type = datatype},
                 stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
    NCCL_CALL();
    size_t bytes = sendcount * element_bytes(datatype);
    return start((collective){.comm = comm,
                              .kind = ALL_GATHER,
                              .from = sendbuff,
                              .to = recvbuff,
                              .bytes = bytes,
                              .type = datatype},
                 stream);
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                           int root, ncclComm_t comm, cudaStream_t stream) {
    NCCL_CALL();
    pl_emu_require(root == 0, "only broadcasts from rank 0 are emulated");
    size_t bytes = count * element_bytes(datatype);
    return start((collective){.comm = comm,
                              .kind = BROADCAST,
                              .from = sendbuff,
                              .to = recvbuff,
                              .bytes = bytes,
                              .type = datatype},
                 stream);
}

#if NCCL_VERSION_CODE >= WINDOWS_VERSION
#define WINDOWS_CALL()                                                                                       \
    NCCL_CALL();                                                                                             \
    pl_emu_require(!pl_emu_settings()->old_nccl, "NCCL 2.14 has no such function");                          \
    pl_emu_forbid_capture()

ncclResult_t ncclMemAlloc(void **ptr, size_t size) {
    WINDOWS_CALL();
    pl_emu_require(registered.allocation.bytes == 0, "only one such allocation at a time is emulated");
    *ptr = pl_emu_ready(PL_EMU_CONTEXT) == cudaSuccess ? pl_emu_allocate(pl_emu_current_gpu(), size) : NULL;
    if (!*ptr) return failure(ncclUnhandledCudaError, "Cuda failure 2 'out of memory'");
    registered.allocation = (pl_emu_range){(uintptr_t)*ptr, size};
    return ncclSuccess;
}

ncclResult_t ncclMemFree(void *ptr) {
    WINDOWS_CALL();
    pl_emu_require(ptr && (uintptr_t)ptr == registered.allocation.start, "%p is not from ncclMemAlloc", ptr);
    pl_emu_require(!registered.comm, "a window on this memory is still registered");
    pl_emu_finish_device();
    pl_emu_deallocate(ptr);
    registered.allocation = (pl_emu_range){0};
    return ncclSuccess;
}

/* NCCL maps each peer's whole allocation at the size of its own, and waits for the peers on the host. */
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buff, size_t size, ncclWindow_t *win,
                                    int winFlags) {
    WINDOWS_CALL();
    check_ready(comm);
    pl_emu_range whole = registered.allocation;
    size_t offset = (uintptr_t)buff - whole.start;
    pl_emu_require(offset < whole.bytes && size <= whole.bytes - offset,
                   "a window must lie in memory from ncclMemAlloc");
    pl_emu_require(offset % 4096 == 0, "a window must start on a multiple of 4096 bytes");
    pl_emu_require(!registered.comm, "only one window at a time is emulated");
    const pl_emu_fabric *f = &comm->fabric;
    pl_emu_finish(comm->last_work);
    pl_emu_message *message = pl_emu_fabric_outbox(f);
    snprintf(message->purpose, sizeof message->purpose, "a window at %zu in %zu bytes, with flags %d", offset,
             whole.bytes, winFlags);
    pl_emu_fabric_post(f);
    while (!pl_emu_fabric_all_posted(f)) pl_emu_doze(100 * PL_MICROSECOND_NS);

    /* Where there are no symmetric kernels, the call succeeds all the same. */
    bool symmetric = winFlags & NCCL_WIN_COLL_SYMMETRIC && !pl_emu_settings()->no_peer_access &&
                     !is_switched_off("NCCL_WIN_ENABLE");
    if (symmetric && !comm->had_window) {
        ncclResult_t result = charge(comm, PL_EMU_WINDOWS_BYTES, "NCCL windows");
        if (result != ncclSuccess) return result;
        comm->had_window = true;
    }
    registered.window = (pl_emu_range){(uintptr_t)buff, size};
    registered.comm = comm;
    registered.symmetric = symmetric;
    *win = (ncclWindow_t)&registered;
    return ncclSuccess;
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win) {
    WINDOWS_CALL();
    check_lives(comm);
    pl_emu_require(win == (ncclWindow_t)&registered && registered.comm == comm, "there is no such window");
    registered.window = (pl_emu_range){0};
    registered.comm = NULL;
    return ncclSuccess;
}
#endif

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
    NCCL_CALL();
    check_ready(comm);
    return conclude(comm, FINALIZING);
}

static ncclResult_t end(ncclComm_t comm) {
    pl_emu_require(!pl_emu_graphs_hold(run_collective, comm),
                   "this would hang: a graph still holds the communicator");
    if (comm->phase == ENQUEUING) comm->last_work.stream->with_nccl = false;
    comm->phase = ENDED;
    pl_emu_refund(comm->gpu, comm->charged_bytes, "NCCL communicator");
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    NCCL_CALL();
    check_lives(comm);
    if (comm->phase != FINALIZED) check_ready(comm);
    pl_emu_require(registered.comm != comm, "a window is still registered");
    pl_emu_finish(comm->last_work);
    return end(comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    NCCL_CALL();
    check_lives(comm);
    return end(comm);
}
