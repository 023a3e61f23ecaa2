/* access.h: decides who may call, by API key and by TLS certificate. A zeroed pl_access admits everyone,
 * without TLS. Only digests of the keys are kept, and no message quotes a key.
 *     if (!pl_access_load(&access, &options, st)) return false;   // free it after a failure too
 *     pl_slice key = pl_access_key(&access, authorization_header, x_api_key_header);
 *     if (!pl_access_admits(&access, key)) refuse(PL_NO_KEY_TEXT); */
#pragma once

#include "common/base/slice.h"
#include "common/base/status.h"
#include "coordinator/engine/engine.h"

#define PL_MAX_KEYS 256
#define PL_NO_KEY_TEXT                                                                                       \
    "the API key is missing or wrong; send the header \"authorization: Bearer KEY\" or \"x-api-key: KEY\""

typedef struct {
    const char *const *keys;
    size_t key_count;
    const char *key_file;                                               /* one key on each line */
    const char *certificate_file, *private_key_file, *authorities_file; /* PEM */
} pl_access_options;

typedef struct {
    size_t key_count;
    uint8_t digests[PL_MAX_KEYS][32];
    pl_buffer certificate, private_key; /* empty without TLS */
    pl_buffer authorities; /* if not empty, clients need a certificate that one of these signed */
} pl_access;

bool pl_access_load(pl_access *a, const pl_access_options *options, pl_status *st);
void pl_access_free(pl_access *a);

/* The key in a caller's headers, of which either may be empty. Some clients send both, one as a placeholder,
 * so the bearer token counts if it is a known key, and x-api-key otherwise. */
pl_slice pl_access_key(const pl_access *a, pl_slice authorization, pl_slice x_api_key);

/* The comparison takes constant time, so that timing does not reveal how much of a key is right. */
bool pl_access_admits(const pl_access *a, pl_slice key);

/* Identifies an admitted caller, in the same way for every API. Either slice may be empty. A key counts
 * only on a server that has keys, since clients send placeholders to a server that has none. */
pl_tenant pl_access_tenant(const pl_access *a, pl_slice key, pl_slice client_certificate_der);
