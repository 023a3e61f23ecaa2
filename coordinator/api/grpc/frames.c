#include "coordinator/api/grpc/frames.h"

#include <arpa/inet.h>
#include <string.h>

/* From RFC 9113. */
#define PREFACE "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
enum { DATA = 0, HEADERS = 1, RST_STREAM = 3, SETTINGS = 4, PING = 6, GOAWAY = 7, CONTINUATION = 9 };
enum { IGNORED = 0xff }; /* like any type that has no meaning */
enum { END_STREAM = 1, ACK = 1, END_HEADERS = 4 };
enum { TYPE_AT = 3, FLAGS_AT = 4, STREAM_AT = 5 };

/* Frames that gRPC must answer, which a client may send before it has to take some of its output. */
#define MOST_UNANSWERED 16

static uint32_t get_32(const uint8_t *bytes) {
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return ntohl(value);
}

static void put_32(uint8_t *to, uint32_t value) {
    memcpy(to, &(uint32_t){htonl(value)}, sizeof value);
}

static pl_frame get_frame(const uint8_t header[PL_FRAME_HEADER_BYTES]) {
    return (pl_frame){.size = get_32(header) >> 8,
                      .type = header[TYPE_AT],
                      .flags = header[FLAGS_AT],
                      .stream = get_32(header + STREAM_AT) & INT32_MAX};
}

/* Returns where the payload goes. */
static uint8_t *put_frame(uint8_t *to, pl_frame frame) {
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

/* The ticket is a literal that is not indexed, so both ends' tables of headers stay as they were. */
static void add_ticket(pl_inbound_frames *in, pl_peer *peer) {
    pl_ticket ticket;
    in->in_call_head = in->ends_call_head = false;
    in->broken |= !pl_peer_announce(peer, in->last_stream, &ticket);
    uint8_t *to = put_frame(in->added, (pl_frame){.size = sizeof in->added - PL_FRAME_HEADER_BYTES,
                                                  .type = CONTINUATION,
                                                  .flags = END_HEADERS,
                                                  .stream = in->last_stream});
    *to++ = 0;
    to = put_short_string(to, PL_TICKET_HEADER, strlen(PL_TICKET_HEADER));
    put_short_string(to, ticket.text, sizeof ticket.text);
    in->added_bytes = sizeof in->added;
}

/* gRPC may apply its limit on metadata only once the client has acknowledged it, and until then a few
 * kilobytes of HPACK unpack to megabytes. So the gate acknowledges it first, and gRPC ignores the client's
 * own word. */
static void add_acknowledgement(pl_inbound_frames *in) {
    in->added_bytes = PL_FRAME_HEADER_BYTES;
    put_frame(in->added + sizeof in->added - in->added_bytes, (pl_frame){.type = SETTINGS, .flags = ACK});
}

/* gRPC may hold each frame to the limit on metadata, and not their sum. What is within the limit needs only
 * one, so a call with a second is refused. A third ends the connection, as do trailers, which gRPC's clients
 * lack. */
static void bound_headers(pl_inbound_frames *in, pl_peer *peer) {
    const pl_frame *frame = &in->frame;
    if (frame->type == CONTINUATION) {
        in->broken |= peer->overlong_stream == frame->stream;
        peer->overlong_stream = frame->stream;
    }
    in->head_bytes = (frame->type == HEADERS ? 0 : in->head_bytes) + PL_FRAME_HEADER_BYTES + frame->size;
    in->broken |= in->head_bytes > PL_MAX_HEAD_BYTES || (!in->in_call_head && frame->size > 0);
}

/* The end of a new call's headers is moved to the frame that follows with the ticket. */
static void begin_headers(pl_inbound_frames *in, pl_peer *peer, uint8_t *header) {
    const pl_frame *frame = &in->frame;
    if (frame->type == HEADERS && frame->stream > in->last_stream) {
        in->broken |= frame->stream % 2 == 0;
        in->last_stream = frame->stream;
        in->in_call_head = true;
    }
    bound_headers(in, peer);
    in->ends_call_head = in->in_call_head && (frame->flags & END_HEADERS);
    if (in->ends_call_head) header[FLAGS_AT] &= (uint8_t)~END_HEADERS;
}

static size_t clear_header(pl_inbound_frames *in, pl_peer *peer, uint8_t *bytes, size_t count) {
    if (count < PL_FRAME_HEADER_BYTES) return 0;
    pl_frame frame = get_frame(bytes);
    bool asks = (frame.type == SETTINGS || frame.type == PING) && !(frame.flags & ACK);
    if (asks || (frame.type == HEADERS && peer->blocked)) {
        in->held = peer->unanswered >= MOST_UNANSWERED;
        if (in->held) return 0;
        peer->unanswered++;
    }
    in->broken |= !in->greeted && (frame.type != SETTINGS || !asks);
    if (frame.type == SETTINGS && !asks && !in->acknowledged) {
        in->acknowledged = true;
        bytes[TYPE_AT] = IGNORED;
    }
    in->broken |= in->in_call_head && (frame.type != CONTINUATION || frame.stream != in->last_stream);
    in->frame = frame;
    in->left_bytes = frame.size;
    in->in_frame = true;
    if (frame.type == HEADERS || frame.type == CONTINUATION) begin_headers(in, peer, bytes);
    return PL_FRAME_HEADER_BYTES;
}

static size_t clear_payload(pl_inbound_frames *in, pl_peer *peer, const uint8_t *bytes, size_t count) {
    count = PL_MIN(count, (size_t)in->left_bytes);
    in->held =
        in->frame.type == DATA && !pl_peer_count_data(peer, in->frame.stream, bytes, count, in->position);
    if (in->held) return 0;
    in->left_bytes -= (uint32_t)count;
    return count;
}

static size_t clear_preface(pl_inbound_frames *in, const uint8_t *bytes, size_t count) {
    count = PL_MIN(count, strlen(PREFACE) - in->position);
    in->broken |= memcmp(bytes, &PREFACE[in->position], count) != 0;
    return count;
}

/* A connection has one call at a time that the loop has not judged, so gRPC holds nothing for the others. */
size_t pl_frames_clear(pl_inbound_frames *in, pl_peer *peer, uint8_t *bytes, size_t count) {
    in->held = !pl_peer_may_send(peer);
    size_t cleared = 0;
    while (cleared < count && !in->held && !in->broken && in->added_bytes == 0) {
        uint8_t *next = bytes + cleared;
        size_t step = in->position < strlen(PREFACE) ? clear_preface(in, next, count - cleared)
                      : in->in_frame                 ? clear_payload(in, peer, next, count - cleared)
                                                     : clear_header(in, peer, next, count - cleared);
        if (step == 0) break;
        cleared += step;
        in->position += step;
        if (!in->in_frame || in->left_bytes > 0) continue;
        in->in_frame = false;
        if (!in->greeted) add_acknowledgement(in);
        in->greeted = true;
        if (in->ends_call_head) add_ticket(in, peer);
    }
    return cleared;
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
        pl_frame frame = get_frame(out->header);
        out->header_bytes = 0;
        out->left_bytes = frame.size;
        out->begun = true;
        if (frame.type == RST_STREAM || (frame.type == HEADERS && (frame.flags & END_STREAM)))
            pl_peer_end_stream(peer, frame.stream);
    }
}

size_t pl_frames_goaway(const pl_outbound_frames *out, uint32_t last_stream, uint8_t to[PL_GOAWAY_BYTES]) {
    if (!out->begun || out->header_bytes > 0 || out->left_bytes > 0) return 0;
    to = put_frame(to, (pl_frame){.size = PL_GOAWAY_BYTES - PL_FRAME_HEADER_BYTES, .type = GOAWAY});
    put_32(to, last_stream);
    put_32(to + sizeof last_stream, 0); /* no error */
    return PL_GOAWAY_BYTES;
}
