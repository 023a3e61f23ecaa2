#include "coordinator/api/grpc/frames.h"

#include <arpa/inet.h>
#include <string.h>

/* From RFC 9113. */
#define PREFACE "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
enum { DATA = 0, HEADERS = 1, RST_STREAM = 3, SETTINGS = 4, PING = 6, GOAWAY = 7, CONTINUATION = 9 };
enum { IGNORED = 0xff }; /* HTTP/2 ignores a frame of unknown type */
enum { END_STREAM = 1, ACK = 1, END_HEADERS = 4 };
enum { TYPE_AT = 3, FLAGS_AT = 4, STREAM_AT = 5 };

/* How many frames that gRPC must answer a client may send before it has to read some of the answers. */
#define MAX_UNANSWERED 16

static uint32_t get_32(const uint8_t *bytes) {
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return ntohl(value);
}

static void put_32(uint8_t *to, uint32_t value) {
    memcpy(to, &(uint32_t){htonl(value)}, sizeof value);
}

static pl_http2_frame get_frame(const uint8_t header[PL_FRAME_HEADER_BYTES]) {
    return (pl_http2_frame){.size = get_32(header) >> 8,
                            .type = header[TYPE_AT],
                            .flags = header[FLAGS_AT],
                            .stream = get_32(header + STREAM_AT) & INT32_MAX};
}

/* Returns where the payload goes. */
static uint8_t *put_frame(uint8_t *to, pl_http2_frame frame) {
    put_32(to, frame.size << 8 | frame.type);
    to[FLAGS_AT] = frame.flags;
    put_32(to + STREAM_AT, frame.stream);
    return to + PL_FRAME_HEADER_BYTES;
}

/* From the client */

static uint8_t *put_short_string(uint8_t *to, const char *text, size_t size) {
    *to = (uint8_t)size;
    return mempcpy(to + 1, text, size);
}

/* The header is an HPACK literal without indexing, so it leaves both ends' dynamic tables as they were. */
static void add_rpc_id(pl_inbound_frames *in, pl_peer *peer) {
    pl_rpc_id rpc_id;
    in->in_call_headers = in->ends_call_headers = false;
    in->broken |= !pl_peer_announce(peer, in->last_stream, &rpc_id);
    uint8_t *to = put_frame(in->added, (pl_http2_frame){.size = sizeof in->added - PL_FRAME_HEADER_BYTES,
                                                        .type = CONTINUATION,
                                                        .flags = END_HEADERS,
                                                        .stream = in->last_stream});
    *to++ = 0;
    to = put_short_string(to, PL_RPC_ID_HEADER, strlen(PL_RPC_ID_HEADER));
    put_short_string(to, rpc_id.text, sizeof rpc_id.text);
    in->added_bytes = sizeof in->added;
}

/* gRPC may apply its limit on metadata only once the client has acknowledged its SETTINGS, and until then a
 * few kilobytes of HPACK can unpack to megabytes. So the proxy acknowledges them at once, and later hides the
 * client's own acknowledgement from gRPC. */
static void add_acknowledgement(pl_inbound_frames *in) {
    in->added_bytes = PL_FRAME_HEADER_BYTES;
    put_frame(in->added + sizeof in->added - in->added_bytes,
              (pl_http2_frame){.type = SETTINGS, .flags = ACK});
}

/* gRPC may apply its limit on metadata to each frame, and not to their sum. Headers within the limit need
 * only one frame, so a call with a CONTINUATION is refused. A second CONTINUATION ends the connection. So do
 * trailers, which gRPC's clients never send. */
static void bound_headers(pl_inbound_frames *in, pl_peer *peer) {
    const pl_http2_frame *frame = &in->frame;
    if (frame->type == CONTINUATION) {
        in->broken |= peer->continued_stream == frame->stream;
        peer->continued_stream = frame->stream;
    }
    in->header_block_bytes =
        (frame->type == HEADERS ? 0 : in->header_block_bytes) + PL_FRAME_HEADER_BYTES + frame->size;
    in->broken |=
        in->header_block_bytes > PL_MAX_HEADER_BLOCK_BYTES || (!in->in_call_headers && frame->size > 0);
}

/* A new call's END_HEADERS flag is moved to the frame that the proxy adds, which carries the RPC ID. */
static void begin_headers(pl_inbound_frames *in, pl_peer *peer, uint8_t *header) {
    const pl_http2_frame *frame = &in->frame;
    if (frame->type == HEADERS && frame->stream > in->last_stream) {
        in->broken |= frame->stream % 2 == 0;
        in->last_stream = frame->stream;
        in->in_call_headers = true;
    }
    bound_headers(in, peer);
    in->ends_call_headers = in->in_call_headers && (frame->flags & END_HEADERS);
    if (in->ends_call_headers) header[FLAGS_AT] &= (uint8_t)~END_HEADERS;
}

static size_t inspect_header(pl_inbound_frames *in, pl_peer *peer, uint8_t *bytes, size_t count) {
    if (count < PL_FRAME_HEADER_BYTES) return 0;
    pl_http2_frame frame = get_frame(bytes);
    bool needs_answer = (frame.type == SETTINGS || frame.type == PING) && !(frame.flags & ACK);
    if (needs_answer || (frame.type == HEADERS && peer->blocked)) {
        in->held = peer->unanswered >= MAX_UNANSWERED;
        if (in->held) return 0;
        peer->unanswered++;
    }
    in->broken |= !in->has_preface && (frame.type != SETTINGS || !needs_answer);
    if (frame.type == SETTINGS && !needs_answer && !in->acknowledged) {
        in->acknowledged = true;
        bytes[TYPE_AT] = IGNORED;
    }
    in->broken |= in->in_call_headers && (frame.type != CONTINUATION || frame.stream != in->last_stream);
    in->frame = frame;
    in->left_bytes = frame.size;
    in->in_frame = true;
    if (frame.type == HEADERS || frame.type == CONTINUATION) begin_headers(in, peer, bytes);
    return PL_FRAME_HEADER_BYTES;
}

static size_t inspect_payload(pl_inbound_frames *in, pl_peer *peer, const uint8_t *bytes, size_t count) {
    count = PL_MIN(count, (size_t)in->left_bytes);
    in->held =
        in->frame.type == DATA && !pl_peer_count_data(peer, in->frame.stream, bytes, count, in->position);
    if (in->held) return 0;
    in->left_bytes -= (uint32_t)count;
    return count;
}

static size_t inspect_preface(pl_inbound_frames *in, const uint8_t *bytes, size_t count) {
    count = PL_MIN(count, strlen(PREFACE) - in->position);
    in->broken |= memcmp(bytes, &PREFACE[in->position], count) != 0;
    return count;
}

/* A connection is held after each new call's headers until the loop has admitted or refused that call, so
 * gRPC holds nothing for the calls behind it. */
size_t pl_frames_inspect(pl_inbound_frames *in, pl_peer *peer, uint8_t *bytes, size_t count) {
    in->held = !pl_peer_may_send(peer);
    size_t approved = 0;
    while (approved < count && !in->held && !in->broken && in->added_bytes == 0) {
        uint8_t *next = bytes + approved;
        size_t step = in->position < strlen(PREFACE) ? inspect_preface(in, next, count - approved)
                      : in->in_frame                 ? inspect_payload(in, peer, next, count - approved)
                                                     : inspect_header(in, peer, next, count - approved);
        if (step == 0) break;
        approved += step;
        in->position += step;
        if (!in->in_frame || in->left_bytes > 0) continue;
        in->in_frame = false;
        if (!in->has_preface) add_acknowledgement(in);
        in->has_preface = true;
        if (in->ends_call_headers) add_rpc_id(in, peer);
    }
    return approved;
}

/* To the client */

void pl_frames_follow(pl_outbound_frames *out, pl_peer *peer, const uint8_t *bytes, size_t count) {
    for (const uint8_t *end = bytes + count; bytes < end;) {
        if (out->left_bytes > 0) {
            size_t skipped = PL_MIN((size_t)out->left_bytes, (size_t)(end - bytes));
            out->left_bytes -= (uint32_t)skipped;
            bytes += skipped;
            continue;
        }
        out->header[out->header_bytes++] = *bytes++;
        if (out->header_bytes < PL_FRAME_HEADER_BYTES) continue;
        pl_http2_frame frame = get_frame(out->header);
        out->header_bytes = 0;
        out->left_bytes = frame.size;
        out->begun = true;
        if (frame.type == RST_STREAM || (frame.type == HEADERS && (frame.flags & END_STREAM)))
            pl_peer_end_stream(peer, frame.stream);
    }
}

size_t pl_frames_goaway(const pl_outbound_frames *out, uint32_t last_stream, uint8_t to[PL_GOAWAY_BYTES]) {
    if (!out->begun || out->header_bytes > 0 || out->left_bytes > 0) return 0;
    to = put_frame(to, (pl_http2_frame){.size = PL_GOAWAY_BYTES - PL_FRAME_HEADER_BYTES, .type = GOAWAY});
    put_32(to, last_stream);
    put_32(to + sizeof last_stream, 0); /* no error */
    return PL_GOAWAY_BYTES;
}
