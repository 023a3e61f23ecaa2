#include "coordinator/checkpoint/formats/gguf.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/base/size.h"
#include "coordinator/checkpoint/formats/entries.h"
#include "coordinator/util/json.h"
#include "coordinator/util/path.h"

#define HEADER_MAX_BYTES (128 * PL_MIB)
#define TEXT_MAX_BYTES (32 * PL_MIB)
#define MAX_ITEMS (1U << 22) /* in all lists together */
#define SHORT_LIST_ITEMS 1024
#define DEFAULT_ALIGNMENT 32

/* The types of values, by their numbers in the file. */
enum {
    UINT8 = 0,
    INT8 = 1,
    UINT16 = 2,
    INT16 = 3,
    UINT32 = 4,
    INT32 = 5,
    FLOAT32 = 6,
    BOOL = 7,
    STRING = 8,
    ARRAY = 9,
    UINT64 = 10,
    INT64 = 11,
    FLOAT64 = 12,
    VALUE_TYPES
};

/* clang-format off */
static const pl_block_format block_formats[] = {
    {.name = "Q4_0", .kind = PL_Q4_0, .weights = 32, .bytes = 18,
     .coding = {.bits = 4, .form = PL_CENTRED, .scale_dtype = PL_F16, .group = 32}},
    {.name = "Q4_1", .kind = PL_Q4_1, .weights = 32, .bytes = 20,
     .coding = {.bits = 4, .form = PL_SHIFTED, .scale_dtype = PL_F16, .group = 32}},
    {.name = "Q5_0", .kind = PL_Q5_0, .weights = 32, .bytes = 22,
     .coding = {.bits = 5, .form = PL_CENTRED, .scale_dtype = PL_F16, .group = 32}},
    {.name = "Q5_1", .kind = PL_Q5_1, .weights = 32, .bytes = 24,
     .coding = {.bits = 5, .form = PL_SHIFTED, .scale_dtype = PL_F16, .group = 32}},
    {.name = "Q8_0", .kind = PL_Q8_0, .weights = 32, .bytes = 34,
     .coding = {.bits = 8, .form = PL_CENTRED, .scale_dtype = PL_F16, .group = 32}},
    {.name = "Q2_K", .kind = PL_Q2_K, .weights = 256, .bytes = 84,
     .coding = {.bits = 2, .form = PL_NESTED_NIBBLES, .scale_dtype = PL_F16, .group = 16}},
    {.name = "Q3_K", .kind = PL_Q3_K, .weights = 256, .bytes = 110,
     .coding = {.bits = 3, .form = PL_NESTED, .scale_dtype = PL_F16, .group = 16}},
    {.name = "Q4_K", .kind = PL_Q4_K, .weights = 256, .bytes = 144,
     .coding = {.bits = 4, .form = PL_NESTED_SHIFTED, .scale_dtype = PL_F16, .group = 32}},
    {.name = "Q5_K", .kind = PL_Q5_K, .weights = 256, .bytes = 176,
     .coding = {.bits = 5, .form = PL_NESTED_SHIFTED, .scale_dtype = PL_F16, .group = 32}},
    {.name = "Q6_K", .kind = PL_Q6_K, .weights = 256, .bytes = 210,
     .coding = {.bits = 6, .form = PL_NESTED, .scale_dtype = PL_F16, .group = 16}},
    {.name = "IQ4_NL", .kind = PL_IQ4_NL, .weights = 32, .bytes = 18,
     .coding = {.bits = 4, .form = PL_CENTRED, .table = PL_IQ4_TABLE, .scale_dtype = PL_F16, .group = 32}},
    {.name = "IQ4_XS", .kind = PL_IQ4_XS, .weights = 256, .bytes = 136,
     .coding = {.bits = 4, .form = PL_NESTED, .table = PL_IQ4_TABLE, .scale_dtype = PL_F16, .group = 32}},
    {.name = "MXFP4", .kind = PL_MXFP4_BLOCK, .weights = 32, .bytes = 17,
     .coding = {.bits = 4, .form = PL_CENTRED, .table = PL_E2M1_TABLE, .scale_dtype = PL_E8M0, .group = 32}},
};
/* clang-format on */

/* The types of tensors, by their numbers in the file. Unsupported ones are here so that a refusal can name
 * them. */
static const char *const type_names[] = {
    "F32",    "F16",   "Q4_0",         "Q4_1",   [6] = "Q5_0",   "Q5_1",    "Q8_0",   "Q8_1",    "Q2_K",
    "Q3_K",   "Q4_K",  "Q5_K",         "Q6_K",   "Q8_K",         "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S",
    "IQ4_NL", "IQ3_S", "IQ2_S",        "IQ4_XS", "I8",           "I16",     "I32",    "I64",     "F64",
    "IQ1_M",  "BF16",  [34] = "TQ1_0", "TQ2_0",  [39] = "MXFP4", "NVFP4",   "Q1_0"};

const pl_block_format *pl_block_format_named(const char *name) {
    for (size_t i = 0; i < PL_COUNT(block_formats); i++)
        if (strcmp(name, block_formats[i].name) == 0) return &block_formats[i];
    return NULL;
}

bool pl_is_gguf(const char *path) {
    char magic[sizeof PL_GGUF_MAGIC] = "";
    pl_status ignored = {0};
    pl_file f;
    if (pl_file_open(&f, path, &ignored)) pl_file_read(&f, 0, magic, sizeof magic - 1, &ignored);
    pl_file_close(&f);
    return strcmp(magic, PL_GGUF_MAGIC) == 0;
}

bool pl_gguf_paths(const char *path, json_t *paths, pl_status *st) {
    unsigned parts = 0;
    size_t stem = pl_path_split_stem(path, &parts);
    if (parts == 0) return json_array_append_new(paths, json_string_nocheck(path)) == 0 || pl_fail_memory(st);
    for (unsigned part = 1; part <= parts; part++) {
        char name[PATH_MAX];
        if (!pl_path_format(name, st, PL_SPLIT_FORMAT, (int)stem, path, part, parts)) return false;
        if (json_array_append_new(paths, json_string_nocheck(name)) != 0) return pl_fail_memory(st);
    }
    return true;
}

/* A buffered reader of the header. After a failure everything reads as zeros, so a caller need not check each
 * read. */
typedef struct {
    const pl_file *file;
    uint64_t next; /* the offset of the next byte to read */
    uint64_t buffer_offset;
    size_t buffer_bytes;
    size_t items;      /* in all lists so far */
    pl_buffer text;    /* the string that was read last */
    bool met_bad_text; /* a string was not UTF-8, and became null */
    pl_status *st;
    char buffer[64 * PL_KIB];
} cursor;

static bool is_ok(const cursor *c) {
    return c->st->code == PL_OK;
}

static void take(cursor *c, void *out, size_t bytes) {
    memset(out, 0, bytes);
    if (is_ok(c) && c->next > HEADER_MAX_BYTES)
        pl_file_damaged(c->file, c->st, "its header passes %s", pl_size_text(HEADER_MAX_BYTES).text);
    if (!is_ok(c) || !pl_file_holds(c->file, c->next, bytes, c->st)) return;
    if (c->next + bytes > c->buffer_offset + c->buffer_bytes) {
        c->buffer_offset = c->next;
        c->buffer_bytes = PL_MIN(sizeof c->buffer, c->file->bytes - c->next);
        if (!pl_file_read(c->file, c->next, c->buffer, c->buffer_bytes, c->st)) return;
    }
    memcpy(out, c->buffer + (c->next - c->buffer_offset), bytes);
    c->next += bytes;
}

static uint64_t take_number(cursor *c, size_t bytes) {
    uint8_t raw[8];
    take(c, raw, bytes);
    return pl_little_endian(raw, bytes);
}

/* Reads a string into c->text. */
static void take_text(cursor *c) {
    uint64_t left = take_number(c, 8);
    pl_buffer_truncate(&c->text, 0);
    if (left > TEXT_MAX_BYTES)
        pl_file_damaged(c->file, c->st, "a text in its header claims %s", pl_size_text(left).text);
    for (char piece[256]; left > 0 && is_ok(c); left -= PL_MIN(left, sizeof piece)) {
        take(c, piece, PL_MIN(left, sizeof piece));
        pl_buffer_append(&c->text, piece, PL_MIN(left, sizeof piece));
    }
    if (c->text.failed && is_ok(c)) pl_fail_memory(c->st);
}

static json_t *take_string(cursor *c) {
    take_text(c);
    errno = 0;
    json_t *string = json_stringn(pl_buffer_text(&c->text), c->text.size);
    if (string || errno == ENOMEM) return string;
    c->met_bad_text = true;
    return json_null();
}

static json_t *real_or_null(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

static json_t *take_scalar(cursor *c, uint64_t type) {
    static const uint8_t sizes[VALUE_TYPES] = {
        [UINT8] = 1,   [INT8] = 1, [UINT16] = 2, [INT16] = 2, [UINT32] = 4, [INT32] = 4,
        [FLOAT32] = 4, [BOOL] = 1, [UINT64] = 8, [INT64] = 8, [FLOAT64] = 8};
    if (type == STRING) return take_string(c);
    if (type >= VALUE_TYPES || type == ARRAY) {
        if (is_ok(c))
            pl_file_damaged(c->file, c->st, "its header has a value of an unknown type, or a list of lists");
        return NULL;
    }
    union {
        uint64_t bits;
        double wide;
    } v = {take_number(c, sizes[type])};
    if (type == FLOAT32 || type == FLOAT64)
        return real_or_null(type == FLOAT64 ? v.wide : pl_f32_from_bits((uint32_t)v.bits));
    if (type == BOOL) return json_boolean(v.bits);
    /* Flipping the sign bit and then subtracting it extends the sign to 64 bits. */
    uint64_t sign = type == INT8 || type == INT16 || type == INT32 ? (uint64_t)1 << (8 * sizes[type] - 1) : 0;
    return json_integer((json_int_t)((v.bits ^ sign) - sign));
}

static json_t *take_value(cursor *c, bool long_lists) {
    uint64_t type = take_number(c, 4);
    if (type != ARRAY) return take_scalar(c, type);
    type = take_number(c, 4);
    uint64_t count = take_number(c, 8);
    c->items = pl_add(c->items, count);
    if (c->items > MAX_ITEMS && is_ok(c))
        pl_file_damaged(c->file, c->st, "the lists in its header claim over %u items", MAX_ITEMS);
    bool kept = long_lists || count <= SHORT_LIST_ITEMS;
    json_t *list = kept ? json_array() : json_integer((json_int_t)count);
    for (uint64_t i = 0; i < count && is_ok(c); i++) {
        json_t *item = take_scalar(c, type);
        if (kept)
            pl_json_append(&list, item);
        else
            json_decref(item);
    }
    return list;
}

static void take_magic_and_version(cursor *c) {
    char magic[sizeof PL_GGUF_MAGIC] = "";
    take(c, magic, sizeof magic - 1);
    if (is_ok(c) && strcmp(magic, PL_GGUF_MAGIC) != 0)
        pl_fail(c->st, PL_INVALID, "%s %s", c->file->path,
                strcmp(magic, "vers") == 0
                    ? "is a Git LFS pointer, not the weights; run `git lfs pull` in its folder"
                    : "is not a GGUF file; " PL_FETCH_AGAIN);
    uint64_t version = take_number(c, 4);
    if (is_ok(c) && version != 2 && version != 3)
        pl_fail(c->st, PL_INVALID,
                "%s is GGUF of version %u or is big-endian, which is not supported; convert the model again",
                c->file->path, (unsigned)version);
}

static json_t *take_metadata(cursor *c, pl_gguf_extent extent, uint64_t *tensor_count) {
    take_magic_and_version(c);
    *tensor_count = take_number(c, 8);
    uint64_t count = take_number(c, 8);
    if (count > UINT16_MAX && is_ok(c))
        pl_file_damaged(c->file, c->st, "its header claims over %d keys", UINT16_MAX);
    json_t *metadata = json_object();
    for (uint64_t i = 0; i < count && is_ok(c); i++) {
        char key[256];
        take_text(c);
        snprintf(key, sizeof key, "%s", pl_buffer_text(&c->text));
        c->met_bad_text = false;
        if (json_object_set_new_nocheck(metadata, key, take_value(c, extent != PL_GGUF_SHORT_LISTS)) != 0 &&
            is_ok(c))
            pl_fail_memory(c->st);
        if (c->met_bad_text && extent == PL_GGUF_VALID_TOKENIZER && strstr(key, "tokenizer.") == key &&
            is_ok(c))
            pl_fail(c->st, PL_INVALID,
                    "%s: %s holds text that is not UTF-8; give the original with --tokenizer", c->file->path,
                    key);
    }
    if (!metadata && is_ok(c)) pl_fail_memory(c->st);
    if (is_ok(c)) return metadata;
    json_decref(metadata);
    return NULL;
}

json_t *pl_gguf_metadata(const char *path, pl_gguf_extent extent, pl_status *st) {
    pl_file f;
    cursor c = {.file = &f, .st = st};
    json_t *metadata = pl_file_open(&f, path, st) ? take_metadata(&c, extent, &(uint64_t){0}) : NULL;
    pl_file_close(&f);
    pl_buffer_free(&c.text);
    return metadata;
}

static uint64_t data_bytes(const char *dtype, uint64_t elements) {
    const pl_block_format *format = pl_block_format_named(dtype);
    if (format) return pl_mul(pl_ceil_div(elements, format->weights), format->bytes);
    if (strcmp(dtype, "F32") == 0) return pl_mul(elements, 4);
    if (strcmp(dtype, "F16") == 0 || strcmp(dtype, "BF16") == 0) return pl_mul(elements, 2);
    return 0;
}

/* GGUF lists the innermost dimension first, so the shape is reversed. */
static void take_entry(cursor *c, pl_contents *contents) {
    take_text(c);
    pl_entry *e = pl_entries_add(contents, pl_buffer_text(&c->text), c->text.size);
    if (!e) {
        pl_fail_memory(c->st);
        return;
    }
    e->rank = (uint32_t)take_number(c, 4);
    if (e->rank > 4) pl_file_damaged(c->file, c->st, "tensor %.200s claims %u dimensions", e->name, e->rank);
    uint64_t elements = 1;
    for (uint32_t i = e->rank; i-- > 0 && is_ok(c);) {
        uint64_t length = take_number(c, 8);
        elements = pl_mul(elements, length);
        if (i < PL_COUNT(e->shape)) e->shape[i] = length;
    }
    uint32_t type = (uint32_t)take_number(c, 4);
    snprintf(e->dtype, sizeof e->dtype, "type %u", type);
    if (type < PL_COUNT(type_names) && type_names[type])
        snprintf(e->dtype, sizeof e->dtype, "%s", type_names[type]);
    e->offset = take_number(c, 8);
    e->bytes = data_bytes(e->dtype, elements);
}

/* Makes the offsets count from the start of the file, and checks them. */
static bool place_entries(const pl_file *f, pl_contents *c, uint64_t data_offset, pl_status *st) {
    pl_entries_sort_by_offset(c);
    uint64_t end = data_offset;
    for (pl_entry *e = c->entries; e < c->entries + c->count; e++) {
        e->offset = pl_add(data_offset, e->offset);
        if (e->offset < end)
            return pl_file_damaged(f, st, "tensor %.200s overlaps the one before it", e->name);
        end = pl_add(e->offset, e->bytes);
        if (end > INT64_MAX)
            return pl_file_damaged(f, st, "the offset or the size of tensor %.200s overflows", e->name);
    }
    return c->count == 0 || pl_file_holds(f, 0, end, st);
}

bool pl_gguf_read_contents(const pl_file *f, pl_contents *contents, pl_status *st) {
    cursor c = {.file = f, .st = st};
    uint64_t count = 0;
    json_t *metadata = take_metadata(&c, PL_GGUF_SHORT_LISTS, &count);
    const json_t *stated_alignment = json_object_get(metadata, "general.alignment");
    json_int_t alignment = stated_alignment ? json_integer_value(stated_alignment) : DEFAULT_ALIGNMENT;
    if (metadata && (alignment <= 0 || alignment > UINT32_MAX))
        pl_file_damaged(f, st, "its general.alignment is no size");
    if (is_ok(&c)) pl_entries_reserve(f, contents, count, st);
    for (uint64_t i = 0; i < count && is_ok(&c); i++) take_entry(&c, contents);
    json_decref(metadata);
    pl_buffer_free(&c.text);
    return is_ok(&c) && place_entries(f, contents, pl_round_up(c.next, (size_t)alignment), st);
}
