#include "coordinator/api/access.h"

#include <gnutls/crypto.h>
#include <gnutls/gnutls.h>
#include <strings.h>

#include "common/base/size.h"
#include "coordinator/net/tls.h"
#include "coordinator/util/small_file.h"

#define MAX_FILE_BYTES PL_MIB

static pl_slice trimmed(pl_slice text) {
    while (text.size > 0 && text.data[0] && strchr(" \t\r\n", text.data[0]))
        text = pl_slice_between(text, 1, text.size);
    while (text.size > 0 && text.data[text.size - 1] && strchr(" \t\r\n", text.data[text.size - 1]))
        text.size--;
    return text;
}

static bool digest(pl_slice key, uint8_t out[32]) {
    return gnutls_hash_fast(GNUTLS_DIG_SHA256, key.data, key.size, out) == 0;
}

static bool add_key(pl_access *a, pl_slice key, pl_status *st) {
    if (a->key_count == PL_MAX_KEYS)
        return pl_fail(st, PL_INVALID, "there are more than %d API keys; use fewer", PL_MAX_KEYS);
    bool printable = key.size > 0;
    for (size_t i = 0; i < key.size; i++) printable = printable && key.data[i] > ' ' && key.data[i] < 0x7F;
    if (!printable)
        return pl_fail(st, PL_INVALID,
                       "API key %zu cannot go in a header; use printable ASCII without spaces",
                       a->key_count + 1);
    return digest(key, a->digests[a->key_count++]) ||
           pl_fail(st, PL_INTERNAL, "GnuTLS cannot compute SHA-256");
}

static bool add_keys_from(pl_access *a, const char *path, pl_status *st) {
    pl_buffer file = {0};
    size_t before = a->key_count;
    if (!pl_file_read_secret(path, "--api-key-file", MAX_FILE_BYTES, &file, st)) {
        pl_buffer_free(&file);
        return false;
    }
    bool ok = true;
    pl_slice text = pl_slice_of_buffer(&file);
    for (size_t start = 0, end; ok && start < text.size; start = end + 1) {
        for (end = start; end < text.size && text.data[end] != '\n' && text.data[end] != '\r';) end++;
        pl_slice line = trimmed(pl_slice_between(text, start, end));
        if (line.size > 0 && line.data[0] != '#') ok = add_key(a, line, st);
    }
    pl_buffer_free(&file);
    if (ok && a->key_count == before) ok = pl_fail(st, PL_INVALID, "there is no key; write one on each line");
    return ok || pl_while(st, "reading --api-key-file %s", path);
}

/* The certificates are tried here first, because the servers' libraries would say only that they could not
 * start, and not why. */
static bool check_certificates(const pl_access *a, const pl_access_options *o, pl_status *st) {
    gnutls_certificate_credentials_t trial;
    if (gnutls_certificate_allocate_credentials(&trial) != 0) return pl_fail_memory(st);
    gnutls_datum_t certificate = pl_tls_datum(&a->certificate), key = pl_tls_datum(&a->private_key),
                   authorities = pl_tls_datum(&a->authorities);
    int error = gnutls_certificate_set_x509_key_mem(trial, &certificate, &key, GNUTLS_X509_FMT_PEM);
    bool trusts = !o->authorities_file ||
                  gnutls_certificate_set_x509_trust_mem(trial, &authorities, GNUTLS_X509_FMT_PEM) > 0;
    gnutls_certificate_free_credentials(trial);
    if (error < 0)
        return pl_fail(st, PL_INVALID,
                       "%s and its key cannot be used (%s); give --ssl-certfile and --ssl-keyfile a matching "
                       "pair in PEM, without a password",
                       o->certificate_file, gnutls_strerror(error));
    return trusts || pl_fail(st, PL_INVALID,
                             "%s holds no certificate; give --ssl-ca-certs the clients' authorities in PEM",
                             o->authorities_file);
}

static bool load_certificates(pl_access *a, const pl_access_options *o, pl_status *st) {
    if (!o->certificate_file)
        return (!o->private_key_file && !o->authorities_file) ||
               pl_fail(st, PL_INVALID, "--ssl-keyfile and --ssl-ca-certs are for TLS; add --ssl-certfile");
    const char *key_file = o->private_key_file ? o->private_key_file : o->certificate_file;
    return pl_file_read_secret(o->certificate_file, "--ssl-certfile", MAX_FILE_BYTES, &a->certificate, st) &&
           pl_file_read_secret(key_file, "--ssl-keyfile", MAX_FILE_BYTES, &a->private_key, st) &&
           (!o->authorities_file ||
            pl_file_read_text(o->authorities_file, MAX_FILE_BYTES, &a->authorities, st)) &&
           check_certificates(a, o, st);
}

bool pl_access_load(pl_access *a, const pl_access_options *options, pl_status *st) {
    for (size_t i = 0; i < options->key_count; i++)
        if (!add_key(a, trimmed(pl_slice_of(options->keys[i])), st)) return false;
    return (!options->key_file || add_keys_from(a, options->key_file, st)) &&
           load_certificates(a, options, st);
}

void pl_access_free(pl_access *a) {
    pl_buffer_free(&a->certificate);
    pl_buffer_free(&a->private_key);
    pl_buffer_free(&a->authorities);
}

/* The token in an Authorization header, or an empty slice if it holds none. */
static pl_slice bearer_token(pl_slice authorization) {
    static const char scheme[] = "Bearer ";
    if (authorization.size < strlen(scheme) || strncasecmp(authorization.data, scheme, strlen(scheme)) != 0)
        return pl_slice_of("");
    return trimmed(pl_slice_between(authorization, strlen(scheme), authorization.size));
}

bool pl_access_admits(const pl_access *a, pl_slice key) {
    if (a->key_count == 0) return true;
    uint8_t given[32];
    if (!digest(key, given)) return false;
    bool known = false;
    for (size_t i = 0; i < a->key_count; i++) known |= gnutls_memcmp(given, a->digests[i], sizeof given) == 0;
    return known;
}

pl_slice pl_access_key(const pl_access *a, pl_slice authorization, pl_slice x_api_key) {
    pl_slice token = bearer_token(authorization);
    return x_api_key.size == 0 || pl_access_admits(a, token) ? token : trimmed(x_api_key);
}

pl_tenant pl_access_tenant(const pl_access *a, pl_slice key, pl_slice client_certificate_der) {
    pl_tenant tenant = {0};
    if (a->key_count == 0 && client_certificate_der.size == 0) return tenant;
    uint8_t parts[2][32] = {0};
    bool hashed = (a->key_count == 0 || digest(key, parts[0])) &&
                  (client_certificate_der.size == 0 || digest(client_certificate_der, parts[1])) &&
                  digest((pl_slice){(const char *)parts, sizeof parts}, tenant.digest);
    /* This cannot fail: SHA-256 allocates nothing, and loading the keys or certificates has already used
     * it. */
    PL_ASSERT(hashed);
    return tenant;
}
