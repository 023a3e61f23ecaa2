#include "coordinator/checkpoint/checksum.h"

#include <fcntl.h>
#include <gnutls/crypto.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/base/size.h"
#include "coordinator/checkpoint/file.h"

#define PIECE_BYTES (4 * PL_MIB)
enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

static bool hash_contents(const pl_file *f, gnutls_hash_hd_t hash, pl_status *st) {
    void *piece = malloc(PIECE_BYTES);
    bool ok = piece || pl_fail_memory(st);
    for (uint64_t at = 0; ok && at < f->bytes; at += PIECE_BYTES) {
        size_t bytes = PL_MIN(PIECE_BYTES, f->bytes - at);
        ok = pl_file_read(f, at, piece, bytes, st);
        gnutls_hash(hash, piece, bytes);
        posix_fadvise(f->fd, (off_t)at, (off_t)bytes, POSIX_FADV_DONTNEED);
    }
    free(piece);
    return ok;
}

bool pl_checksum_compare(const char *path, const char *etag, bool *matches, pl_status *st) {
    size_t digits = strlen(etag);
    *matches = true;
    gnutls_hash_hd_t hash;
    if ((digits != SHA1_DIGITS && digits != SHA256_DIGITS) ||
        strspn(etag, "0123456789abcdefABCDEF") != digits)
        return true;
    if (gnutls_hash_init(&hash, digits == SHA1_DIGITS ? GNUTLS_DIG_SHA1 : GNUTLS_DIG_SHA256) != 0)
        return pl_fail(st, PL_INTERNAL, "GnuTLS cannot compute the checksum of %s", path);
    pl_file f;
    bool ok = pl_file_open(&f, path, st);
    char text[SHA256_DIGITS + 1];
    if (digits == SHA1_DIGITS)
        gnutls_hash(hash, text, (size_t)snprintf(text, sizeof text, "blob %" PRIu64, f.bytes) + 1);
    ok = ok && hash_contents(&f, hash, st);
    pl_file_close(&f);
    uint8_t digest[SHA256_DIGITS / 2];
    gnutls_hash_deinit(hash, digest);
    for (size_t i = 0; i < digits / 2; i++) snprintf(text + 2 * i, 3, "%02x", digest[i]);
    *matches = strcasecmp(text, etag) == 0;
    return ok;
}
