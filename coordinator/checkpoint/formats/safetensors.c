#include "coordinator/checkpoint/formats/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/size.h"
#include "coordinator/checkpoint/formats/entries.h"
#include "coordinator/util/json.h"

#define HEADER_MAX_BYTES (32 * PL_MIB)
#define LENGTH_BYTES sizeof(uint64_t)

static bool read_length(const pl_file *f, size_t *header_bytes, pl_status *st) {
    uint8_t raw[LENGTH_BYTES];
    if (!pl_file_read(f, 0, raw, sizeof raw, st)) return false;
    *header_bytes = pl_little_endian(raw, sizeof raw);
    return (*header_bytes > 0 && *header_bytes <= HEADER_MAX_BYTES) ||
           pl_fail(st, PL_INVALID,
                   "%s is not a safetensors file: its header claims %zu bytes, where 1 to %zu are "
                   "allowed; " PL_FETCH_AGAIN,
                   f->path, *header_bytes, HEADER_MAX_BYTES);
}

static json_t *read_header(const pl_file *f, size_t header_bytes, pl_status *st) {
    char *text = malloc(header_bytes);
    json_t *header = NULL;
    if (!text)
        pl_fail_memory(st);
    else if (pl_file_read(f, LENGTH_BYTES, text, header_bytes, st))
        header = pl_json_parse_object(text, header_bytes, f->path, st);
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

static bool parse_entry(const json_t *fields, uint64_t data_offset, pl_entry *e) {
    const json_t *range = json_object_get(fields, "data_offsets"), *shape = json_object_get(fields, "shape");
    const char *dtype = json_string_value(json_object_get(fields, "dtype"));
    uint64_t begin = (uint64_t)json_integer_value(json_array_get(range, 0));
    uint64_t end = (uint64_t)json_integer_value(json_array_get(range, 1));
    snprintf(e->dtype, sizeof e->dtype, "%s", dtype ? dtype : "");
    e->rank = (uint32_t)json_array_size(shape);
    for (size_t i = 0; i < PL_COUNT(e->shape); i++)
        e->shape[i] = (uint64_t)json_integer_value(json_array_get(shape, i));
    e->offset = data_offset + begin; /* both are below 2^63 */
    e->bytes = end - begin;
    return dtype && is_list_of_sizes(shape) && is_list_of_sizes(range) && json_array_size(range) == 2 &&
           begin <= end;
}

static bool list_entries(const pl_file *f, json_t *header, uint64_t data_offset, pl_contents *c,
                         pl_status *st) {
    if (!pl_entries_reserve(f, c, json_object_size(header), st)) return false;
    const char *name = NULL;
    json_t *fields = NULL;
    json_object_foreach(header, name, fields) {
        if (strcmp(name, "__metadata__") == 0) continue;
        pl_entry *e = pl_entries_add(c, name, strlen(name));
        if (!e) return pl_fail_memory(st);
        if (!parse_entry(fields, data_offset, e))
            return pl_file_damaged(f, st, "tensor %.200s has no valid dtype, shape or offsets", name);
    }
    pl_entries_sort_by_offset(c);
    return true;
}

static bool check_offsets(const pl_file *f, const pl_contents *c, uint64_t data_offset, pl_status *st) {
    uint64_t end = data_offset;
    for (const pl_entry *e = c->entries; e < c->entries + c->count; e++) {
        if (e->offset != end)
            return pl_file_damaged(f, st, "tensor %.200s %s", e->name,
                                   e->offset < end ? "overlaps the one before it" : "has a gap before it");
        end += e->bytes;
    }
    return pl_file_holds(f, 0, end, st) &&
           (end == f->bytes ||
            pl_file_damaged(f, st, "%" PRIu64 " bytes follow its last tensor", f->bytes - end));
}

bool pl_safetensors_read_contents(const pl_file *f, pl_contents *c, pl_status *st) {
    size_t header_bytes = 0;
    json_t *header = read_length(f, &header_bytes, st) ? read_header(f, header_bytes, st) : NULL;
    uint64_t data_offset = LENGTH_BYTES + header_bytes;
    bool ok = header && list_entries(f, header, data_offset, c, st) && check_offsets(f, c, data_offset, st);
    json_decref(header);
    return ok;
}
