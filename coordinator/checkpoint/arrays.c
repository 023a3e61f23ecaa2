#include "coordinator/checkpoint/arrays.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>

#include "common/base/buffer.h"
#include "common/base/size.h"
#include "coordinator/checkpoint/formats/gguf.h"

static const struct {
    const char *suffix;
    pl_part part;
} suffixes[] = {{"weight", PL_CODES},
                {"bias", PL_CODES},
                {"qweight", PL_CODES},
                {"weight_packed", PL_CODES},
                {"scales", PL_SCALES},
                {"weight_scale", PL_SCALES},
                {"weight_scale_inv", PL_SCALES},
                {"qzeros", PL_ZEROS},
                {"weight_zero_point", PL_ZEROS},
                {"g_idx", PL_GROUP_IDS},
                {"weight_g_idx", PL_GROUP_IDS}};

const char *pl_array_suffix(const char *suffix, pl_part *part) {
    for (size_t i = 0; i < PL_COUNT(suffixes); i++) {
        *part = suffixes[i].part;
        if (strcmp(suffix, suffixes[i].suffix) == 0) return suffixes[i].suffix;
    }
    return NULL;
}

/* A checkpoint's scales for activations are never used, and neither queries nor probabilities are rounded to
 * fp8. AutoGPTQ saves a bias of zeros for a matrix that has none. */
bool pl_array_is_ignored(const pl_config *config, const char *suffix) {
    static const char *const ignored[] = {"weight_shape",   "input_scale",     "input_zero_point",
                                          "input_scale_ub", "output_scale",    "q_scale",
                                          "prob_scale",     "activation_scale"};
    for (size_t i = 0; i < PL_COUNT(ignored) && config->scheme.method != PL_UNQUANTISED; i++)
        if (strcmp(suffix, ignored[i]) == 0) return true;
    return config->scheme.method == PL_GPTQ && strcmp(suffix, "bias") == 0;
}

#define COMPARED_BYTES PL_MIB

/* What has been read is dropped from the page cache, where weights must not build up. */
static bool read_piece(const pl_file *f, uint64_t offset, char *out, size_t bytes, pl_status *st) {
    bool read = pl_file_read(f, offset, out, bytes, st);
    uint64_t start = pl_sub(offset, COMPARED_BYTES);
    posix_fadvise(f->fd, (off_t)start, (off_t)(offset + bytes - start), POSIX_FADV_DONTNEED);
    return read;
}

bool pl_arrays_compare(const pl_found_array *a, const pl_found_array *b, bool *equal, pl_status *st) {
    const pl_entry *x = &a->entry, *y = &b->entry;
    *equal = !a->path == !b->path && strcmp(x->dtype, y->dtype) == 0 && x->bytes == y->bytes &&
             memcmp(x->shape, y->shape, sizeof x->shape) == 0;
    /* PyTorch saves tied tensors once, under both names. */
    if (!*equal || !a->path || (a->file == b->file && x->offset == y->offset)) return true;
    pl_file first = {.fd = -1}, second = {.fd = -1};
    char *pieces = malloc(2 * COMPARED_BYTES);
    if (!pieces) return pl_fail_memory(st);
    bool ok = pl_file_open(&first, a->path, st) && pl_file_open(&second, b->path, st);
    for (uint64_t done = 0; ok && *equal && done < x->bytes; done += COMPARED_BYTES) {
        size_t bytes = PL_MIN(x->bytes - done, COMPARED_BYTES);
        ok = read_piece(&first, x->offset + done, pieces, bytes, st) &&
             read_piece(&second, y->offset + done, pieces + bytes, bytes, st);
        *equal = ok && memcmp(pieces, pieces + bytes, bytes) == 0;
    }
    pl_file_close(&first);
    pl_file_close(&second);
    free(pieces);
    return ok;
}

typedef struct {
    const pl_config *config;
    const pl_scheme *scheme;
    const pl_tensor *tensor;
    const pl_found_array *found;
    pl_storage *storages;
    pl_coding *coding;
    pl_status *st;
} resolver;

static bool has_dtype(const pl_found_array *a, const char *dtype) {
    return strcmp(a->entry.dtype, dtype) == 0;
}

static pl_dtype float_dtype(const pl_found_array *a) {
    return has_dtype(a, "BF16")  ? PL_BF16
           : has_dtype(a, "F16") ? PL_F16
           : has_dtype(a, "F32") ? PL_F32
                                 : PL_DTYPE_AUTO;
}

static bool refuse_dtype(const resolver *r, const pl_found_array *a, const char *wanted) {
    return pl_fail(r->st, PL_INVALID,
                   "%s: tensor %s is stored as %s, which is not supported%s; use a checkpoint with it in %s",
                   a->path, a->entry.name, a->entry.dtype,
                   r->scheme->method == PL_UNQUANTISED ? " without a quantization_config" : "", wanted);
}

static bool refuse_shape(const resolver *r, const pl_found_array *a, const uint64_t grid[2]) {
    const pl_entry *e = &a->entry;
    pl_buffer stored = {0};
    for (uint32_t i = 0; i < PL_MIN(e->rank, PL_COUNT(e->shape)); i++)
        pl_buffer_printf(&stored, "%s%" PRIu64, i ? ", " : "", e->shape[i]);
    char implied[48];
    snprintf(implied, sizeof implied, r->tensor->vector ? "%" PRIu64 : "%" PRIu64 ", %" PRIu64, grid[0],
             grid[1]);
    pl_fail(r->st, PL_INVALID, "%s: tensor %s has the shape [%s%s], but %s implies [%s]; %s", a->path,
            a->entry.name, pl_buffer_text(&stored), e->rank > PL_COUNT(e->shape) ? ", ..." : "",
            pl_config_title(r->config), implied, pl_mismatch_remedy(r->config));
    pl_buffer_free(&stored);
    return false;
}

/* A convolution is [channels, 1, taps]. GGUF leaves out that 1, and folds some other vectors. */
static bool is_folded_vector(const resolver *r, const pl_entry *e) {
    uint32_t taps = r->config->model.weights[r->tensor->weight].taps;
    if (!r->tensor->vector || e->rank < 2 || e->rank > PL_COUNT(e->shape)) return false;
    uint64_t last = e->shape[e->rank - 1];
    return (e->rank == 2 || e->shape[1] == 1) && pl_mul(e->shape[0], last) == r->tensor->rows &&
           (taps ? last == taps : r->scheme->method == PL_GGUF);
}

/* Checks an array's shape and size against a storage, and records the storage. Scales, zeros and group ids
 * may leave out a dimension whose length is 1. */
static bool accept(const resolver *r, pl_part part, pl_storage s) {
    const pl_found_array *a = &r->found[part];
    const pl_entry *e = &a->entry;
    const pl_tensor *t = r->tensor;
    uint64_t rows = pl_ceil_div(t->rows, s.row_span), cols = pl_ceil_div(t->cols, s.col_span);
    uint64_t grid[2] = {s.transposed ? cols : rows, s.transposed ? rows : cols};
    if (s.part == PL_BLOCKS) grid[1] = t->cols; /* GGUF's shapes count weights, and not blocks */
    bool flat = (t->vector || t->rows == 1 || part != PL_CODES) && (grid[0] == 1 || grid[1] == 1) &&
                e->rank < 2 && (e->rank ? e->shape[0] : 1) == grid[0] * grid[1];
    if (!flat && !is_folded_vector(r, e) &&
        (t->vector || e->rank != 2 || e->shape[0] != grid[0] || e->shape[1] != grid[1]))
        return refuse_shape(r, a, grid);
    if (e->strided)
        return pl_fail(
            r->st, PL_INVALID,
            "%s: tensor %s is not contiguous; load the model in transformers, and call save_pretrained",
            a->path, a->entry.name);
    size_t bytes = rows * cols * s.element_bytes;
    if (e->bytes != bytes || (s.part == PL_BLOCKS && t->cols % s.col_span != 0))
        return pl_fail(r->st, PL_INVALID,
                       "%s is damaged: tensor %s has %" PRIu64
                       " bytes, but its shape needs %zu; download it again",
                       a->path, a->entry.name, e->bytes, bytes);
    r->storages[part] = s;
    return true;
}

static bool require(const resolver *r, pl_part part, const char *what) {
    return r->found[part].path ||
           pl_fail(r->st, PL_INVALID, "%s has tensor %s, but the checkpoint lacks its %s; download it again",
                   r->found[PL_CODES].path, r->found[PL_CODES].entry.name, what);
}

static bool accept_scales(const resolver *r, uint32_t row_span, bool transposed) {
    const pl_found_array *a = &r->found[PL_SCALES];
    pl_storage s = pl_values_storage(float_dtype(a), transposed);
    s.part = PL_SCALES;
    s.row_span = row_span;
    s.col_span = r->coding->group;
    r->coding->scale_dtype = r->coding->form == PL_FLOAT8 ? PL_F32 : (uint8_t)s.dtype;
    if (r->coding->group < PL_MIN(16U, r->tensor->cols) ||
        pl_ceil_div(r->tensor->cols, r->coding->group) > UINT16_MAX)
        return pl_fail(r->st, PL_INVALID,
                       "%s: %s has groups of %u columns, but those under 16 are not supported", a->path,
                       r->found[PL_CODES].entry.name, r->coding->group);
    return (s.dtype != PL_DTYPE_AUTO || refuse_dtype(r, a, "BF16, F16 or F32")) && accept(r, PL_SCALES, s);
}

/* Accepts codes or zeros that are packed into int32, along the rows or the columns. */
static bool accept_packed(const resolver *r, pl_part part, bool along_rows, bool transposed, uint8_t addend) {
    uint32_t fields = 32U / r->coding->bits;
    pl_storage s = {.part = part,
                    .row_span = along_rows ? fields : 1,
                    .col_span = part == PL_ZEROS ? r->coding->group
                                : along_rows     ? 1
                                                 : fields,
                    .element_bytes = 4,
                    .transposed = transposed,
                    .shuffled = r->scheme->method == PL_AWQ,
                    .bits = r->coding->bits,
                    .addend = addend};
    return (has_dtype(&r->found[part], "I32") || refuse_dtype(r, &r->found[part], "I32")) &&
           accept(r, part, s);
}

static bool accept_bytes(const resolver *r, pl_part part, uint32_t row_span, uint8_t addend) {
    return accept(r, part,
                  (pl_storage){.part = part,
                               .row_span = row_span,
                               .col_span = part == PL_ZEROS ? r->coding->group : 1,
                               .element_bytes = 1,
                               .transposed = part == PL_CODES && r->tensor->transposed,
                               .bits = 8,
                               .addend = addend});
}

/* Group ids are read even without act-order, so that the loader can check that they are in order. */
static bool accept_group_ids(const resolver *r) {
    const pl_found_array *a = &r->found[PL_GROUP_IDS];
    if (!a->path) return !r->coding->reordered || require(r, PL_GROUP_IDS, "g_idx");
    if (r->coding->reordered && pl_is_outer_layer(r->tensor->layer))
        return pl_fail(r->st, PL_INVALID,
                       "%s: %s is quantised with act-order, which is supported only within the layers",
                       a->path, r->found[PL_CODES].entry.name);
    return (has_dtype(a, "I32") || refuse_dtype(r, a, "I32")) &&
           accept(r, PL_GROUP_IDS,
                  (pl_storage){
                      .part = PL_GROUP_IDS, .row_span = r->tensor->rows, .col_span = 1, .element_bytes = 4});
}

/* GPTQ packs codes along the inputs and AWQ along the outputs; both store [inputs, outputs]. */
static bool resolve_gptq_or_awq(const resolver *r) {
    const pl_scheme *s = r->scheme;
    uint32_t cols = r->tensor->cols, group = s->group && s->group < cols ? s->group : cols;
    *r->coding = (pl_coding){.bits = s->bits,
                             .form = PL_ZEROED,
                             .scale_dtype = PL_F16,
                             .reordered = s->reordered && group < cols,
                             .group = group};
    return require(r, PL_SCALES, "scales") && require(r, PL_ZEROS, "qzeros") &&
           accept_packed(r, PL_CODES, s->method == PL_AWQ, true, 0) && accept_scales(r, 1, true) &&
           accept_packed(r, PL_ZEROS, true, true, s->zeros_less_one) && accept_group_ids(r);
}

/* One scale may serve the tensor, a row, a group or a block; its array's shape tells which. */
static uint32_t span_of(uint32_t length, uint64_t parts, uint32_t stated) {
    if (stated && pl_ceil_div(length, stated) == parts) return PL_MIN(stated, length);
    return (uint32_t)pl_ceil_div(length, PL_MAX(parts, 1));
}

static bool resolve_fp8_or_compressed(const resolver *r) {
    const pl_found_array *codes = &r->found[PL_CODES], *zeros = &r->found[PL_ZEROS];
    const pl_entry *scales = &r->found[PL_SCALES].entry;
    bool fp8 = has_dtype(codes, "F8_E4M3"), packed = strcmp(codes->suffix, "weight_packed") == 0;
    if (!fp8 && !packed && !has_dtype(codes, "I8"))
        return refuse_dtype(r, codes, "BF16, F16, F32, F8_E4M3 or I8");
    if (!require(r, PL_SCALES, "weight_scale")) return false;
    uint32_t cols = r->tensor->cols,
             group = span_of(cols, scales->rank > 1 ? scales->shape[1] : 1, r->scheme->group);
    uint32_t row_span =
        span_of(r->tensor->rows, scales->rank > 0 ? scales->shape[0] : 1, r->scheme->block_rows);
    bool zeroed = zeros->path && !fp8;
    bool has_4_bits = packed && codes->entry.shape[1] == pl_ceil_div(cols, 8) && r->scheme->has_4_bits;
    uint8_t integer_form = zeroed ? PL_ZEROED : PL_CENTRED;
    *r->coding = (pl_coding){.bits = has_4_bits ? 4 : 8,
                             .form = fp8 ? PL_FLOAT8 : integer_form,
                             .scale_dtype = PL_F16,
                             .reordered = r->found[PL_GROUP_IDS].path && group < cols,
                             .group = group};
    uint8_t middle = (uint8_t)(1U << (r->coding->bits - 1));
    return (packed ? accept_packed(r, PL_CODES, false, false, 0)
                   : accept_bytes(r, PL_CODES, 1, fp8 ? 0 : middle)) &&
           accept_scales(r, row_span, false) &&
           (!zeroed || (has_dtype(zeros, "I8") ? accept_bytes(r, PL_ZEROS, row_span, middle)
                                               : accept_packed(r, PL_ZEROS, true, false, 0))) &&
           accept_group_ids(r);
}

/* They are one number in any shape, or one for each KV head: [heads], or [heads, 1, 1] in compressed-tensors.
 */
static bool resolve_cache_scales(const resolver *r) {
    const pl_found_array *a = &r->found[PL_CODES];
    const pl_entry *e = &a->entry;
    const pl_tensor *t = r->tensor;
    uint64_t count = e->rank > 0 ? e->shape[0] : 1;
    bool is_flat = e->rank <= PL_COUNT(e->shape) && !e->strided;
    for (uint32_t i = 1; is_flat && i < e->rank; i++) is_flat = e->shape[i] == 1;
    if (float_dtype(a) == PL_DTYPE_AUTO) return refuse_dtype(r, a, "BF16, F16 or F32");
    pl_storage s = pl_values_storage(float_dtype(a), false);
    if (!is_flat || (count != 1 && (count != t->rows || t->weight_count > 1)) ||
        e->bytes != count * s.element_bytes)
        return pl_fail(r->st, PL_INVALID,
                       "%s: tensor %s is neither one scale for the KV cache nor one for each of the %u KV "
                       "heads; %s",
                       a->path, e->name, t->rows / t->weight_count, pl_mismatch_remedy(r->config));
    s.row_span = t->rows / (uint32_t)count;
    r->storages[PL_CODES] = s;
    return true;
}

/* Floating-point weights and GGUF's blocks need no other array. */
static bool resolve_single_array(const resolver *r) {
    const pl_found_array *a = &r->found[PL_CODES];
    for (pl_part part = 0; part < PL_PART_COUNT; part++)
        if (part != PL_CODES && r->found[part].path)
            return pl_fail(r->st, PL_INVALID,
                           "%s holds tensor %s beside weights that are not quantised, and leaving it out "
                           "could change the output; %s",
                           r->found[part].path, r->found[part].entry.name, pl_mismatch_remedy(r->config));
    const pl_block_format *format = r->tensor->vector ? NULL : pl_block_format_named(a->entry.dtype);
    if (!format) return accept(r, PL_CODES, pl_values_storage(float_dtype(a), r->tensor->transposed));
    *r->coding = format->coding;
    return accept(r, PL_CODES,
                  (pl_storage){.part = PL_BLOCKS,
                               .block = format->kind,
                               .row_span = 1,
                               .col_span = format->weights,
                               .element_bytes = format->bytes});
}

bool pl_arrays_resolve(const pl_config *config, const pl_tensor *t, const pl_found_array found[PL_PART_COUNT],
                       pl_storage storages[PL_PART_COUNT], pl_coding *coding, pl_status *st) {
    const resolver r = {.config = config,
                        .scheme = &config->scheme,
                        .tensor = t,
                        .found = found,
                        .storages = storages,
                        .coding = coding,
                        .st = st};
    const pl_found_array *a = &found[PL_CODES];
    pl_method_kind method = config->scheme.method;
    memset(storages, 0, PL_PART_COUNT * sizeof *storages);
    *coding = (pl_coding){0};
    if (config->model.weights[t->weight].scales_cache) return resolve_cache_scales(&r);
    if (float_dtype(a) != PL_DTYPE_AUTO || (pl_block_format_named(a->entry.dtype) && !t->vector))
        return resolve_single_array(&r);
    if (method == PL_GGUF)
        return refuse_dtype(&r, a, "F32, F16, BF16, Q8_0, Q6_K, Q5_K, Q5_0, Q5_1, Q4_K, Q4_0 or Q4_1");
    bool qweight = strcmp(a->suffix, "qweight") == 0;
    if (t->vector || method == PL_UNQUANTISED || qweight != (method == PL_GPTQ || method == PL_AWQ))
        return refuse_dtype(&r, a, "BF16, F16 or F32");
    return qweight ? resolve_gptq_or_awq(&r) : resolve_fp8_or_compressed(&r);
}
