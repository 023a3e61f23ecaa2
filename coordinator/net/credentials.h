/* credentials.h: the key that a node's hosts derive from their shared secret, and the certificate without
 * which TLS does not start. authentication.h says how they are used. */
#pragma once

#include <gnutls/gnutls.h>

#include "coordinator/net/net.h"

#define PL_PROOF_BYTES 32

typedef enum { PL_JOINER = 'J', PL_LISTENER = 'L' } pl_link_role; /* the values are part of the proofs */

typedef struct {
    uint8_t key[32];
    gnutls_certificate_credentials_t certificates;
    gnutls_priority_t priorities;
    bool checks_certificate; /* a joiner verifies the listener's */
} pl_credentials;

bool pl_credentials_load(pl_credentials *c, const pl_net_config *config, pl_status *st);
void pl_credentials_free(pl_credentials *c); /* after a failure too */

/* Computes the proof that the end with `role` must give in this session. */
bool pl_credentials_prove(const pl_credentials *c, gnutls_session_t session, pl_link_role role,
                          uint8_t proof[PL_PROOF_BYTES]);
