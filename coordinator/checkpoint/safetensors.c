#include "coordinator/checkpoint/safetensors.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/json.h"
#include "common/base/size.h"

#define HEADER_MAX_BYTES (32 * PL_MIB) /* some 250,000 tensors */
#define LENGTH_BYTES sizeof(uint64_t)
#define REMEDY "delete it, and download or copy it again"

/* What is often found in place of the weights. */
static const struct {
    const char *magic, *message;
} impostors[] = {
    {"version ", "is a Git LFS pointer, not the weights; run `git lfs pull` in its folder"},
    {"GGUF", "is a GGUF file, which is not supported; use the model's safetensors checkpoint"},
    {"PK\3\4",
     "is a zip or PyTorch .bin file, which is not supported; use the model's safetensors checkpoint"},
    {"<!DOCTYP", "is a web page, not the weights; " REMEDY},
};

static bool fail_truncated(const char *path, uint64_t file_bytes, uint64_t needed_bytes, pl_status *st) {
    return pl_fail(st, PL_INVALID,
                   "%s is truncated: it has %" PRIu64 " bytes, and needs %" PRIu64 "; " REMEDY, path,
                   file_bytes, needed_bytes);
}

static bool read_at(int fd, const char *path, void *out, size_t bytes, size_t offset, pl_status *st) {
    for (size_t done = 0; done < bytes;) {
        ssize_t count = pread(fd, (char *)out + done, bytes - done, (off_t)(offset + done));
        if (count == 0) return fail_truncated(path, offset + done, offset + bytes, st);
        if (count < 0 && errno != EINTR)
            return pl_fail(st, PL_IO, "cannot read %s: %s", path, strerror(errno));
        if (count > 0) done += (size_t)count;
    }
    return true;
}

static bool read_length(int fd, const char *path, size_t *header_bytes, pl_status *st) {
    uint64_t raw = 0;
    if (!read_at(fd, path, &raw, sizeof raw, 0, st)) return false;
    *header_bytes = le64toh(raw);
    if (*header_bytes > 0 && *header_bytes <= HEADER_MAX_BYTES) return true;
    for (size_t i = 0; i < PL_COUNT(impostors); i++)
        if (memcmp(&raw, impostors[i].magic, strlen(impostors[i].magic)) == 0)
            return pl_fail(st, PL_INVALID, "%s %s", path, impostors[i].message);
    return pl_fail(
        st, PL_INVALID,
        "%s is not a safetensors file: its header claims %zu bytes, where 1 to %zu are allowed; " REMEDY,
        path, *header_bytes, HEADER_MAX_BYTES);
}

static json_t *read_header(int fd, const char *path, size_t header_bytes, pl_status *st) {
    char *text = malloc(header_bytes);
    json_t *header = NULL;
    if (!text)
        pl_fail_memory(st);
    else if (read_at(fd, path, text, header_bytes, LENGTH_BYTES, st))
        header = pl_json_parse_object(text, header_bytes, path, st);
    free(text);
    return header;
}

static bool is_list_of_sizes(const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        if (!json_is_integer(item) || json_integer_value(item) < 0) return false;
    }
    return json_is_array(list);
}

static bool parse_entry(const char *name, const json_t *fields, uint64_t data_offset,
                        pl_safetensors_entry *e) {
    const json_t *range = json_object_get(fields, "data_offsets");
    uint64_t begin = (uint64_t)json_integer_value(json_array_get(range, 0));
    uint64_t end = (uint64_t)json_integer_value(json_array_get(range, 1));
    *e = (pl_safetensors_entry){.name = name,
                                .dtype = json_string_value(json_object_get(fields, "dtype")),
                                .shape = json_object_get(fields, "shape"),
                                .offset = data_offset + begin, /* both are below 2^63 */
                                .bytes = end - begin};
    return e->dtype && is_list_of_sizes(e->shape) && is_list_of_sizes(range) && json_array_size(range) == 2 &&
           begin <= end;
}

static int compare_places(const void *left, const void *right) {
    const pl_safetensors_entry *a = left;
    const pl_safetensors_entry *b = right;
    if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes); /* an empty tensor shares its offset */
}

static bool list_entries(const char *path, uint64_t data_offset, pl_safetensors *file, pl_status *st) {
    file->entries = calloc(json_object_size(file->header) + 1, sizeof *file->entries);
    if (!file->entries) return pl_fail_memory(st);
    const char *name = NULL;
    json_t *fields = NULL;
    json_object_foreach(file->header, name, fields) {
        if (strcmp(name, "__metadata__") == 0) continue;
        if (!parse_entry(name, fields, data_offset, &file->entries[file->count++]))
            return pl_fail(st, PL_INVALID,
                           "%s is damaged: tensor %.200s has no valid dtype, shape or offsets; " REMEDY, path,
                           name);
    }
    qsort(file->entries, file->count, sizeof *file->entries, compare_places);
    return true;
}

static bool check_places(const char *path, const pl_safetensors *file, uint64_t data_offset,
                         uint64_t file_bytes, pl_status *st) {
    uint64_t end = data_offset;
    for (const pl_safetensors_entry *e = file->entries; e < file->entries + file->count; e++) {
        if (e->offset != end)
            return pl_fail(st, PL_INVALID, "%s is damaged: tensor %.200s %s; " REMEDY, path, e->name,
                           e->offset < end ? "overlaps the one before it" : "has a gap before it");
        end += e->bytes;
    }
    if (end > file_bytes) return fail_truncated(path, file_bytes, end, st);
    return end == file_bytes ||
           pl_fail(st, PL_INVALID, "%s is damaged: %" PRIu64 " bytes follow its last tensor; " REMEDY, path,
                   file_bytes - end);
}

static bool read_open_file(int fd, const char *path, pl_safetensors *file, pl_status *st) {
    struct stat info;
    if (fstat(fd, &info) != 0) return pl_fail(st, PL_IO, "cannot read %s: %s", path, strerror(errno));
    if (!S_ISREG(info.st_mode))
        return pl_fail(st, PL_INVALID, "%s is not a regular file; put the weights there", path);
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM); /* or reading ahead would put weights in the page cache */
    size_t header_bytes = 0;
    if (!read_length(fd, path, &header_bytes, st)) return false;
    file->header = read_header(fd, path, header_bytes, st);
    uint64_t data_offset = LENGTH_BYTES + header_bytes;
    return file->header && list_entries(path, data_offset, file, st) &&
           check_places(path, file, data_offset, (uint64_t)info.st_size, st);
}

bool pl_safetensors_read(const char *path, pl_safetensors *file, pl_status *st) {
    *file = (pl_safetensors){0};
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a FIFO would wait for its writer */
    if (fd < 0) return pl_file_fail_to_open(path, st);
    bool ok = read_open_file(fd, path, file, st);
    close(fd);
    return ok;
}

void pl_safetensors_free(pl_safetensors *file) {
    json_decref(file->header);
    free(file->entries);
    *file = (pl_safetensors){0};
}
