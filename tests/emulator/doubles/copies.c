/* copies.c: the runtime's copies and fills.
 * Pinned memory is read and written when the copy runs. For pageable memory the runtime's manual allows the
 * call to wait for the stream, and here it always does: that shows a stall which the caller did not
 * expect. */
#include <string.h>

#include "common/base/size.h"
#include "tests/emulator/core/context.h"
#include "tests/emulator/core/memory.h"
#include "tests/emulator/core/report.h"
#include "tests/emulator/core/stream.h"

typedef struct {
    char *start;
    size_t pitch;
    bool on_device;
} side;

typedef struct {
    side to, from; /* a fill has no `from` */
    size_t width, height;
    uint8_t byte;
    int gpu;
} transfer;

static void check_side(const char *what, const transfer *t, const side *s) {
    pl_emu_require(t->height == 1 || (t->width <= s->pitch && s->pitch <= INT32_MAX),
                   "%s's pitch, %zu, is under the width, %zu, or over the limit", what, s->pitch, t->width);
    for (size_t row = 0; row < t->height; row++) {
        if (s->on_device) {
            pl_emu_check_device(what, t->gpu, s->start + row * s->pitch, t->width, 1);
        } else {
            pl_emu_check_host(what, s->start + row * s->pitch, t->width);
        }
    }
}

static size_t extent(const transfer *t, const side *s) {
    return (t->height - 1) * s->pitch + t->width;
}

static bool is_pageable(const transfer *t, const side *s) {
    return !s->on_device && !pl_emu_is_pinned(s->start, extent(t, s));
}

static bool run_copy(void *args) {
    const transfer *t = args;
    check_side("the destination", t, &t->to);
    check_side("the source", t, &t->from);
    for (size_t row = 0; row < t->height; row++) /* the sanitizer refuses an overlap */
        memcpy(t->to.start + row * t->to.pitch, t->from.start + row * t->from.pitch, t->width);
    return true;
}

static side side_of(const void *start, size_t pitch, enum cudaMemcpyKind kind,
                    enum cudaMemcpyKind device_kind) {
    bool on_device = kind == cudaMemcpyDefault ? pl_emu_range_holds(pl_emu_device_space, start)
                                               : kind == device_kind || kind == cudaMemcpyDeviceToDevice;
    return (side){(char *)start, pitch, on_device};
}

static cudaError_t copy(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
                        size_t height, enum cudaMemcpyKind kind, cudaStream_t handle, bool waits) {
    pl_emu_stream *stream = pl_emu_stream_of(handle);
    if (width == 0 || height == 0) return cudaSuccess;
    transfer t = {.to = side_of(to, to_pitch, kind, cudaMemcpyHostToDevice),
                  .from = side_of(from, from_pitch, kind, cudaMemcpyDeviceToHost),
                  .width = width,
                  .height = height,
                  .gpu = stream->gpu};
    check_side("the destination", &t, &t.to);
    check_side("the source", &t, &t.from);
    bool pageable = is_pageable(&t, &t.to) || is_pageable(&t, &t.from);
    *(transfer *)pl_emu_enqueue(stream, run_copy, sizeof t) = t;
    if (!stream->capture && (pageable || (waits && !(t.to.on_device && t.from.on_device))))
        pl_emu_finish(pl_emu_end_of(stream));
    return cudaSuccess;
}

cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    return copy(dst, count, src, count, count, 1, kind, NULL, true);
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    return copy(dst, count, src, count, count, 1, kind, stream, false);
}

cudaError_t cudaMemcpy2DAsync(void *dst, size_t dpitch, const void *src, size_t spitch, size_t width,
                              size_t height, enum cudaMemcpyKind kind, cudaStream_t stream) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    pl_emu_require(width <= dpitch && width <= spitch, "the width, %zu, is over a pitch (%zu and %zu)", width,
                   dpitch, spitch);
    return copy(dst, dpitch, src, spitch, width, height, kind, stream, false);
}

static bool run_fill(void *args) {
    const transfer *t = args;
    check_side("the destination", t, &t->to);
    for (size_t row = 0; row < t->height; row++)
        pl_emu_fill(t->to.start + row * t->to.pitch, t->byte, t->width);
    return true;
}

static cudaError_t fill(void *to, size_t pitch, int value, size_t width, size_t height, cudaStream_t handle) {
    pl_emu_stream *stream = pl_emu_stream_of(handle);
    transfer t = {.to = {to, pitch, true},
                  .width = width,
                  .height = height,
                  .byte = (uint8_t)value,
                  .gpu = stream->gpu};
    check_side("the destination", &t, &t.to);
    *(transfer *)pl_emu_enqueue(stream, run_fill, sizeof t) = t;
    return cudaSuccess;
}

/* This one does not wait either. */
cudaError_t cudaMemset(void *devPtr, int value, size_t count) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    return fill(devPtr, count, value, count, 1, NULL);
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    return fill(devPtr, count, value, count, 1, stream);
}

cudaError_t cudaMemset2DAsync(void *devPtr, size_t pitch, int value, size_t width, size_t height,
                              cudaStream_t stream) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    return fill(devPtr, pitch, value, width, height, stream);
}
