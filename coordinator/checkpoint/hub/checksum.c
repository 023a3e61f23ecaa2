#include "coordinator/checkpoint/hub/checksum.h"

#include <fcntl.h>
#include <gnutls/crypto.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/base/size.h"
#include "coordinator/checkpoint/formats/file.h"

#define PIECE_BYTES (4 * PL_MIB)
enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

/* Indices of the hashes. A SHA-1 may be of the file itself, or of the file after Git's header. */
enum { PLAIN = 0, AS_GIT_BLOB = 1, FORMS = 2 };

static bool hash_contents(const pl_file *f, const gnutls_hash_hd_t *hashes, size_t count, pl_status *st) {
    char header[32];
    if (count > AS_GIT_BLOB)
        gnutls_hash(hashes[AS_GIT_BLOB], header,
                    (size_t)snprintf(header, sizeof header, "blob %" PRIu64, f->bytes) + 1);
    void *piece = malloc(PIECE_BYTES);
    bool ok = piece || pl_fail_memory(st);
    for (uint64_t at = 0; ok && at < f->bytes; at += PIECE_BYTES) {
        size_t bytes = PL_MIN(PIECE_BYTES, f->bytes - at);
        ok = pl_file_read(f, at, piece, bytes, st);
        for (size_t i = 0; i < count; i++) gnutls_hash(hashes[i], piece, bytes);
        posix_fadvise(f->fd, (off_t)at, (off_t)bytes, POSIX_FADV_DONTNEED);
    }
    free(piece);
    return ok;
}

/* This also frees the hash. */
static bool digest_is(gnutls_hash_hd_t hash, const char *etag) {
    uint8_t digest[SHA256_DIGITS / 2];
    char text[SHA256_DIGITS + 1] = "";
    gnutls_hash_deinit(hash, digest);
    for (size_t i = 0; i < strlen(etag) / 2; i++) snprintf(text + 2 * i, 3, "%02x", digest[i]);
    return strcasecmp(text, etag) == 0;
}

bool pl_checksum_compare(const char *path, const char *etag, bool *matches, pl_status *st) {
    size_t digits = strlen(etag);
    *matches = true;
    if ((digits != SHA1_DIGITS && digits != SHA256_DIGITS) ||
        strspn(etag, "0123456789abcdefABCDEF") != digits)
        return true;
    gnutls_digest_algorithm_t algorithm = digits == SHA1_DIGITS ? GNUTLS_DIG_SHA1 : GNUTLS_DIG_SHA256;
    gnutls_hash_hd_t hashes[FORMS];
    size_t wanted = digits == SHA1_DIGITS ? FORMS : 1, count = 0;
    while (count < wanted && gnutls_hash_init(&hashes[count], algorithm) == 0) count++;
    pl_file f;
    bool ok =
        pl_file_open(&f, path, st) &&
        (count == wanted || pl_fail(st, PL_INTERNAL, "GnuTLS cannot compute the checksum of %s", path)) &&
        hash_contents(&f, hashes, count, st);
    pl_file_close(&f);
    *matches = false;
    for (size_t i = 0; i < count; i++) *matches |= digest_is(hashes[i], etag);
    return ok;
}
