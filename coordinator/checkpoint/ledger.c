#include "coordinator/checkpoint/ledger.h"

#include <sys/stat.h>

#include "common/base/size.h"
#include "coordinator/checkpoint/digest.h"
#include "coordinator/checkpoint/formats/file.h"
#include "coordinator/util/small_file.h"

/* Digests are computed in pieces, so that the check never holds a whole tokenizer.json beside the weights. */
#define PIECE_BYTES (64 * PL_KIB)

static _Thread_local pl_ledger *in_use;

static bool fail_changed(const char *path, pl_status *st) {
    return pl_fail(st, PL_IO,
                   "%s has changed while the model was being loaded; let whatever is writing it finish, and "
                   "start again",
                   path);
}

static bool note(json_t **known, const char *path, uint64_t value, pl_status *st) {
    if (!*known) *known = json_object();
    const json_t *earlier = json_object_get(*known, path);
    if (!earlier)
        return json_object_set_new_nocheck(*known, path, json_integer((json_int_t)value)) == 0 ||
               pl_fail_memory(st);
    if ((uint64_t)json_integer_value(earlier) == value) return true;
    if (in_use->change.code == PL_OK) fail_changed(path, &in_use->change);
    return fail_changed(path, st);
}

bool pl_ledger_note_stamp(const char *path, uint64_t stamp, pl_status *st) {
    return !in_use || note(&in_use->stamps, path, stamp, st);
}

static bool note_opened(const pl_file *f, pl_status *st) {
    return pl_ledger_note_stamp(f->path, f->stamp, st);
}

static bool note_bytes(const char *path, const pl_buffer *bytes, pl_status *st) {
    struct stat info;
    if (stat(path, &info) == 0 && !S_ISREG(info.st_mode)) return true; /* a pipe can be read only once */
    uint64_t digest = 0;
    for (size_t at = 0; at < bytes->size; at += PIECE_BYTES)
        digest = pl_digest(digest, bytes->data + at, PL_MIN(PIECE_BYTES, bytes->size - at));
    return note(&in_use->digests, path, digest, st);
}

pl_ledger *pl_ledger_use(pl_ledger *ledger) {
    pl_ledger *earlier = in_use;
    in_use = ledger;
    pl_file_observe(ledger ? note_bytes : NULL);
    pl_file_observe_opens(ledger ? note_opened : NULL);
    return earlier;
}

static bool digest_file(const pl_file *f, uint64_t *digest, pl_status *st) {
    char piece[PIECE_BYTES];
    *digest = 0;
    for (uint64_t at = 0; at < f->bytes; at += sizeof piece) {
        size_t bytes = PL_MIN(sizeof piece, f->bytes - at);
        if (!pl_file_read(f, at, piece, bytes, st)) return false;
        *digest = pl_digest(*digest, piece, bytes);
    }
    return true;
}

/* Even a stamp is taken from an open file, since only opening makes NFS ask its server. */
static bool check_file(const char *path, bool by_bytes, uint64_t known, pl_status *st) {
    pl_file f;
    pl_status failure = {0};
    bool read = pl_file_open(&f, path, &failure);
    uint64_t now = f.stamp;
    if (read && by_bytes) read = digest_file(&f, &now, &failure);
    pl_file_close(&f);
    if (failure.code == PL_IO) return pl_fail(st, failure.code, "%s", failure.text);
    return (read && now == known) || fail_changed(path, st);
}

static bool check_files(json_t *known, bool by_bytes, pl_status *st) {
    const char *path = NULL;
    const json_t *value = NULL;
    json_object_foreach(known, path, value) {
        if (!check_file(path, by_bytes, (uint64_t)json_integer_value(value), st)) return false;
    }
    return true;
}

bool pl_ledger_check(const pl_ledger *ledger, pl_status *st) {
    PL_ASSERT(!in_use);
    if (ledger->change.code != PL_OK) return pl_fail(st, ledger->change.code, "%s", ledger->change.text);
    return check_files(ledger->digests, true, st) && check_files(ledger->stamps, false, st);
}

void pl_ledger_free(pl_ledger *ledger) {
    json_decref(ledger->stamps);
    json_decref(ledger->digests);
    *ledger = (pl_ledger){0};
}
