/* zip.c: the records are those of PKWARE's APPNOTE.TXT. */
#include "coordinator/checkpoint/formats/zip.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/size.h"

#define DIRECTORY_MAX_BYTES (64 * PL_MIB)

/* The size of each record's fixed part, and the offsets of its fields. */
enum { END_BYTES = 22, END_DIRECTORY_SIZE = 12, END_DIRECTORY_OFFSET = 16, END_COMMENT_SIZE = 20 };
enum { LOCATOR_BYTES = 20, LOCATOR_END64_OFFSET = 8 };
enum { END64_BYTES = 56, END64_DIRECTORY_SIZE = 40, END64_DIRECTORY_OFFSET = 48 };
enum { LOCAL_BYTES = 30, LOCAL_NAME_SIZE = 26, LOCAL_EXTRA_SIZE = 28 };
enum {
    ENTRY_BYTES = 46,
    ENTRY_FLAGS = 8,
    ENTRY_METHOD = 10,
    ENTRY_COMPRESSED_SIZE = 20,
    ENTRY_SIZE = 24,
    ENTRY_NAME_SIZE = 28,
    ENTRY_EXTRA_SIZE = 30,
    ENTRY_COMMENT_SIZE = 32,
    ENTRY_LOCAL_OFFSET = 42,
};

enum { ENCRYPTED_FLAG = 1, STORED_METHOD = 0, ZIP64_FIELD = 1 };

static bool read_end64(const pl_file *f, uint64_t offset, pl_zip_member *directory, pl_status *st) {
    uint8_t end[END64_BYTES];
    if (!pl_file_read(f, offset, end, sizeof end, st)) return false;
    *directory = (pl_zip_member){.offset = pl_little_endian(end + END64_DIRECTORY_OFFSET, 8),
                                 .bytes = pl_little_endian(end + END64_DIRECTORY_SIZE, 8)};
    return memcmp(end, "PK\6\6", 4) == 0 ||
           pl_file_damaged(f, st, "its zip64 record is not where it should be");
}

static bool find_directory(const pl_file *f, pl_zip_member *directory, pl_status *st) {
    uint8_t tail[LOCATOR_BYTES + END_BYTES + UINT16_MAX]; /* a comment may follow the last record */
    size_t bytes = PL_MIN(f->bytes, sizeof tail);
    if (!pl_file_read(f, f->bytes - bytes, tail, bytes, st)) return false;
    for (size_t after = END_BYTES; after + LOCATOR_BYTES <= bytes; after++) {
        const uint8_t *end = tail + bytes - after, *locator = end - LOCATOR_BYTES;
        if (memcmp(end, "PK\5\6", 4) != 0 || pl_little_endian(end + END_COMMENT_SIZE, 2) != after - END_BYTES)
            continue;
        *directory = (pl_zip_member){.offset = pl_little_endian(end + END_DIRECTORY_OFFSET, 4),
                                     .bytes = pl_little_endian(end + END_DIRECTORY_SIZE, 4)};
        return memcmp(locator, "PK\6\7", 4) != 0 ||
               read_end64(f, pl_little_endian(locator + LOCATOR_END64_OFFSET, 8), directory, st);
    }
    return pl_fail(st, PL_INVALID,
                   "%s is truncated: it starts as a zip archive, and lacks the end of one; " PL_FETCH_AGAIN,
                   f->path);
}

static bool list_members(pl_zip *zip, size_t bytes, pl_status *st) {
    for (size_t at = 0; at < bytes;) {
        const uint8_t *entry = zip->directory + at;
        bool whole = bytes - at >= ENTRY_BYTES && memcmp(entry, "PK\1\2", 4) == 0;
        size_t name_bytes = whole ? pl_little_endian(entry + ENTRY_NAME_SIZE, 2) : 0;
        size_t entry_bytes = whole
                                 ? ENTRY_BYTES + name_bytes + pl_little_endian(entry + ENTRY_EXTRA_SIZE, 2) +
                                       pl_little_endian(entry + ENTRY_COMMENT_SIZE, 2)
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

typedef struct {
    uint64_t bytes, compressed_bytes, local_offset;
} entry_numbers;

/* The zip64 field has 64 bits for each number that did not fit in 32, in this order. */
static void read_zip64_field(const uint8_t *data, size_t bytes, entry_numbers *n) {
    uint64_t *const numbers[] = {&n->bytes, &n->compressed_bytes, &n->local_offset};
    for (size_t i = 0, used = 0; i < PL_COUNT(numbers) && used + 8 <= bytes; i++) {
        if (*numbers[i] != UINT32_MAX) continue;
        *numbers[i] = pl_little_endian(data + used, 8);
        used += 8;
    }
}

static entry_numbers read_numbers(const uint8_t *entry) {
    entry_numbers n = {.bytes = pl_little_endian(entry + ENTRY_SIZE, 4),
                       .compressed_bytes = pl_little_endian(entry + ENTRY_COMPRESSED_SIZE, 4),
                       .local_offset = pl_little_endian(entry + ENTRY_LOCAL_OFFSET, 4)};
    /* Each extra field has two bytes of id, two of size, and then its data. */
    const uint8_t *field = entry + ENTRY_BYTES + pl_little_endian(entry + ENTRY_NAME_SIZE, 2);
    for (size_t left = pl_little_endian(entry + ENTRY_EXTRA_SIZE, 2); left >= 4;) {
        size_t bytes = PL_MIN(pl_little_endian(field + 2, 2), left - 4);
        if (pl_little_endian(field, 2) == ZIP64_FIELD) read_zip64_field(field + 4, bytes, &n);
        field += 4 + bytes;
        left -= 4 + bytes;
    }
    return n;
}

bool pl_zip_find(const pl_zip *zip, const char *name, pl_zip_member *member, pl_status *st) {
    const pl_file *f = zip->file;
    if (!pl_zip_has(zip, name))
        return pl_file_damaged(f, st, "it lacks the member %.100s of a PyTorch checkpoint", name);
    const uint8_t *entry = zip->directory + json_integer_value(json_object_get(zip->members, name));
    if (pl_little_endian(entry + ENTRY_METHOD, 2) != STORED_METHOD || entry[ENTRY_FLAGS] & ENCRYPTED_FLAG)
        return pl_fail(
            st, PL_INVALID,
            "%s has compressed or encrypted members, which cannot be streamed; save it again with torch.save",
            f->path);
    entry_numbers numbers = read_numbers(entry);
    uint8_t local[LOCAL_BYTES];
    if (!pl_file_read(f, numbers.local_offset, local, sizeof local, st)) return false;
    if (memcmp(local, "PK\3\4", 4) != 0)
        return pl_file_damaged(f, st, "its member %.100s is not where the directory says", name);
    size_t header_bytes = LOCAL_BYTES + pl_little_endian(local + LOCAL_NAME_SIZE, 2) +
                          pl_little_endian(local + LOCAL_EXTRA_SIZE, 2);
    *member = (pl_zip_member){.offset = numbers.local_offset + header_bytes, .bytes = numbers.bytes};
    return pl_file_holds(f, member->offset, member->bytes, st);
}

void pl_zip_close(pl_zip *zip) {
    json_decref(zip->members);
    free(zip->directory);
}
