#include "coordinator/checkpoint/arrays.h"

#include <fcntl.h>
#include <stdlib.h>

#include "common/base/size.h"
#include "coordinator/checkpoint/formats/gguf.h"
#include "coordinator/checkpoint/packings.h"

static const struct {
    const char *suffix;
    pl_part part;
} suffixes[] = {{"weight", PL_CODES},
                {"bias", PL_CODES},
                {"qweight", PL_CODES},
                {"weight_packed", PL_CODES},
                {"blocks", PL_CODES},
                {"scales", PL_SCALES},
                {"weight_scale", PL_SCALES},
                {"weight_scale_inv", PL_SCALES},
                {"scale", PL_SCALES},
                {"weight_scale_2", PL_TENSOR_SCALES},
                {"weight_global_scale", PL_TENSOR_SCALES},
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
    static const char *const ignored[] = {"weight_shape",   "input_scale",      "input_zero_point",
                                          "input_scale_ub", "output_scale",     "q_scale",
                                          "prob_scale",     "activation_scale", "input_global_scale"};
    for (size_t i = 0; i < PL_COUNT(ignored) && config->scheme.method != PL_UNQUANTISED; i++)
        if (strcmp(suffix, ignored[i]) == 0) return true;
    return config->scheme.qweight == PL_GPTQ_QWEIGHT && strcmp(suffix, "bias") == 0;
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

/* They are one number in any shape, or one for each KV head: [heads], or [heads, 1, 1] in compressed-tensors.
 */
static bool resolve_cache_scales(const pl_resolver *r) {
    const pl_found_array *a = &r->found[PL_CODES];
    const pl_entry *e = &a->entry;
    const pl_tensor *t = r->tensor;
    uint64_t count = e->rank > 0 ? e->shape[0] : 1;
    bool is_flat = e->rank <= PL_COUNT(e->shape) && !e->strided;
    for (uint32_t i = 1; is_flat && i < e->rank; i++) is_flat = e->shape[i] == 1;
    if (pl_float_dtype(a) == PL_DTYPE_AUTO) return pl_refuse_dtype(r, a, "BF16, F16 or F32");
    pl_storage s = pl_values_storage(pl_float_dtype(a), false);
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
static bool resolve_single_array(const pl_resolver *r) {
    const pl_found_array *a = &r->found[PL_CODES];
    for (pl_part part = 0; part < PL_PART_COUNT; part++)
        if (part != PL_CODES && r->found[part].path)
            return pl_fail(r->st, PL_INVALID,
                           "%s holds tensor %s beside weights that are not quantised, and leaving it out "
                           "could change the output; %s",
                           r->found[part].path, r->found[part].entry.name, pl_mismatch_remedy(r->config));
    const pl_block_format *format = r->tensor->vector ? NULL : pl_block_format_named(a->entry.dtype);
    if (!format)
        return pl_accept_array(r, PL_CODES, pl_values_storage(pl_float_dtype(a), r->tensor->transposed));
    *r->coding = format->coding;
    return pl_accept_array(r, PL_CODES,
                           (pl_storage){.part = PL_BLOCKS,
                                        .block = format->kind,
                                        .row_span = 1,
                                        .col_span = format->weights,
                                        .element_bytes = format->bytes});
}

bool pl_arrays_resolve(const pl_config *config, const pl_tensor *t, const pl_found_array found[PL_PART_COUNT],
                       pl_storage storages[PL_PART_COUNT], pl_coding *coding, pl_status *st) {
    pl_resolver r = {.config = config,
                     .scheme = &config->scheme,
                     .tensor = t,
                     .storages = storages,
                     .coding = coding,
                     .st = st};
    const pl_found_array *a = &found[PL_CODES];
    pl_method_kind method = config->scheme.method;
    memcpy(r.found, found, sizeof r.found);
    memset(storages, 0, PL_PART_COUNT * sizeof *storages);
    *coding = (pl_coding){0};
    if (config->model.weights[t->weight].scales_cache) return resolve_cache_scales(&r);
    if (pl_float_dtype(a) != PL_DTYPE_AUTO || (pl_block_format_named(a->entry.dtype) && !t->vector))
        return resolve_single_array(&r);
    if (method == PL_GGUF)
        return pl_refuse_dtype(&r, a,
                               "F32, F16, BF16, Q8_0, Q4_0 to Q5_1, Q2_K to Q6_K, IQ4_NL, IQ4_XS or MXFP4");
    if (t->vector || method == PL_UNQUANTISED) return pl_refuse_dtype(&r, a, "BF16, F16 or F32");
    return pl_resolve_packing(&r);
}
