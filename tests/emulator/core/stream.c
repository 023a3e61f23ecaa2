#include "tests/emulator/core/stream.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/random.h"
#include "common/base/wait.h"
#include "tests/emulator/core/call.h"
#include "tests/emulator/core/memory.h"
#include "tests/emulator/core/report.h"

#define IDLE_NS (500 * PL_MILLISECOND_NS)
#define RETRY_NS (100 * PL_MICROSECOND_NS)

static int64_t clock_ns;
static pl_emu_stream *streams;
static pl_emu_stream *default_streams[PL_EMU_MAX_GPUS];

bool pl_emu_toss(void) {
    static uint64_t tosses;
    return pl_random_at(~pl_emu_settings()->seed, tosses++) & 1;
}

static pl_emu_work *append(pl_emu_queue *queue, const pl_emu_work *header) {
    pl_emu_work *work = pl_emu_zeroed(sizeof *work + header->args_bytes);
    *work = *header;
    work->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = work;
    queue->last = work;
    queue->added++;
    return work;
}

static void remove_first(pl_emu_queue *queue) {
    pl_emu_work *work = queue->first;
    queue->first = work->next;
    queue->removed++;
    free(work);
}

void pl_emu_queue_copy(pl_emu_queue *to, const pl_emu_queue *from) {
    for (const pl_emu_work *work = from->first; work; work = work->next)
        memcpy(append(to, work)->args, work->args, work->args_bytes);
}

void pl_emu_queue_clear(pl_emu_queue *queue) {
    while (queue->first) remove_first(queue);
}

pl_emu_point pl_emu_end_of(pl_emu_stream *stream) {
    return (pl_emu_point){stream, stream->queue.added};
}

bool pl_emu_reached(pl_emu_point point) {
    return !point.stream || point.stream->queue.removed >= point.count;
}

/* Runs no more than it takes to reach the point. */
static bool advance(pl_emu_point point) {
    if (pl_emu_reached(point)) return true;
    pl_emu_queue *queue = &point.stream->queue;
    if (queue->first->stalled) return false;
    pl_emu_memory_open();
    while (!pl_emu_reached(point)) {
        pl_emu_work *work = queue->first;
        const char *outer_name = pl_emu_blame(work->name);
        bool done = !work->stalled && (work->skipped || work->run(work->args));
        pl_emu_blame(outer_name);
        if (!done) break;
        clock_ns += work->duration_ns;
        remove_first(queue);
    }
    bool awaits_a_peer = !pl_emu_reached(point) && !queue->first->stalled;
    if (awaits_a_peer) {
        pl_emu_memory_leave_open();
    } else {
        pl_emu_memory_close();
    }
    return pl_emu_reached(point);
}

/* Another stream may be far behind or far ahead, so a missing wait shows in either direction. */
static bool advance_among_others(pl_emu_point point) {
    for (pl_emu_stream *other = streams; other; other = other->next)
        if (other != point.stream && other->queue.first && pl_emu_toss()) advance(pl_emu_end_of(other));
    return advance(point);
}

bool pl_emu_poll(pl_emu_point point) {
    static bool declined;
    if (pl_emu_reached(point)) return true;
    declined = !declined && pl_emu_toss();
    if (declined) return false;
    if (!advance_among_others(point)) pl_emu_doze(RETRY_NS); /* leaves the core to the rank that is awaited */
    return pl_emu_reached(point);
}

void pl_emu_finish(pl_emu_point point) {
    while (!pl_emu_reached(point) && !advance_among_others(point)) pl_emu_doze(RETRY_NS);
}

void pl_emu_finish_device(void) {
    for (pl_emu_stream *stream = streams; stream; stream = stream->next)
        if (stream->gpu == pl_emu_current_gpu()) pl_emu_finish(pl_emu_end_of(stream));
}

/* A card works whether or not it is watched, and another rank may be waiting for this one's collective. */
static void *work_unwatched(void *unused) {
    pl_emu_lock();
    for (bool waiting = false;; pl_emu_doze(waiting ? PL_MILLISECOND_NS : IDLE_NS / 4)) {
        waiting = false;
        if (pl_now_ns() - pl_emu_last_call_ns() < IDLE_NS) continue;
        for (pl_emu_stream *stream = streams; stream; stream = stream->next) {
            /* This thread has a current device of its own, by which its work is logged. */
            for (int ordinal = 0; ordinal < pl_emu_settings()->visible; ordinal++)
                if (pl_emu_settings()->gpu_of_ordinal[ordinal] == stream->gpu) pl_emu_select_ordinal(ordinal);
            waiting |= !advance(pl_emu_end_of(stream));
        }
    }
    return unused;
}

static void start_unwatched_work(void) {
    sigset_t blocked, outer;
    sigfillset(&blocked); /* signals to the process are not this thread's business */
    sigdelset(&blocked, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &blocked, &outer);
    pthread_t thread;
    pl_emu_require(pthread_create(&thread, NULL, work_unwatched, NULL) == 0,
                   "the host cannot start a thread");
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &outer, NULL);
}

pl_emu_stream *pl_emu_stream_new(bool blocking) {
    if (!streams) start_unwatched_work();
    pl_emu_stream *stream = pl_emu_zeroed(sizeof *stream);
    *stream = (pl_emu_stream){.next = streams, .gpu = pl_emu_current_gpu(), .blocking = blocking};
    return streams = stream;
}

pl_emu_stream *pl_emu_streams(void) {
    return streams;
}

pl_emu_stream *pl_emu_stream_of(cudaStream_t handle) {
    int gpu = pl_emu_current_gpu();
    if (!handle || handle == cudaStreamLegacy) {
        pl_emu_forbid_capture();
        if (!default_streams[gpu]) default_streams[gpu] = pl_emu_stream_new(true);
        return default_streams[gpu];
    }
    pl_emu_stream *stream = streams;
    while (stream && stream != handle) stream = stream->next;
    pl_emu_require(stream && !stream->destroyed, "%p is no stream: it was never created, or was destroyed",
                   (void *)handle);
    pl_emu_require(!stream->with_nccl, "the stream is NCCL's until ncclCommGetAsyncError gives ncclSuccess");
    pl_emu_require(stream->gpu == gpu, "the stream is on GPU %d, but GPU %d is current", stream->gpu, gpu);
    return stream;
}

static bool run_wait(void *args) {
    return advance(*(pl_emu_point *)args);
}

void pl_emu_enqueue_wait(pl_emu_stream *stream, pl_emu_point point) {
    if (pl_emu_reached(point) || point.stream == stream) return;
    pl_emu_work header = {.name = pl_emu_call_name(), .run = run_wait, .args_bytes = sizeof point};
    memcpy(append(&stream->queue, &header)->args, &point, sizeof point);
}

static void order_with_default_stream(pl_emu_stream *stream) {
    const pl_emu_stream *legacy = default_streams[stream->gpu];
    for (pl_emu_stream *other = streams; other && stream->blocking; other = other->next)
        if (other->gpu == stream->gpu && other->blocking && (stream == legacy || other == legacy))
            pl_emu_enqueue_wait(stream, pl_emu_end_of(other));
}

void *pl_emu_enqueue(pl_emu_stream *stream, pl_emu_run run, size_t args_bytes) {
    pl_emu_work header = {.name = pl_emu_call_name(), .run = run, .args_bytes = args_bytes};
    header.stalled = pl_emu_take_fault(PL_EMU_STALL);
    header.skipped = pl_emu_take_fault(PL_EMU_SKIP);
    header.duration_ns = pl_emu_work_duration_ns();
    if (stream->capture) {
        stream->captured++;
    } else {
        order_with_default_stream(stream);
    }
    return append(stream->capture ? stream->capture : &stream->queue, &header)->args;
}

int64_t pl_emu_clock_ns(void) {
    return clock_ns;
}

void pl_emu_take_no_time(pl_emu_stream *stream) {
    (stream->capture ? stream->capture : &stream->queue)->last->duration_ns = 0;
}

static bool run_nothing(void *args) {
    (void)args;
    return true;
}

void pl_emu_enqueue_all(pl_emu_stream *stream, const pl_emu_queue *work) {
    pl_emu_enqueue(stream, run_nothing, 0); /* carries the call's order and its stall */
    pl_emu_take_no_time(stream);
    pl_emu_queue_copy(stream->capture ? stream->capture : &stream->queue, work);
}

void pl_emu_forbid_capture(void) {
    for (const pl_emu_stream *stream = streams; stream; stream = stream->next)
        pl_emu_require(!stream->capture, "this is not allowed while a stream is being captured");
}
