/* streams.c: scenarios of copies, streams, events and capture. */
#include <string.h>

#include "tests/emulator/self/scenario.h"

static void copy_byte(char *to, const char *from, cudaStream_t stream) {
    expect_ok(cudaMemcpyAsync(to, from, 1, cudaMemcpyDefault, stream));
}

HOLDS(a_pinned_copy_reads_and_writes_late, "") {
    cudaStream_t stream = new_stream();
    char *host = pinned_memory(2), *device = device_memory(1);
    host[0] = 1, host[1] = 0;
    copy_byte(device, host, stream);
    copy_byte(host + 1, device, stream);
    host[0] = 2;
    expect(host[1] == 0);
    expect_ok(cudaStreamSynchronize(stream));
    expect(host[1] == 2);
}

HOLDS(a_pageable_copy_reads_at_the_call, "") {
    cudaStream_t stream = new_stream();
    char *device = device_memory(1), host = 1;
    copy_byte(device, &host, stream);
    host = 2;
    copy_byte(&host, device, stream);
    expect(host == 1);
}

HOLDS(a_strided_copy_keeps_its_pitches, "") {
    char *device = device_memory(6), back[7] = "";
    expect_ok(cudaMemset(device, '.', 6));
    expect_ok(cudaMemcpy2DAsync(device, 3, "abcdefgh", 4, 2, 2, cudaMemcpyHostToDevice, NULL));
    expect_ok(cudaMemcpy(back, device, 6, cudaMemcpyDeviceToHost));
    expect(!strcmp(back, "ab.ef."));
}

HOLDS(an_event_runs_no_more_than_it_must, "") {
    cudaStream_t stream = new_stream();
    cudaEvent_t event = new_event();
    char *host = pinned_memory(2), *device = device_memory(1);
    expect_ok(cudaMemsetAsync(device, 7, 1, stream));
    copy_byte(host, device, stream);
    expect_ok(cudaEventRecord(event, stream));
    copy_byte(host + 1, device, stream);
    while (cudaEventQuery(event) == cudaErrorNotReady) continue;
    expect(host[0] == 7 && host[1] != 7);
    expect_ok(cudaGetLastError()); /* not being ready is no error */
}

HOLDS(work_that_nobody_waits_for_runs_in_the_end, "") {
    char *host = pinned_memory(1);
    *host = 0;
    copy_byte(host, device_memory(1), new_stream());
    while (*(volatile char *)host == 0) sleep_ms(10);
}

/* One stream writes a byte and another reads it. Of 32 rounds, gives those in which the reader came
 * second. */
static int rounds_in_order(bool waits) {
    cudaStream_t writer = new_stream(), reader = new_stream();
    cudaEvent_t written = new_event();
    char *host = pinned_memory(1), *device = device_memory(1);
    int in_order = 0;
    for (int round = 0; round < 32; round++) {
        expect_ok(cudaMemsetAsync(device, round, 1, writer));
        expect_ok(cudaEventRecord(written, writer));
        if (waits) expect_ok(cudaStreamWaitEvent(reader, written, 0));
        copy_byte(host, device, reader);
        expect_ok(cudaStreamSynchronize(reader));
        in_order += *host == round;
    }
    return in_order;
}

HOLDS(streams_keep_order_only_by_events, "") {
    expect(rounds_in_order(true) == 32);
    int by_luck = rounds_in_order(false);
    expect(by_luck > 0 && by_luck < 32);
}

HOLDS(stalled_work_never_ends, "EMULATED_GPU_FAULTS=stall:cudaMemsetAsync:1") {
    cudaStream_t stream = new_stream();
    expect_ok(cudaMemsetAsync(device_memory(1), 0, 1, stream));
    for (int i = 0; i < 50; i++) expect(cudaStreamQuery(stream) == cudaErrorNotReady);
}

REFUSED(a_copy_in_the_wrong_direction, "", "is not host memory") {
    char host = 0;
    cudaMemcpy(device_memory(1), &host, 1, cudaMemcpyDeviceToHost);
}

REFUSED(a_copy_past_the_allocation, "", "overruns its allocation") {
    cudaMemcpy(device_memory(4), "12345", 5, cudaMemcpyHostToDevice);
}

REFUSED(a_pitch_under_the_width, "", "is over a pitch") {
    cudaMemcpy2DAsync(device_memory(8), 4, "12345678", 2, 4, 2, cudaMemcpyHostToDevice, NULL);
}

REFUSED(a_copy_that_is_pinned_in_part, "", "pinned only in part") {
    static char host[64];
    expect_ok(cudaHostRegister(host, 32, 0));
    cudaMemcpy(device_memory(64), host, 64, cudaMemcpyHostToDevice);
}

REFUSED(a_destroyed_stream, "", "is no stream") {
    cudaStream_t stream = new_stream();
    cudaStreamDestroy(stream);
    cudaStreamQuery(stream);
}

REFUSED(a_destroyed_event, "", "is no event") {
    cudaEvent_t event = new_event();
    cudaEventDestroy(event);
    cudaEventQuery(event);
}

static cudaStream_t captured_stream(void) {
    cudaStream_t stream = new_stream();
    expect_ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    return stream;
}

static void let_wait(cudaStream_t waiter, cudaStream_t awaited) {
    cudaEvent_t event = new_event();
    expect_ok(cudaEventRecord(event, awaited));
    expect_ok(cudaStreamWaitEvent(waiter, event, 0));
}

static void capture_two_streams(bool joins) {
    char *host = pinned_memory(2), *device = device_memory(1);
    cudaStream_t side = new_stream(), origin = captured_stream();
    copy_byte(device, host, origin);
    let_wait(side, origin);
    copy_byte(host + 1, device, side);
    if (joins) let_wait(origin, side);
    cudaGraph_t graph = NULL;
    cudaGraphExec_t executable = NULL;
    expect_ok(cudaStreamEndCapture(origin, &graph));
    expect_ok(cudaGraphInstantiate(&executable, graph, 0));

    size_t before = free_memory();
    for (*host = 1; *host < 3; ++*host) {
        expect_ok(cudaGraphLaunch(executable, origin));
        expect_ok(cudaStreamSynchronize(origin));
        expect(host[1] == host[0] && free_memory() == before - 2 * PL_MIB - 16 * PL_KIB);
    }
    expect_ok(cudaGraphExecDestroy(executable));
    expect(free_memory() == before);
}

HOLDS(a_graph_spans_streams_and_costs_memory, "EMULATED_GPUS=32GiB") {
    capture_two_streams(true);
}

REFUSED(a_stream_left_in_the_capture, "", "has not been waited for") {
    capture_two_streams(false);
}

REFUSED(allocating_during_capture, "", "cudaMalloc: this is not allowed") {
    captured_stream();
    device_memory(1);
}

REFUSED(waiting_during_capture, "", "cudaStreamSynchronize: this is not allowed") {
    cudaStreamSynchronize(captured_stream());
}

REFUSED(polling_a_captured_event, "", "last recorded in a capture") {
    cudaEvent_t event = new_event();
    cudaEventRecord(event, captured_stream());
    cudaEventQuery(event);
}

REFUSED(a_capture_waiting_for_outside_work, "", "only for events of the same capture") {
    let_wait(captured_stream(), new_stream());
}

static float microseconds_to_fill_and_copy(void) {
    cudaStream_t stream = new_stream();
    cudaEvent_t start = NULL, end = NULL;
    char *device = device_memory(2);
    float milliseconds = 0;
    expect_ok(cudaEventCreate(&start));
    expect_ok(cudaEventCreate(&end));
    expect_ok(cudaEventRecord(start, stream));
    expect_ok(cudaMemsetAsync(device, 7, 1, stream));
    sleep_ms(5);
    copy_byte(device + 1, device, stream);
    expect_ok(cudaEventRecord(end, stream));
    expect_ok(cudaEventSynchronize(end));
    expect_ok(cudaEventElapsedTime(&milliseconds, start, end));
    return 1000 * milliseconds;
}

HOLDS(the_clock_counts_work_and_not_the_hosts_time, "") {
    expect((int)(microseconds_to_fill_and_copy() + 0.5F) == 20);
}

HOLDS(a_duration_can_be_set_for_one_gpu,
      "EMULATED_GPU_DURATIONS=cudaMemsetAsync=300@gpu0,cudaMemcpyAsync=5@gpu1") {
    expect((int)(microseconds_to_fill_and_copy() + 0.5F) == 310);
}

REFUSED(a_duration_without_a_number, "EMULATED_GPU_DURATIONS=cudaMemsetAsync", "is not a list") {
    device_memory(1);
}

HOLDS(skipped_work_does_nothing, "EMULATED_GPU_FAULTS=skip:cudaMemsetAsync:2") {
    cudaStream_t stream = new_stream();
    char *device = device_memory(1), host = 0;
    expect_ok(cudaMemsetAsync(device, 1, 1, stream));
    expect_ok(cudaMemsetAsync(device, 2, 1, stream));
    copy_byte(&host, device, stream);
    expect(host == 1);
}
