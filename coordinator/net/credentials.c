#include "coordinator/net/credentials.h"

#include <gnutls/crypto.h>
#include <gnutls/x509.h>
#include <string.h>
#include <time.h>

#include "coordinator/net/tls.h"
#include "coordinator/util/small_file.h"

#define MAX_FILE_BYTES PL_MIB
#define MIN_SECRET_BYTES 16
#define SALT "plimsoll hosts"
#define ROUNDS 600000
#define SPACES " \t\r\n"

static bool succeeds(int result, const char *aim, pl_status *st) {
    return result >= 0 || pl_fail(st, PL_INTERNAL, "GnuTLS cannot %s: %s", aim, gnutls_strerror(result));
}

static bool read_secret(pl_buffer *secret, const pl_net_config *config, pl_status *st) {
    if (config->secret && config->secret_file)
        return pl_fail(st, PL_INVALID, "--join-secret and --join-secret-file are both set; give one of them");
    if (config->secret) pl_buffer_append_text(secret, config->secret);
    if (config->secret_file &&
        !pl_file_read_secret(config->secret_file, "--join-secret-file", MAX_FILE_BYTES, secret, st))
        return false;
    if (secret->failed) return pl_fail_memory(st);
    while (secret->size > 0 && strchr(SPACES, secret->data[secret->size - 1]))
        pl_buffer_truncate(secret, secret->size - 1);
    if (secret->size > 0) pl_buffer_drop_front(secret, strspn(secret->data, SPACES));
    return secret->size >= MIN_SECRET_BYTES ||
           pl_fail(
               st, PL_INVALID,
               "the hosts of a node need a shared secret of at least %d characters; make one with `openssl "
               "rand -hex 32`, and give it to each in --join-secret-file or PLIMSOLL_JOIN_SECRET",
               MIN_SECRET_BYTES);
}

static bool derive_key(pl_credentials *c, const pl_net_config *config, pl_status *st) {
    pl_buffer secret = {0};
    bool ok = read_secret(&secret, config, st);
    gnutls_datum_t password = pl_tls_datum(&secret), salt = pl_tls_text_datum(SALT);
    ok = ok && succeeds(gnutls_pbkdf2(GNUTLS_MAC_SHA256, &password, &salt, ROUNDS, c->key, sizeof c->key),
                        "derive a key from the secret", st);
    pl_buffer_free(&secret);
    return ok;
}

/* Makes a self-signed certificate. Nobody checks it, since it is the proofs that tie a session to the
 * hosts. */
static bool make_certificate(pl_credentials *c, pl_status *st) {
    const char *aim = "make a certificate for the hosts' port";
    const unsigned curve = GNUTLS_CURVE_TO_BITS(GNUTLS_ECC_CURVE_SECP256R1);
    gnutls_x509_privkey_t key = NULL;
    gnutls_x509_crt_t made = NULL;
    bool ok = succeeds(gnutls_x509_privkey_init(&key), aim, st) &&
              succeeds(gnutls_x509_privkey_generate(key, GNUTLS_PK_ECDSA, curve, 0), aim, st) &&
              succeeds(gnutls_x509_crt_init(&made), aim, st) &&
              succeeds(gnutls_x509_crt_set_serial(made, "\1", 1), aim, st) &&
              succeeds(gnutls_x509_crt_set_dn(made, "CN=Plimsoll", NULL), aim, st) &&
              succeeds(gnutls_x509_crt_set_activation_time(made, time(NULL)), aim, st) &&
              succeeds(gnutls_x509_crt_set_expiration_time(made, (time_t)-1), aim, st) &&
              succeeds(gnutls_x509_crt_set_key(made, key), aim, st) &&
              succeeds(gnutls_x509_crt_sign2(made, made, key, GNUTLS_DIG_SHA256, 0), aim, st) &&
              succeeds(gnutls_certificate_set_x509_key(c->certificates, &made, 1, key), aim, st);
    gnutls_x509_crt_deinit(made);
    gnutls_x509_privkey_deinit(key);
    return ok;
}

static bool read_pem(const char *path, const char *flag, const char *label, pl_buffer *text, pl_status *st) {
    if (!pl_file_read_secret(path, flag, MAX_FILE_BYTES, text, st)) return false;
    return strstr(pl_buffer_text(text), label) ||
           pl_fail(st, PL_INVALID, "%s holds no %s; give %s one in PEM", path, label, flag);
}

static bool load_certificate(pl_credentials *c, const char *chain_file, const char *key_file, pl_status *st) {
    pl_buffer chain = {0}, key = {0};
    bool ok = read_pem(chain_file, "--join-certfile", "CERTIFICATE", &chain, st) &&
              read_pem(key_file, "--join-keyfile", "PRIVATE KEY", &key, st);
    gnutls_datum_t pair[] = {pl_tls_datum(&chain), pl_tls_datum(&key)};
    int error =
        ok ? gnutls_certificate_set_x509_key_mem(c->certificates, &pair[0], &pair[1], GNUTLS_X509_FMT_PEM)
           : 0;
    pl_buffer_free(&chain);
    pl_buffer_free(&key);
    if (error < 0)
        return pl_fail(st, PL_INVALID,
                       "%s and its key cannot be used (%s); give --join-certfile and --join-keyfile a "
                       "matching pair in PEM, without a password",
                       chain_file, gnutls_strerror(error));
    return ok;
}

static bool load_authorities(pl_credentials *c, const char *file, pl_status *st) {
    pl_buffer text = {0};
    bool ok = read_pem(file, "--join-ca-certs", "CERTIFICATE", &text, st);
    gnutls_datum_t authorities = pl_tls_datum(&text);
    if (ok && gnutls_certificate_set_x509_trust_mem(c->certificates, &authorities, GNUTLS_X509_FMT_PEM) <= 0)
        ok = pl_fail(st, PL_INVALID, "the certificates in %s are damaged; copy the file again", file);
    pl_buffer_free(&text);
    c->checks_certificate = true;
    return ok;
}

/* Every host may be given the same flags, and reads only what its own end needs. */
static bool set_certificates(pl_credentials *c, const pl_net_config *config, pl_status *st) {
    const char *chain = config->certificate_file, *key = config->private_key_file;
    const char *authorities = config->authorities_file;
    if (!chain && !key && !authorities) return !config->listens || make_certificate(c, st);
    if (!chain && (config->listens || !authorities))
        return pl_fail(st, PL_INVALID,
                       "--join-keyfile and --join-ca-certs are for a certificate; add --join-certfile");
    return config->listens ? load_certificate(c, chain, key ? key : chain, st)
                           : load_authorities(c, authorities ? authorities : chain, st);
}

bool pl_credentials_load(pl_credentials *c, const pl_net_config *config, pl_status *st) {
    return succeeds(gnutls_certificate_allocate_credentials(&c->certificates), "start", st) &&
           succeeds(gnutls_priority_init(&c->priorities, "NORMAL:-VERS-ALL:+VERS-TLS1.3", NULL),
                    "offer TLS 1.3", st) &&
           set_certificates(c, config, st) && derive_key(c, config, st);
}

void pl_credentials_free(pl_credentials *c) {
    if (c->certificates) gnutls_certificate_free_credentials(c->certificates);
    if (c->priorities) gnutls_priority_deinit(c->priorities);
    gnutls_memset(c->key, 0, sizeof c->key);
}

bool pl_credentials_prove(const pl_credentials *c, gnutls_session_t session, pl_link_role role,
                          uint8_t proof[PL_PROOF_BYTES]) {
    static const char label[] = "EXPORTER-Channel-Binding";
    char message[1 + 32] = {(char)role};
    return gnutls_prf_rfc5705(session, strlen(label), label, 0, "", sizeof message - 1, message + 1) == 0 &&
           gnutls_hmac_fast(GNUTLS_MAC_SHA256, c->key, sizeof c->key, message, sizeof message, proof) == 0;
}
