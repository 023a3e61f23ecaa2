/* The gRPC proxy's reading of HTTP/2 frames must not depend on where the network cuts them. */
#include <string.h>

#include "common/base/random.h"
#include "coordinator/api/grpc/frames.h"
#include "tests/check.h"

enum { DATA = 0, HEADERS = 1, SETTINGS = 4, CONTINUATION = 9, END_HEADERS = 4, LIMIT = 20000, CALLS = 3 };

/* A client's bytes, and a stand-in for the server's loop that admits every call at once and ends it if it is
 * rejected. */
typedef struct {
    pl_frontend frontend;
    pl_accounting accounting;
    pl_peer *peer;
    pl_inbound_frames in;
    pl_inbound_stream streams[CALLS];
    size_t call_count, refused_bytes[CALLS], passed_before_rejection;
    pl_buffer passed; /* without what the proxy adds */
} rig;

static void put_frame(pl_buffer *b, uint8_t type, uint8_t flags, uint8_t stream_id, const void *bytes,
                      size_t size) {
    const uint8_t header[] = {0, (uint8_t)(size >> 8), (uint8_t)size, type, flags, 0, 0, 0, stream_id};
    pl_buffer_append(b, header, sizeof header);
    pl_buffer_append(b, bytes, size);
}

/* Call 1 sends two messages within the limit. Between their pieces call 3 sends a short one, and then, in two
 * parts, a prefix that is over the limit. `end_flag` is put on the frames that end a call's headers. */
static pl_buffer conversation(uint8_t end_flag, size_t *fatal_byte) {
    static uint8_t first[5 + 100 + 5 + LIMIT] = {[4] = 100, [108] = LIMIT >> 8, [109] = LIMIT & 255};
    static const uint8_t second[] = {0, 0, 0, 0, 1, 'a', 0, 0, 0, LIMIT >> 8, (LIMIT & 255) + 1, 'b', 'b'};
    pl_buffer b = {0};
    pl_buffer_append_text(&b, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
    put_frame(&b, SETTINGS, 0, 0, "", 0);
    put_frame(&b, HEADERS, end_flag, 1, "head", 4);
    put_frame(&b, DATA, 0, 1, first, 107);
    put_frame(&b, HEADERS, 0, 3, "he", 2);
    put_frame(&b, CONTINUATION, end_flag, 3, "", 0);
    put_frame(&b, DATA, 0, 3, second, 8);
    put_frame(&b, DATA, 0, 1, first + 107, 16000);
    *fatal_byte = b.size + PL_FRAME_HEADER_BYTES + 2;
    put_frame(&b, DATA, 0, 3, second + 8, sizeof second - 8);
    put_frame(&b, DATA, 0, 1, first + 16107, sizeof first - 16107);
    return b;
}

static void ignore_wake(void *call) {
    (void)call;
}

static void play_the_loop(rig *r) {
    if (r->in.added_bytes == PL_FRAME_HEADER_BYTES) r->in.added_bytes = 0; /* an acknowledgement */
    if (r->in.added_bytes > 0) {
        assert_false(pl_peer_may_send(r->peer));
        pl_slice rpc_id = {(const char *)r->in.added + sizeof r->in.added - sizeof(pl_rpc_id),
                           sizeof(pl_rpc_id)};
        uint32_t stream_id = 0;
        assert_ptr_equal(pl_accounting_claim(&r->accounting, rpc_id, &stream_id), r->peer);
        assert_null(pl_accounting_claim(&r->accounting, rpc_id, &stream_id));
        pl_peer_release(r->peer);
        r->in.added_bytes = 0;
        if (r->call_count == CALLS) {
            pl_peer_end_stream(r->peer, stream_id);
            return;
        }
        pl_inbound_stream *stream = &r->streams[r->call_count++];
        *stream = (pl_inbound_stream){.wake = ignore_wake};
        assert_true(pl_inbound_stream_open(stream, r->peer, stream_id));
    }
    for (size_t i = 0; i < r->call_count; i++) {
        if (!r->streams[i].peer || r->streams[i].rejection == PL_NOT_REJECTED) continue;
        r->refused_bytes[i] = r->streams[i].refused_bytes;
        r->passed_before_rejection = r->passed.size;
        pl_inbound_stream_close(&r->streams[i]);
    }
}

/* Offers the bytes in pieces of random sizes, up to `most`. */
static void run(rig *r, pl_buffer *sent, pl_random *random, size_t most) {
    *r = (rig){.frontend.config.max_request_bytes = LIMIT};
    assert_true(pl_accounting_open(&r->accounting, &r->frontend));
    assert_non_null(r->peer = pl_peer_create(&r->accounting, pl_slice_of(""), NULL));
    for (size_t arrived = 0; !r->in.broken;) {
        char *next = sent->data + r->passed.size;
        size_t approved = pl_frames_inspect(&r->in, r->peer, (uint8_t *)next, arrived - r->passed.size);
        pl_buffer_append(&r->passed, next, approved);
        bool wants_more = !r->in.held && r->in.added_bytes == 0;
        if (r->in.broken) break;
        play_the_loop(r);
        if (!wants_more) continue;
        assert_true(arrived - r->passed.size < PL_FRAME_HEADER_BYTES);
        if (arrived == sent->size) break;
        size_t piece = 1 + pl_random_next(random) % most;
        arrived = PL_MIN(arrived + piece, sent->size);
    }
}

static void finish(rig *r, pl_buffer *sent) {
    for (size_t i = 0; i < r->call_count; i++) pl_inbound_stream_close(&r->streams[i]);
    pl_peer_retire(r->peer, false, &(uint32_t){0});
    pl_peer_release(r->peer);
    pl_accounting_close(&r->accounting); /* asserts that the pools are empty */
    pl_buffer_free(&r->passed);
    pl_buffer_free(sent);
}

static void only_the_oversized_message_is_stopped_wherever_the_bytes_are_cut(void **state) {
    (void)state;
    pl_random random = {.key = 1};
    size_t fatal_byte = 0;
    pl_buffer expected = conversation(0, &fatal_byte);
    for (size_t most = 1; most < 60000; most += 1 + most / 16) {
        static rig r;
        pl_buffer sent = conversation(END_HEADERS, &fatal_byte);
        run(&r, &sent, &random, most);
        assert_int_equal(r.passed.size, expected.size);
        assert_memory_equal(r.passed.data, expected.data, expected.size);
        assert_int_equal(r.call_count, 2);
        assert_int_equal(r.streams[0].rejection, PL_NOT_REJECTED);
        assert_int_equal(r.streams[0].arriving_since_ns, 0);
        assert_int_equal(r.refused_bytes[1], LIMIT + 1);
        assert_in_range(r.passed_before_rejection, fatal_byte - 2, fatal_byte);
        assert_true(r.accounting.pooled_bytes[PL_WORK_RPC] > 0);
        pl_inbound_stream_free_message(&r.streams[0], 100);
        pl_inbound_stream_free_message(&r.streams[0], LIMIT);
        assert_int_equal(r.accounting.pooled_bytes[PL_WORK_RPC], 0);
        finish(&r, &sent);
    }
    pl_buffer_free(&expected);
}

static void damaged_frames_pass_or_end_the_connection(void **state) {
    (void)state;
    enum { ROUNDS = 5000, BYTES_WITH_MOST_HEADERS = 210 };
    pl_random random = {.key = 2};
    size_t broken = 0;
    for (int round = 0; round < ROUNDS; round++) {
        static rig r;
        pl_buffer sent = conversation(END_HEADERS, &(size_t){0});
        for (int i = 0; i <= round % 4; i++) {
            size_t place = pl_random_next(&random) % BYTES_WITH_MOST_HEADERS;
            sent.data[place] = (char)(pl_random_next(&random) % (round % 2 ? 10 : 256));
        }
        run(&r, &sent, &random, 500);
        broken += r.in.broken;
        assert_true(r.in.broken || sent.size - r.passed.size < PL_FRAME_HEADER_BYTES);
        finish(&r, &sent);
    }
    assert_in_range(broken, ROUNDS / 20, ROUNDS - ROUNDS / 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_oversized_message_is_stopped_wherever_the_bytes_are_cut),
        cmocka_unit_test(damaged_frames_pass_or_end_the_connection),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
