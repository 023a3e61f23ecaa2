#include "coordinator/checkpoint/formats/pytorch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/size.h"
#include "coordinator/checkpoint/formats/entries.h"
#include "coordinator/checkpoint/formats/pickle.h"
#include "coordinator/checkpoint/formats/zip.h"

#define PICKLE_MAX_BYTES (32 * PL_MIB)

static bool check_byte_order(const pl_zip *zip, pl_status *st) {
    pl_zip_member member;
    char first = 'l';
    if (pl_zip_has(zip, "byteorder") && !(pl_zip_find(zip, "byteorder", &member, st) &&
                                          pl_file_read(zip->file, member.offset, &first, 1, st)))
        return false;
    return first == 'l' ||
           pl_fail(st, PL_INVALID, "%s is big-endian; load it in PyTorch on this machine, and save it again",
                   zip->file->path);
}

static bool add_entry(const pl_zip *zip, const pl_pickled_tensor *t, pl_contents *c, pl_status *st) {
    char name[80];
    snprintf(name, sizeof name, "data/%.*s", (int)PL_MIN(t->storage_key.size, 64U), t->storage_key.data);
    pl_zip_member storage;
    if (!pl_zip_find(zip, name, &storage, st)) return false;
    pl_entry *e = pl_entries_add(c, t->name.data, t->name.size);
    if (!e) return pl_fail_memory(st);
    size_t skipped_bytes = pl_mul(t->first_element, t->element_bytes);
    snprintf(e->dtype, sizeof e->dtype, "%s", t->dtype);
    memcpy(e->shape, t->shape, sizeof e->shape);
    e->rank = t->rank;
    e->strided = t->strided;
    e->offset = storage.offset + skipped_bytes;
    e->bytes = t->strided ? 0 : pl_mul(t->elements, t->element_bytes);
    return pl_add(skipped_bytes, e->bytes) <= storage.bytes ||
           pl_file_damaged(zip->file, st, "tensor %.200s passes the end of its storage", e->name);
}

static bool read_tensors(const pl_zip *zip, pl_zip_member pickle, pl_contents *c, pl_status *st) {
    if (pickle.bytes > PICKLE_MAX_BYTES)
        return pl_file_damaged(zip->file, st, "its pickle has %s", pl_size_text(pickle.bytes).text);
    char *bytes = malloc(pickle.bytes + 1);
    pl_buffer tensors = {0};
    bool ok = (bytes || pl_fail_memory(st)) &&
              pl_file_read(zip->file, pickle.offset, bytes, pickle.bytes, st) &&
              pl_pickle_read(zip->file, bytes, pickle.bytes, &tensors, st);
    size_t count = tensors.size / sizeof(pl_pickled_tensor);
    ok = ok && pl_entries_reserve(zip->file, c, count, st);
    for (size_t i = 0; ok && i < count; i++)
        ok = add_entry(zip, (const pl_pickled_tensor *)tensors.data + i, c, st);
    pl_buffer_free(&tensors);
    free(bytes);
    return ok;
}

bool pl_pytorch_read_contents(const pl_file *f, pl_contents *c, pl_status *st) {
    pl_zip zip;
    pl_zip_member pickle;
    bool ok = pl_zip_open(&zip, f, st) && check_byte_order(&zip, st) &&
              pl_zip_find(&zip, "data.pkl", &pickle, st) && read_tensors(&zip, pickle, c, st);
    pl_zip_close(&zip);
    return ok;
}
