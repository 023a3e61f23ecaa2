/* authentication.h: the first two frames of a link, in which its ends prove that they hold the secret.
 *
 * A link is TLS 1.3 over TCP. That hides its frames, and ends it if one is altered, repeated, reordered or
 * reflected. The hosts need no certificates to trust it, because each end then proves that it holds the
 * secret, as SCRAM does with channel binding:
 *     key     = PBKDF2-HMAC-SHA256(secret, "plimsoll hosts", 600,000 rounds)
 *     binding = the session's tls-exporter value (RFC 9266)
 *     joiner:   HMAC-SHA256(key, "J" + binding), and its version
 *     listener: HMAC-SHA256(key, "L" + binding), only if the joiner's proof was right
 * A proof is worthless in the other direction, or in another session, and so to a man in the middle. Neither
 * an eavesdropper nor someone who connects to the listener sees anything against which to test guesses at the
 * secret, as both would with a TLS pre-shared key. Someone who poses as the listener does, but pays for the
 * rounds of PBKDF2 with each guess. */
#pragma once

#include "coordinator/net/link.h"

/* The largest frame that a listener takes from a joiner that is not yet authenticated. */
#define PL_PROOF_FRAME_BYTES 128

/* Both need the net's lock held. The second takes the first frame that arrives, and opens the link or ends
 * it. */
void pl_authentication_begin(pl_link *link); /* once the TLS handshake is done */
void pl_authentication_receive(pl_link *link, const pl_link_frame *frame);
