/* stream.h: queues of work that run as late as they may: when the host waits for them or polls them, or
 * when it has made no call for half a second. A stream that is being captured collects its work instead.
 *     pl_emu_stream *s = pl_emu_stream_of(handle);
 *     fill_args *args = pl_emu_enqueue(s, run_fill, sizeof *args);
 *     *args = (fill_args){...};                  // frozen from here on
 *     pl_emu_finish(pl_emu_end_of(s)); */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Returns false if it must wait for something else. It is called again, and may keep its place in `args`. */
typedef bool (*pl_emu_run)(void *args);

typedef struct pl_emu_work {
    struct pl_emu_work *next;
    const char *name; /* of the call that asked for it */
    pl_emu_run run;
    bool stalled, skipped;
    int64_t duration_ns;
    size_t args_bytes;
    max_align_t args[];
} pl_emu_work;

typedef struct {
    pl_emu_work *first, *last;
    uint64_t added, removed;
} pl_emu_queue;

void pl_emu_queue_copy(pl_emu_queue *to, const pl_emu_queue *from); /* appends */
void pl_emu_queue_clear(pl_emu_queue *queue);

typedef struct CUstream_st {
    struct CUstream_st *next;
    int gpu;
    bool blocking; /* it and the default stream wait for each other */
    bool destroyed;
    pl_emu_queue queue;
    bool with_nccl; /* a call that gave ncclInProgress may still be adding to it */

    pl_emu_queue *capture; /* where its work goes instead, or NULL */
    bool began_capture;    /* or else it joined one, by waiting for an event */
    uint64_t captured;     /* how many pieces of work it has ever captured */
    uint64_t rejoined;     /* how many of those the stream that began the capture has waited for */
} pl_emu_stream;

/* The place in a stream after its first `count` pieces of work. Zeroed, it has been reached. */
typedef struct {
    pl_emu_stream *stream;
    uint64_t count;
} pl_emu_point;

pl_emu_stream *pl_emu_stream_new(bool blocking); /* never freed, so that a point stays good */
pl_emu_stream *pl_emu_streams(void);             /* the list of all */
/* Checks that it lives and is on the current device. NULL is that device's default stream. */
pl_emu_stream *pl_emu_stream_of(cudaStream_t handle);

void *pl_emu_enqueue(pl_emu_stream *stream, pl_emu_run run, size_t args_bytes);
void pl_emu_enqueue_all(pl_emu_stream *stream, const pl_emu_queue *work);
void pl_emu_enqueue_wait(pl_emu_stream *stream, pl_emu_point point);

pl_emu_point pl_emu_end_of(pl_emu_stream *stream);
bool pl_emu_reached(pl_emu_point point);
bool pl_emu_poll(pl_emu_point point); /* sometimes does nothing, but never twice running */
void pl_emu_finish(pl_emu_point point);
void pl_emu_finish_device(void);

/* The durations of all the work that this process has run, summed. Events read it, so times are exact. */
int64_t pl_emu_clock_ns(void);
void pl_emu_take_no_time(pl_emu_stream *stream); /* for the work that was just queued */

bool pl_emu_toss(void); /* a seeded coin, for whatever a card may do either way */

/* A violation if any stream is being captured. */
void pl_emu_forbid_capture(void);
