/* credentials.c: the hosts' shared secret, and their certificates. */
#include <gnutls/crypto.h>
#include <gnutls/gnutls.h>
#include <string.h>

#include "common/base/size.h"
#include "common/base/small_file.h"
#include "coordinator/net/inside.h"

#define FILE_BYTES PL_MIB
#define LEAST_SECRET_BYTES 16 /* whoever overhears a proof can try guesses at leisure */
#define SPACES " \t\r\n"

static bool load_secret(pl_buffer *secret, const pl_net_config *config, pl_status *st) {
    if (config->secret && config->secret_file)
        return pl_fail(st, PL_INVALID, "--join-secret and --join-secret-file are both set; give one of them");
    if (config->secret) pl_buffer_append_text(secret, config->secret);
    if (config->secret_file && !pl_file_read_text(config->secret_file, FILE_BYTES, secret, st))
        return pl_while(st, "reading --join-secret-file");
    if (secret->failed) return pl_fail_memory(st);
    while (secret->size > 0 && strchr(SPACES, secret->data[secret->size - 1]))
        pl_buffer_truncate(secret, secret->size - 1);
    return secret->size >= LEAST_SECRET_BYTES ||
           pl_fail(
               st, PL_INVALID,
               "the hosts of a node need a shared secret of at least %d characters; make one with `openssl "
               "rand -hex 32`, and give it to each in --join-secret-file or PLIMSOLL_JOIN_SECRET",
               LEAST_SECRET_BYTES);
}

static bool load_pem(const char *path, const char *flag, const char *label, pl_buffer *text, pl_status *st) {
    if (!pl_file_read_text(path, FILE_BYTES, text, st)) return pl_while(st, "reading %s", flag);
    return strstr(pl_buffer_text(text), label) ||
           pl_fail(st, PL_INVALID, "%s holds no %s; give %s one in PEM", path, label, flag);
}

/* Every host may be given the same flags, and reads only what its own end needs. */
bool pl_credentials_load(pl_credentials *c, const pl_net_config *config, pl_status *st) {
    if (!load_secret(&c->secret, config, st)) return false;
    const char *certificate = config->certificate_file, *key = config->private_key_file;
    const char *authorities = config->authorities_file;
    if (!certificate && !key && !authorities) return true;
    if (!certificate && (config->listens || !authorities))
        return pl_fail(st, PL_INVALID, "--join-keyfile and --join-ca-certs are for TLS; add --join-certfile");
    if (!config->listens)
        return load_pem(authorities ? authorities : certificate, "--join-ca-certs", "CERTIFICATE",
                        &c->authorities, st);
    return load_pem(certificate, "--join-certfile", "CERTIFICATE", &c->certificate, st) &&
           load_pem(key ? key : certificate, "--join-keyfile", "PRIVATE KEY", &c->private_key, st);
}

void pl_credentials_free(pl_credentials *c) {
    pl_buffer_free(&c->secret);
    pl_buffer_free(&c->certificate);
    pl_buffer_free(&c->private_key);
    pl_buffer_free(&c->authorities);
}

grpc_server_credentials *pl_credentials_for_server(const pl_credentials *c) {
    if (c->certificate.size == 0) return grpc_insecure_server_credentials_create();
    grpc_ssl_pem_key_cert_pair pair = {c->private_key.data, c->certificate.data};
    return grpc_ssl_server_credentials_create_ex(NULL, &pair, 1, GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE,
                                                 NULL);
}

grpc_channel_credentials *pl_credentials_for_channel(const pl_credentials *c) {
    if (c->authorities.size == 0) return grpc_insecure_credentials_create();
    return grpc_ssl_credentials_create(c->authorities.data, NULL, NULL, NULL);
}

bool pl_credentials_prove(const pl_credentials *c, const pl_challenge *challenge, uint8_t *proof) {
    return gnutls_hmac_fast(GNUTLS_MAC_SHA256, c->secret.data, c->secret.size, challenge, sizeof *challenge,
                            proof) == 0;
}

bool pl_credentials_accept(const pl_credentials *c, const pl_challenge *challenge, const uint8_t *proof,
                           size_t bytes) {
    uint8_t right[PL_PROOF_BYTES];
    return bytes == sizeof right && pl_credentials_prove(c, challenge, right) &&
           gnutls_memcmp(proof, right, sizeof right) == 0;
}
