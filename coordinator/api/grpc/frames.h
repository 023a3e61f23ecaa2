/* frames.h: follows the HTTP/2 frames that pass through the proxy, by their headers alone. It decodes no
 * HPACK and keeps no flow-control window, since gRPC does all of that. A zeroed reader is at the start of a
 * connection.
 *     size_t approved = pl_frames_inspect(&in, peer, bytes, count);   // pass those on, and then `added`
 *     pl_frames_follow(&out, peer, bytes, count);                     // for all that gRPC writes */
#pragma once

#include "coordinator/api/grpc/accounting.h"

#define PL_FRAME_HEADER_BYTES 9
/* The most that one call's headers may take on the wire. gRPC's own limit is much lower, but it gathers all
 * of the headers before it refuses the call. */
#define PL_MAX_HEADER_BLOCK_BYTES (32 * PL_KIB)
#define PL_RPC_ID_FRAME_BYTES (PL_FRAME_HEADER_BYTES + 2 + sizeof PL_RPC_ID_HEADER + sizeof(pl_rpc_id))

typedef struct {
    uint32_t size, stream;
    uint8_t type, flags;
} pl_http2_frame;

typedef struct {
    uint64_t position; /* the bytes approved so far */
    pl_http2_frame frame;
    uint32_t left_bytes; /* of its payload */
    bool in_frame;
    bool has_preface;  /* the connection's preface has arrived, with its SETTINGS frame */
    bool acknowledged; /* the client has answered gRPC's first settings */
    bool broken;       /* the connection must be closed */
    /* The bytes that are left wait for the server's loop, or for the client to read, and not for more
     * bytes. */
    bool held;

    uint32_t last_stream;
    size_t header_block_bytes;
    bool in_call_headers, ends_call_headers;
    /* A frame of the proxy's own, in the last `added_bytes` of `added`. It must be written to gRPC before
     * anything more is inspected. */
    size_t added_bytes;
    uint8_t added[PL_RPC_ID_FRAME_BYTES];
} pl_inbound_frames;

/* Returns how many of the client's next bytes may go to gRPC now. It may change a frame's type or flags among
 * them. gRPC must have written its SETTINGS first. */
size_t pl_frames_inspect(pl_inbound_frames *in, pl_peer *peer, uint8_t *bytes, size_t count);

typedef struct {
    uint8_t header[PL_FRAME_HEADER_BYTES];
    uint32_t header_bytes, left_bytes; /* both 0 between frames */
    bool begun;
} pl_outbound_frames;

void pl_frames_follow(pl_outbound_frames *out, pl_peer *peer, const uint8_t *bytes, size_t count);

#define PL_GOAWAY_BYTES (PL_FRAME_HEADER_BYTES + 8)
/* Writes a GOAWAY and returns its size, or 0 if gRPC's output is not between two frames. It tells the client
 * that its calls after `last_stream` were not seen, so that it can safely make them again. */
size_t pl_frames_goaway(const pl_outbound_frames *out, uint32_t last_stream, uint8_t to[PL_GOAWAY_BYTES]);
