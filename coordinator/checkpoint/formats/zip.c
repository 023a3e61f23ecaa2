/* zip.c: offsets within records are those of PKWARE's APPNOTE. */
#include "coordinator/checkpoint/formats/zip.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/size.h"

#define DIRECTORY_MAX_BYTES (64 * PL_MIB)
enum {
    END_BYTES = 22,
    LOCATOR_BYTES = 20,
    END64_BYTES = 56,
    ENTRY_BYTES = 46,
    LOCAL_BYTES = 30,
    ZIP64_FIELD = 1
};

static bool read_end64(const pl_file *f, uint64_t offset, pl_zip_member *directory, pl_status *st) {
    uint8_t end[END64_BYTES];
    if (!pl_file_read(f, offset, end, sizeof end, st)) return false;
    *directory = (pl_zip_member){pl_little_endian(end + 48, 8), pl_little_endian(end + 40, 8)};
    return memcmp(end, "PK\6\6", 4) == 0 ||
           pl_file_damaged(f, st, "its zip64 record is not where it should be");
}

static bool find_directory(const pl_file *f, pl_zip_member *directory, pl_status *st) {
    uint8_t tail[LOCATOR_BYTES + END_BYTES + UINT16_MAX]; /* a comment may follow the last record */
    size_t bytes = PL_MIN(f->bytes, sizeof tail);
    if (!pl_file_read(f, f->bytes - bytes, tail, bytes, st)) return false;
    for (size_t after = END_BYTES; after + LOCATOR_BYTES <= bytes; after++) {
        const uint8_t *end = tail + bytes - after, *locator = end - LOCATOR_BYTES;
        if (memcmp(end, "PK\5\6", 4) != 0 || pl_little_endian(end + 20, 2) != after - END_BYTES) continue;
        *directory = (pl_zip_member){pl_little_endian(end + 16, 4), pl_little_endian(end + 12, 4)};
        return memcmp(locator, "PK\6\7", 4) != 0 ||
               read_end64(f, pl_little_endian(locator + 8, 8), directory, st);
    }
    return pl_fail(st, PL_INVALID,
                   "%s is truncated: it starts as a zip archive, and lacks the end of one; " PL_FETCH_AGAIN,
                   f->path);
}

static bool list_members(pl_zip *zip, size_t bytes, pl_status *st) {
    for (size_t at = 0; at < bytes;) {
        const uint8_t *entry = zip->directory + at;
        bool whole = bytes - at >= ENTRY_BYTES && memcmp(entry, "PK\1\2", 4) == 0;
        size_t name_bytes = whole ? pl_little_endian(entry + 28, 2) : 0;
        size_t entry_bytes = whole ? ENTRY_BYTES + name_bytes + pl_little_endian(entry + 30, 2) +
                                         pl_little_endian(entry + 32, 2)
                                   : SIZE_MAX;
        if (entry_bytes > bytes - at) return pl_file_damaged(zip->file, st, "its zip directory is cut short");
        const char *name = (const char *)entry + ENTRY_BYTES, *slash = memchr(name, '/', name_bytes);
        size_t skipped = slash ? (size_t)(slash + 1 - name) : 0;
        if (json_object_setn_new_nocheck(zip->members, name + skipped, name_bytes - skipped,
                                         json_integer((json_int_t)at)) != 0)
            return pl_fail_memory(st);
        at += entry_bytes;
    }
    return true;
}

bool pl_zip_open(pl_zip *zip, const pl_file *file, pl_status *st) {
    *zip = (pl_zip){.file = file};
    pl_zip_member directory = {0};
    if (!find_directory(file, &directory, st)) return false;
    if (directory.bytes > DIRECTORY_MAX_BYTES)
        return pl_file_damaged(file, st, "its zip directory claims %s", pl_size_text(directory.bytes).text);
    zip->members = json_object();
    zip->directory = malloc(directory.bytes + 1);
    if (!zip->members || !zip->directory) return pl_fail_memory(st);
    return pl_file_read(file, directory.offset, zip->directory, directory.bytes, st) &&
           list_members(zip, directory.bytes, st);
}

bool pl_zip_has(const pl_zip *zip, const char *name) {
    return json_object_get(zip->members, name) != NULL;
}

/* Of the size, the stored size and the offset, those that overflowed are in an extra field, in that order. */
static void widen(const uint8_t *entry, uint64_t values[3]) {
    const uint8_t *field = entry + ENTRY_BYTES + pl_little_endian(entry + 28, 2);
    for (size_t left = pl_little_endian(entry + 30, 2), bytes; left >= 4;
         field += 4 + bytes, left -= 4 + bytes) {
        bytes = PL_MIN(pl_little_endian(field + 2, 2), left - 4);
        for (size_t i = 0, used = 0; i < 3 && used + 8 <= bytes && pl_little_endian(field, 2) == ZIP64_FIELD;
             i++) {
            if (values[i] != UINT32_MAX) continue;
            values[i] = pl_little_endian(field + 4 + used, 8);
            used += 8;
        }
    }
}

bool pl_zip_find(const pl_zip *zip, const char *name, pl_zip_member *member, pl_status *st) {
    const pl_file *f = zip->file;
    if (!pl_zip_has(zip, name))
        return pl_file_damaged(f, st, "it lacks the member %.100s of a PyTorch checkpoint", name);
    const uint8_t *entry = zip->directory + json_integer_value(json_object_get(zip->members, name));
    if (pl_little_endian(entry + 10, 2) != 0 || entry[8] & 1)
        return pl_fail(
            st, PL_INVALID,
            "%s has compressed or encrypted members, which cannot be streamed; save it again with torch.save",
            f->path);
    uint64_t values[3] = {pl_little_endian(entry + 24, 4), pl_little_endian(entry + 20, 4),
                          pl_little_endian(entry + 42, 4)};
    widen(entry, values);
    uint8_t local[LOCAL_BYTES];
    if (!pl_file_read(f, values[2], local, sizeof local, st)) return false;
    if (memcmp(local, "PK\3\4", 4) != 0)
        return pl_file_damaged(f, st, "its member %.100s is not where the directory says", name);
    *member = (pl_zip_member){values[2] + LOCAL_BYTES + pl_little_endian(local + 26, 2) +
                                  pl_little_endian(local + 28, 2),
                              values[0]};
    return pl_file_holds(f, member->offset, member->bytes, st);
}

void pl_zip_close(pl_zip *zip) {
    json_decref(zip->members);
    free(zip->directory);
}
