/* frames.c: passes what a client writes on the gRPC port through the proxy's frame reader and its accounting.
 * A stand-in for the server's loop admits the calls. What would reach gRPC is then read again, frame by
 * frame. */
#include <stdlib.h>

#include "common/base/random.h"
#include "coordinator/api/grpc/frames.h"
#include "tests/fuzz/fuzz.h"

enum { HEADERS = 1, SETTINGS = 4, CONTINUATION = 9, ACK = 1, END_HEADERS = 4 };
enum { TYPE_AT = 3, FLAGS_AT = 4, STREAM_AT = 5, PREFACE_BYTES = 24 };
enum { MAX_CALLS = 16, REQUEST_LIMIT = 40000 };

typedef struct {
    pl_frontend frontend;
    pl_accounting accounting;
    pl_peer *peer;
    pl_inbound_frames in;
    pl_inbound_stream streams[MAX_CALLS];
    size_t call_count, rpc_id_count;
    bool acknowledged;
    pl_buffer passed; /* with the RPC IDs, but without the acknowledgement */
} connection;

static void ignore_wake(void *call) {
    (void)call;
}

static void take_acknowledgement(connection *c) {
    PL_ASSERT(!c->acknowledged);
    c->acknowledged = true;
    c->in.added_bytes = 0;
}

/* Calls take the kinds of stream in turn, and those beyond MAX_CALLS are refused. */
static void admit_call(connection *c) {
    PL_ASSERT(c->acknowledged);
    const char *frame = (const char *)c->in.added;
    pl_buffer_append(&c->passed, frame, sizeof c->in.added);
    c->in.added_bytes = 0;
    c->rpc_id_count++;
    pl_slice rpc_id = {frame + sizeof c->in.added - sizeof(pl_rpc_id), sizeof(pl_rpc_id)};
    uint32_t stream_id = 0;
    PL_ASSERT(!pl_peer_may_send(c->peer) &&
              pl_accounting_claim(&c->accounting, rpc_id, &stream_id) == c->peer);
    PL_ASSERT(!pl_accounting_claim(&c->accounting, rpc_id, &stream_id));
    pl_peer_release(c->peer);
    if (c->call_count == MAX_CALLS) {
        pl_peer_end_stream(c->peer, stream_id);
        return;
    }
    size_t variant = c->call_count % 4;
    pl_inbound_stream *stream = &c->streams[c->call_count++];
    *stream = (pl_inbound_stream){.kind = variant == 3 ? PL_PROBE_RPC : PL_WORK_RPC,
                                  .single_message = variant != 1,
                                  .frees_at_once = variant != 2,
                                  .wake = ignore_wake};
    PL_ASSERT(pl_inbound_stream_open(stream, c->peer, stream_id));
}

static void close_rejected(connection *c) {
    for (size_t i = 0; i < c->call_count; i++) {
        pl_inbound_stream *stream = &c->streams[i];
        if (!stream->peer || stream->rejection == PL_NOT_REJECTED) continue;
        fuzz_note(false, "a call was refused");
        pl_inbound_stream_close(stream);
    }
    PL_ASSERT(pl_peer_may_send(c->peer));
    PL_ASSERT(c->accounting.pooled_bytes[PL_PROBE_RPC] <= PL_POOL_RESERVE_BYTES);
    PL_ASSERT(c->accounting.pooled_bytes[PL_WORK_RPC] <=
              pl_accounting_pool_bytes(&c->frontend.config) + PL_POOL_RESERVE_BYTES);
}

/* Offers the bytes in pieces of up to `most`, and says how many of them passed. */
static size_t relay(connection *c, uint8_t *bytes, size_t size, size_t most) {
    pl_random random = {.key = size};
    size_t done = 0;
    for (size_t arrived = 0;;) {
        size_t approved = pl_frames_inspect(&c->in, c->peer, bytes + done, arrived - done);
        if (c->in.broken) return done;
        pl_buffer_append(&c->passed, bytes + done, approved);
        done += approved;
        bool wants_more = !c->in.held && c->in.added_bytes == 0;
        if (c->in.added_bytes == PL_FRAME_HEADER_BYTES) take_acknowledgement(c);
        if (c->in.added_bytes > 0) admit_call(c);
        close_rejected(c);
        c->peer->unanswered = 0;
        if (!wants_more) continue;
        PL_ASSERT(arrived - done < PL_FRAME_HEADER_BYTES); /* a tunnel's buffer can keep no more */
        if (arrived == size) return done;
        size_t piece = 1 + pl_random_next(&random) % most;
        arrived = PL_MIN(arrived + piece, size);
    }
}

static uint32_t number_at(const uint8_t *bytes, size_t count) {
    uint32_t value = 0;
    while (count-- > 0) value = value << 8 | *bytes++;
    return value;
}

/* gRPC gets the client's frames unchanged, with two exceptions. A frame with an RPC ID ends each new call's
 * headers, and the client's first acknowledgement of SETTINGS is given an unknown type. */
static void check_passed(const connection *c, const uint8_t *sent) {
    if (c->passed.size <= PREFACE_BYTES) return;
    const uint8_t *frame = (const uint8_t *)c->passed.data, *end = frame + c->passed.size;
    uint32_t newest = 0;
    size_t rpc_ids = 0;
    bool in_headers = false, is_rpc_id = false, acknowledged = false;
    for (frame += PREFACE_BYTES, sent += PREFACE_BYTES; frame < end;) {
        size_t size = PL_MIN((size_t)PL_FRAME_HEADER_BYTES + number_at(frame, 3), (size_t)(end - frame));
        uint32_t stream = number_at(frame + STREAM_AT, 4) & INT32_MAX;
        PL_ASSERT(!in_headers || (frame[TYPE_AT] == CONTINUATION && stream == newest));
        if (frame[TYPE_AT] == HEADERS && stream > newest) {
            newest = stream;
            in_headers = true;
        }
        if (is_rpc_id) {
            PL_ASSERT(size == PL_RPC_ID_FRAME_BYTES && frame[FLAGS_AT] == END_HEADERS);
            rpc_ids++;
            in_headers = is_rpc_id = false;
        } else {
            PL_ASSERT(frame[FLAGS_AT] == (sent[FLAGS_AT] & ~(in_headers ? END_HEADERS : 0)));
            bool is_hidden = !acknowledged && sent[TYPE_AT] == SETTINGS && (sent[FLAGS_AT] & ACK);
            acknowledged |= is_hidden;
            PL_ASSERT(is_hidden ? frame[TYPE_AT] > CONTINUATION : frame[TYPE_AT] == sent[TYPE_AT]);
            for (size_t i = 0; i < size; i++) PL_ASSERT(i == TYPE_AT || i == FLAGS_AT || frame[i] == sent[i]);
            is_rpc_id = in_headers && (sent[FLAGS_AT] & END_HEADERS);
            sent += size;
        }
        frame += size;
    }
    PL_ASSERT(rpc_ids == c->rpc_id_count);
}

static void run(const uint8_t *data, size_t size, size_t most) {
    static connection c;
    c = (connection){.frontend.config.max_request_bytes = REQUEST_LIMIT};
    uint8_t *bytes = malloc(size);
    PL_ASSERT(bytes && pl_accounting_open(&c.accounting, &c.frontend));
    PL_ASSERT(c.peer = pl_peer_create(&c.accounting, pl_slice_of(""), NULL));
    memcpy(bytes, data, size);
    bool whole = relay(&c, bytes, size, most) == size && !c.in.in_frame;
    fuzz_note(whole && c.call_count > 0, "it is not whole frames with a call among them");
    check_passed(&c, data);

    for (size_t i = 0; i < c.call_count; i++) pl_inbound_stream_close(&c.streams[i]);
    pl_peer_retire(c.peer, false, &(uint32_t){0});
    pl_peer_release(c.peer);
    pl_accounting_close(&c.accounting); /* asserts that the pools are empty */
    pl_buffer_free(&c.passed);
    free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size == 0) return 0;
    run(data, size, 12);
    run(data, size, 16 * PL_KIB);
    return 0;
}
