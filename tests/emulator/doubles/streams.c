/* streams.c: the runtime's streams and events. */
#include "common/base/wait.h"
#include "tests/emulator/core/context.h"
#include "tests/emulator/core/handle.h"
#include "tests/emulator/core/memory.h"
#include "tests/emulator/core/report.h"
#include "tests/emulator/core/stream.h"

struct CUevent_st {
    int gpu;
    pl_emu_point point;
    pl_emu_queue *capture; /* it was last recorded in this one, and `point` counts captured work */
    int64_t *reached_ns;   /* NULL without timing. Never freed, since queued work may outlive the event. */
};

static cudaError_t create_stream(cudaStream_t *stream, unsigned int flags) {
    *stream = pl_emu_stream_new(!(flags & cudaStreamNonBlocking));
    return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t *pStream) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    return create_stream(pStream, cudaStreamDefault);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned int flags) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    return create_stream(pStream, flags);
}

static pl_emu_stream *uncaptured_stream(cudaStream_t handle) {
    pl_emu_stream *stream = pl_emu_stream_of(handle);
    pl_emu_require(!stream->capture, "this is not allowed while the stream is being captured");
    return stream;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    pl_emu_require(stream, "the default stream cannot be destroyed");
    uncaptured_stream(stream)->destroyed = true; /* its work goes on */
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    pl_emu_finish(pl_emu_end_of(uncaptured_stream(stream)));
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    PL_EMU_RUNTIME_POLL();
    return pl_emu_poll(pl_emu_end_of(uncaptured_stream(stream))) ? cudaSuccess : cudaErrorNotReady;
}

static cudaError_t create_event(cudaEvent_t *event, unsigned int flags) {
    *event = pl_emu_handle_new("event", sizeof **event);
    (*event)->gpu = pl_emu_current_gpu();
    if (!(flags & cudaEventDisableTiming)) (*event)->reached_ns = pl_emu_handle_new("time", sizeof(int64_t));
    return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    return create_event(event, cudaEventDefault);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int flags) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    return create_event(event, flags);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    pl_emu_handle_free("event", event);
    return cudaSuccess;
}

static bool run_record(void *args) {
    int64_t *reached_ns = *(int64_t **)args;
    if (reached_ns) *reached_ns = pl_emu_clock_ns();
    return true;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    pl_emu_handle_check("event", event);
    pl_emu_stream *s = pl_emu_stream_of(stream);
    pl_emu_require(event->gpu == s->gpu, "the event is on GPU %d and the stream on GPU %d", event->gpu,
                   s->gpu);
    if (!s->capture) {
        *(int64_t **)pl_emu_enqueue(s, run_record, sizeof(int64_t *)) = event->reached_ns;
        pl_emu_take_no_time(s);
    }
    event->capture = s->capture;
    event->point = s->capture ? (pl_emu_point){s, s->captured} : pl_emu_end_of(s);
    return cudaSuccess;
}

static pl_emu_point point_of(cudaEvent_t event) {
    pl_emu_handle_check("event", event);
    pl_emu_require(!event->capture,
                   "the event was last recorded in a capture, so only that capture may use it");
    return event->point;
}

/* A capture keeps its streams' work in the order of the calls, which is one order that the graph allows. */
static void wait_in_capture(pl_emu_stream *stream, cudaEvent_t event) {
    pl_emu_require(!stream->capture || stream->capture == event->capture,
                   "a stream that is being captured may wait only for events of the same capture");
    stream->capture = event->capture;
    pl_emu_stream *other = event->point.stream;
    if (stream->began_capture) other->rejoined = PL_MAX(other->rejoined, event->point.count);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    pl_emu_require(flags == 0, "flags %#x are not emulated", flags);
    pl_emu_handle_check("event", event);
    pl_emu_stream *s = pl_emu_stream_of(stream);
    if (s->capture || (event->capture && event->capture == event->point.stream->capture)) {
        wait_in_capture(s, event);
    } else {
        pl_emu_enqueue_wait(s, point_of(event));
    }
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    PL_EMU_RUNTIME_POLL();
    return pl_emu_poll(point_of(event)) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    pl_emu_finish(point_of(event));
    return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
    PL_EMU_RUNTIME_CALL_AS("cudaEventElapsedTime", false, PL_EMU_CONTEXT, cudaErrorUnknown);
    pl_emu_point first = point_of(start), last = point_of(end);
    pl_emu_require(start->reached_ns && end->reached_ns && first.stream && last.stream,
                   "both events must have timing, and have been recorded");
    if (!pl_emu_reached(first) || !pl_emu_reached(last)) return cudaErrorNotReady;
    *ms = (float)(*end->reached_ns - *start->reached_ns) / (float)PL_MILLISECOND_NS;
    return cudaSuccess;
}
