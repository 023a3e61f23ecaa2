/* frames.h: follows the frames of HTTP/2 that pass the gate, by their headers alone. It decodes no HPACK and
 * keeps no window: gRPC does all of that. A zeroed reader is at the start of a connection.
 *     size_t cleared = pl_frames_clear(&in, peer, bytes, count);   // gRPC may have those, and then `added`
 *     pl_frames_follow(&out, peer, bytes, count);                  // for all that gRPC writes */
#pragma once

#include "coordinator/api/grpc/ledger.h"

#define PL_FRAME_HEADER_BYTES 9
/* Of one call's headers on the wire. gRPC refuses the call well before, but gathers them all first. */
#define PL_MAX_HEAD_BYTES (32 * PL_KIB)
#define PL_TICKET_FRAME_BYTES (PL_FRAME_HEADER_BYTES + 2 + sizeof PL_TICKET_HEADER + sizeof(pl_ticket))

typedef struct {
    uint32_t size, stream;
    uint8_t type, flags;
} pl_frame;

typedef struct {
    uint64_t position; /* bytes cleared so far */
    pl_frame frame;
    uint32_t left_bytes; /* of its payload */
    bool in_frame;
    bool greeted;      /* a whole frame has followed the preface */
    bool acknowledged; /* the client has answered gRPC's first settings */
    bool broken;       /* the connection must be closed */
    bool held; /* what is left is not waiting for more bytes, but for the loop or for the client to read */

    uint32_t last_stream;
    size_t head_bytes;
    bool in_call_head, ends_call_head;
    size_t added_bytes; /* at the end of `added`, which must be written before anything more is cleared */
    uint8_t added[PL_TICKET_FRAME_BYTES];
} pl_inbound_frames;

/* How many of the client's next bytes may go to gRPC now. It may change a frame's type or flags among
 * them. gRPC must have written its settings first. */
size_t pl_frames_clear(pl_inbound_frames *in, pl_peer *peer, uint8_t *bytes, size_t count);

typedef struct {
    uint8_t header[PL_FRAME_HEADER_BYTES];
    uint32_t header_bytes, left_bytes; /* both 0 between frames */
    bool begun;
} pl_outbound_frames;

void pl_frames_follow(pl_outbound_frames *out, pl_peer *peer, const uint8_t *bytes, size_t count);
/* Writes a GOAWAY and gives its size, or 0 if no frame can come here. The client then knows that its calls
 * after `last_stream` were not seen, and makes them again. */
#define PL_GOAWAY_BYTES (PL_FRAME_HEADER_BYTES + 8)
size_t pl_frames_goaway(const pl_outbound_frames *out, uint32_t last_stream, uint8_t to[PL_GOAWAY_BYTES]);
