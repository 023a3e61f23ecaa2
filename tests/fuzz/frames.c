/* frames.c: what a client writes on the gRPC port, through the gate's reader and its ledger. A stand-in for
 * the server's loop admits the calls. What would reach gRPC is then read again, frame by frame. */
#include <stdlib.h>

#include "common/base/random.h"
#include "coordinator/api/grpc/frames.h"
#include "tests/fuzz/fuzz.h"

enum { HEADERS = 1, SETTINGS = 4, CONTINUATION = 9, ACK = 1, END_HEADERS = 4 };
enum { TYPE_AT = 3, FLAGS_AT = 4, STREAM_AT = 5, PREFACE_BYTES = 24 };
enum { MOST_CALLS = 16, REQUEST_LIMIT = 40000 };

typedef struct {
    pl_frontend frontend;
    pl_ledger ledger;
    pl_peer *peer;
    pl_inbound_frames in;
    pl_flow flows[MOST_CALLS];
    size_t call_count, ticket_count;
    bool acknowledged;
    pl_buffer passed; /* with the tickets, but not the acknowledgement */
} connection;

static void ignore_wake(void *call) {
    (void)call;
}

static void take_acknowledgement(connection *c) {
    PL_ASSERT(!c->acknowledged);
    c->acknowledged = true;
    c->in.added_bytes = 0;
}

/* Calls take the kinds of flow in turn, and those past the last place are refused. */
static void admit_call(connection *c) {
    PL_ASSERT(c->acknowledged);
    const char *frame = (const char *)c->in.added;
    pl_buffer_append(&c->passed, frame, sizeof c->in.added);
    c->in.added_bytes = 0;
    c->ticket_count++;
    pl_slice ticket = {frame + sizeof c->in.added - sizeof(pl_ticket), sizeof(pl_ticket)};
    uint32_t stream = 0;
    PL_ASSERT(!pl_peer_may_send(c->peer) && pl_ledger_claim(&c->ledger, ticket, &stream) == c->peer);
    PL_ASSERT(!pl_ledger_claim(&c->ledger, ticket, &stream));
    pl_peer_release(c->peer);
    if (c->call_count == MOST_CALLS) {
        pl_peer_end_stream(c->peer, stream);
        return;
    }
    size_t kind = c->call_count % 4;
    pl_flow *flow = &c->flows[c->call_count++];
    *flow = (pl_flow){.room = kind == 3 ? PL_PROBE_ROOM : PL_WORK_ROOM,
                      .takes_one = kind != 1,
                      .is_prompt = kind != 2,
                      .wake = ignore_wake};
    PL_ASSERT(pl_flow_open(flow, c->peer, stream));
}

static void obey_verdicts(connection *c) {
    for (size_t i = 0; i < c->call_count; i++) {
        pl_flow *flow = &c->flows[i];
        if (!flow->peer || flow->verdict == PL_NO_VERDICT) continue;
        fuzz_note(false, "a call was refused");
        pl_flow_close(flow);
    }
    PL_ASSERT(pl_peer_may_send(c->peer));
    PL_ASSERT(c->ledger.pooled_bytes[PL_PROBE_ROOM] <= PL_POOL_RESERVE_BYTES);
    PL_ASSERT(c->ledger.pooled_bytes[PL_WORK_ROOM] <=
              pl_ledger_pool_bytes(&c->frontend.config) + PL_POOL_RESERVE_BYTES);
}

/* Offers the bytes in pieces of up to `most`, and says how many of them passed. */
static size_t relay(connection *c, uint8_t *bytes, size_t size, size_t most) {
    pl_random random = {.key = size};
    size_t done = 0;
    for (size_t arrived = 0;;) {
        size_t cleared = pl_frames_clear(&c->in, c->peer, bytes + done, arrived - done);
        if (c->in.broken) return done;
        pl_buffer_append(&c->passed, bytes + done, cleared);
        done += cleared;
        bool wants_more = !c->in.held && c->in.added_bytes == 0;
        if (c->in.added_bytes == PL_FRAME_HEADER_BYTES) take_acknowledgement(c);
        if (c->in.added_bytes > 0) admit_call(c);
        obey_verdicts(c);
        c->peer->unanswered = 0;
        if (!wants_more) continue;
        PL_ASSERT(arrived - done < PL_FRAME_HEADER_BYTES); /* the passage has room for no more */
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

/* gRPC gets the client's frames unchanged, except that a ticket is what ends each new call's headers, and
 * that the first acknowledgement of settings is none. */
static void check_passed(const connection *c, const uint8_t *sent) {
    if (c->passed.size <= PREFACE_BYTES) return;
    const uint8_t *frame = (const uint8_t *)c->passed.data, *end = frame + c->passed.size;
    uint32_t newest = 0;
    size_t tickets = 0;
    bool in_head = false, is_ticket = false, acknowledged = false;
    for (frame += PREFACE_BYTES, sent += PREFACE_BYTES; frame < end;) {
        size_t size = PL_MIN((size_t)PL_FRAME_HEADER_BYTES + number_at(frame, 3), (size_t)(end - frame));
        uint32_t stream = number_at(frame + STREAM_AT, 4) & INT32_MAX;
        PL_ASSERT(!in_head || (frame[TYPE_AT] == CONTINUATION && stream == newest));
        if (frame[TYPE_AT] == HEADERS && stream > newest) {
            newest = stream;
            in_head = true;
        }
        if (is_ticket) {
            PL_ASSERT(size == PL_TICKET_FRAME_BYTES && frame[FLAGS_AT] == END_HEADERS);
            tickets++;
            in_head = is_ticket = false;
        } else {
            PL_ASSERT(frame[FLAGS_AT] == (sent[FLAGS_AT] & ~(in_head ? END_HEADERS : 0)));
            bool is_hidden = !acknowledged && sent[TYPE_AT] == SETTINGS && (sent[FLAGS_AT] & ACK);
            acknowledged |= is_hidden;
            PL_ASSERT(is_hidden ? frame[TYPE_AT] > CONTINUATION : frame[TYPE_AT] == sent[TYPE_AT]);
            for (size_t i = 0; i < size; i++) PL_ASSERT(i == TYPE_AT || i == FLAGS_AT || frame[i] == sent[i]);
            is_ticket = in_head && (sent[FLAGS_AT] & END_HEADERS);
            sent += size;
        }
        frame += size;
    }
    PL_ASSERT(tickets == c->ticket_count);
}

static void run(const uint8_t *data, size_t size, size_t most) {
    static connection c;
    c = (connection){.frontend.config.max_request_bytes = REQUEST_LIMIT};
    uint8_t *bytes = malloc(size);
    PL_ASSERT(bytes && pl_ledger_open(&c.ledger, &c.frontend));
    PL_ASSERT(c.peer = pl_peer_create(&c.ledger, pl_slice_of(""), NULL));
    memcpy(bytes, data, size);
    bool whole = relay(&c, bytes, size, most) == size && !c.in.in_frame;
    fuzz_note(whole && c.call_count > 0, "it is not whole frames with a call among them");
    check_passed(&c, data);

    for (size_t i = 0; i < c.call_count; i++) pl_flow_close(&c.flows[i]);
    pl_peer_retire(c.peer, false, &(uint32_t){0});
    pl_peer_release(c.peer);
    pl_ledger_close(&c.ledger); /* asserts that the pools are empty */
    pl_buffer_free(&c.passed);
    free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size == 0) return 0;
    run(data, size, 12);
    run(data, size, 16 * PL_KIB);
    return 0;
}
