#include "coordinator/checkpoint/packings.h"

#include "common/base/size.h"

static bool require(const pl_resolver *r, pl_part part, const char *what) {
    return r->found[part].path ||
           pl_fail(r->st, PL_INVALID, "%s has tensor %s, but the checkpoint lacks its %s; download it again",
                   r->found[PL_CODES].path, r->found[PL_CODES].entry.name, what);
}

/* Tools store an E8M0 scale under its own type, or as a plain byte. */
static pl_dtype scale_dtype(const pl_found_array *a) {
    if (pl_has_dtype(a, "F8_E8M0") || pl_has_dtype(a, "U8")) return PL_E8M0;
    return pl_has_dtype(a, "F8_E4M3") ? PL_E4M3 : pl_float_dtype(a);
}

static pl_storage scales_storage(const pl_resolver *r, uint32_t row_span, bool transposed) {
    pl_storage s = pl_values_storage(scale_dtype(&r->found[PL_SCALES]), transposed);
    s.part = PL_SCALES;
    s.row_span = row_span;
    s.col_span = r->coding->group;
    return s;
}

static bool accept_groups(const pl_resolver *r, pl_storage scales) {
    if (r->coding->group < PL_MIN(16U, PL_MAX(r->tensor->cols, 1U)) ||
        pl_ceil_div(r->tensor->cols, r->coding->group) > UINT16_MAX)
        return pl_fail(r->st, PL_INVALID,
                       "%s: %s has groups of %u columns, but those under 16 are not supported",
                       r->found[PL_SCALES].path, r->found[PL_CODES].entry.name, r->coding->group);
    return pl_accept_array(r, PL_SCALES, scales);
}

static bool accept_float_scales(const pl_resolver *r, uint32_t row_span, bool transposed) {
    const pl_found_array *a = &r->found[PL_SCALES];
    r->coding->scale_dtype = (uint8_t)pl_float_dtype(a);
    if (pl_float_dtype(a) == PL_DTYPE_AUTO) return pl_refuse_dtype(r, a, "BF16, F16 or F32");
    return accept_groups(r, scales_storage(r, row_span, transposed));
}

/* Accepts codes or zeros that are packed into int32, along the rows or the columns. */
static bool accept_packed(const pl_resolver *r, pl_part part, bool along_rows, bool transposed,
                          uint8_t addend) {
    uint32_t fields = 32U / r->coding->bits;
    pl_storage s = {.part = part,
                    .row_span = along_rows ? fields : 1,
                    .col_span = part == PL_ZEROS ? r->coding->group
                                : along_rows     ? 1
                                                 : fields,
                    .element_bytes = 4,
                    .transposed = transposed,
                    .shuffled = r->scheme->qweight == PL_AWQ_QWEIGHT,
                    .bits = r->coding->bits,
                    .addend = addend};
    return (pl_has_dtype(&r->found[part], "I32") || pl_refuse_dtype(r, &r->found[part], "I32")) &&
           pl_accept_array(r, part, s);
}

static bool accept_bytes(const pl_resolver *r, pl_part part, uint32_t row_span, uint8_t addend) {
    return pl_accept_array(r, part,
                           (pl_storage){.part = part,
                                        .row_span = row_span,
                                        .col_span = part == PL_ZEROS ? r->coding->group : 1,
                                        .element_bytes = 1,
                                        .transposed = part == PL_CODES && r->tensor->transposed,
                                        .bits = 8,
                                        .addend = addend});
}

/* Group ids are read even without act-order, so that the loader can check that they are in order. */
static bool accept_group_ids(const pl_resolver *r) {
    const pl_found_array *a = &r->found[PL_GROUP_IDS];
    if (!a->path) return !r->coding->reordered || require(r, PL_GROUP_IDS, "g_idx");
    if (r->coding->reordered && pl_is_outer_layer(r->tensor->layer))
        return pl_fail(r->st, PL_INVALID,
                       "%s: %s is quantised with act-order, which is supported only within the layers",
                       a->path, r->found[PL_CODES].entry.name);
    return (pl_has_dtype(a, "I32") || pl_refuse_dtype(r, a, "I32")) &&
           pl_accept_array(
               r, PL_GROUP_IDS,
               (pl_storage){
                   .part = PL_GROUP_IDS, .row_span = r->tensor->rows, .col_span = 1, .element_bytes = 4});
}

/* One scale may serve the tensor, a row, a group or a block, and the number of `parts` in its array tells
 * which. A last part may be short, so a size that the settings state is preferred. */
static uint32_t span_of(uint32_t length, uint64_t parts, uint32_t stated) {
    if (stated && pl_ceil_div(length, stated) == parts) return PL_MIN(stated, length);
    return (uint32_t)pl_ceil_div(length, PL_MAX(parts, 1));
}

/* Sets the coding's group from the number of scales in a row. */
static bool choose_group(const pl_resolver *r, uint64_t parts) {
    uint32_t cols = r->tensor->cols, chosen = 0;
    for (size_t i = 0; i < PL_COUNT(r->scheme->groups) && r->scheme->groups[i] && parts > 1; i++) {
        uint32_t size = r->scheme->groups[i];
        if (pl_ceil_div(cols, size) != parts) continue;
        if (chosen)
            return pl_fail(r->st, PL_INVALID,
                           "%s: %s may have groups of %u or of %u columns, which is not supported; use a "
                           "plainer checkpoint",
                           r->found[PL_CODES].path, r->found[PL_CODES].entry.name, chosen, size);
        chosen = size;
    }
    r->coding->group = span_of(cols, parts, chosen);
    return true;
}

/* GPTQ packs codes along the inputs and AWQ along the outputs; both store [inputs, outputs]. */
static bool resolve_qweight(const pl_resolver *r) {
    const pl_scheme *s = r->scheme;
    const bool awq = s->qweight == PL_AWQ_QWEIGHT;
    const uint32_t cols = r->tensor->cols;
    pl_coding *c = r->coding;
    if (!require(r, PL_SCALES, "scales") || !require(r, PL_ZEROS, "qzeros")) return false;
    *c = (pl_coding){
        .bits = s->bits, .form = PL_ZEROED, .group = s->groups[0] ? PL_MIN(s->groups[0], cols) : cols};
    if (s->varies) {
        c->bits = !awq && r->found[PL_CODES].entry.shape[0] == pl_ceil_div(cols, 4) ? 8 : 4;
        if (!choose_group(r, r->found[PL_SCALES].entry.shape[0])) return false;
    }
    c->reordered = s->reordered && c->group < cols;
    return accept_packed(r, PL_CODES, awq, true, 0) && accept_float_scales(r, 1, true) &&
           accept_packed(r, PL_ZEROS, true, true, s->zeros_less_one) && accept_group_ids(r);
}

/* Sets the coding's group, and the rows that share a scale. */
static bool read_grid(const pl_resolver *r, uint32_t *row_span) {
    if (!require(r, PL_SCALES, "weight_scale")) return false;
    const pl_entry *scales = &r->found[PL_SCALES].entry;
    if (r->tensor->transposed && r->found[PL_CODES].from_stack && scales->rank > 1 && scales->shape[1] > 1)
        return pl_fail(r->st, PL_INVALID,
                       "%s: %s is transposed and has a grid of scales, which is not supported; use the model "
                       "in MXFP4",
                       r->found[PL_CODES].path, r->found[PL_CODES].entry.name);
    *row_span = span_of(r->tensor->rows, scales->rank > 0 ? scales->shape[0] : 1, r->scheme->block_rows);
    if (!choose_group(r, scales->rank > 1 ? scales->shape[1] : 1)) return false;
    r->coding->reordered = r->found[PL_GROUP_IDS].path && r->coding->group < r->tensor->cols;
    return true;
}

/* compressed-tensors' integers are int8, or are packed into int32 along the inputs. */
static bool resolve_integers(const pl_resolver *r, bool packed) {
    const pl_found_array *zeros = &r->found[PL_ZEROS];
    bool has_4_bits = packed && r->scheme->has_4_bits &&
                      r->found[PL_CODES].entry.shape[1] == pl_ceil_div(r->tensor->cols, 8);
    *r->coding = (pl_coding){.bits = has_4_bits ? 4 : 8, .form = zeros->path ? PL_ZEROED : PL_CENTRED};
    uint8_t middle = (uint8_t)(1U << (r->coding->bits - 1));
    uint32_t row_span = 1;
    return read_grid(r, &row_span) &&
           (packed ? accept_packed(r, PL_CODES, false, false, 0) : accept_bytes(r, PL_CODES, 1, middle)) &&
           accept_float_scales(r, row_span, false) &&
           (!zeros->path || (pl_has_dtype(zeros, "I8") ? accept_bytes(r, PL_ZEROS, row_span, middle)
                                                       : accept_packed(r, PL_ZEROS, true, false, 0))) &&
           accept_group_ids(r);
}

/* MiMo's Q, K and V were quantised chunk by chunk, so each chunk has a grid of its own. That still shows in K
 * where the three were then saved apart, and tensor_index.c completes V's grid from it. */
static void restart_grid(const pl_resolver *r, pl_storage *scales) {
    uint32_t chunks = r->config->hparams.qkv_chunks, span = r->scheme->block_rows;
    if ((r->tensor->role != PL_QKV && r->tensor->role != PL_KEY) || chunks < 2 || span == 0) return;
    uint32_t period = r->tensor->rows / chunks;
    uint64_t parts = r->found[PL_SCALES].entry.shape[0];
    if (parts != chunks * pl_ceil_div(period, span)) return;
    if (r->tensor->role == PL_KEY && parts == pl_ceil_div(r->tensor->rows, span)) return;
    scales->row_span = span;
    scales->row_period = period;
}

/* More scales than the stated blocks need mean that the grid restarts somewhere, and nothing says where. */
static bool check_block_rows(const pl_resolver *r, const pl_storage *scales) {
    const uint32_t stated = r->scheme->block_rows, span = scales->row_span;
    return stated == 0 || span == 1 || span == stated || span == r->tensor->rows ||
           pl_fail(r->st, PL_INVALID,
                   "%s: tensor %s does not have a scale for each block of %u rows, as config.json states; %s",
                   r->found[PL_SCALES].path, r->found[PL_SCALES].entry.name, stated,
                   pl_mismatch_remedy(r->config));
}

static bool resolve_fp8(pl_resolver *r) {
    pl_found_array *scales = &r->found[PL_SCALES];
    pl_entry *e = &scales->entry;
    if (e->rank == 4 && e->shape[1] == 1 && e->shape[3] == 1) { /* ModelOpt's blocks */
        e->shape[1] = e->shape[2];
        e->rank = 2;
    }
    uint32_t row_span = 1;
    *r->coding = (pl_coding){.bits = 8, .form = PL_FLOAT8};
    if (!read_grid(r, &row_span)) return false;
    pl_storage s = scales_storage(r, row_span, false);
    if (s.dtype == PL_DTYPE_AUTO || s.dtype == PL_E4M3)
        return pl_refuse_dtype(r, scales, "BF16, F16, F32 or F8_E8M0");
    restart_grid(r, &s);
    if (!check_block_rows(r, &s)) return false;
    r->coding->scale_dtype = pl_fp8_scale_dtype(s.dtype == PL_E8M0, r->coding->group, r->tensor->cols);
    return accept_bytes(r, PL_CODES, 1, 0) && accept_groups(r, s) && accept_group_ids(r);
}

/* ModelOpt's multiplies the groups' scales, and compressed-tensors' divides them. */
static bool accept_tensor_scale(const pl_resolver *r) {
    const pl_found_array *a = &r->found[PL_TENSOR_SCALES];
    if (!require(r, PL_TENSOR_SCALES, "weight_scale_2 or weight_global_scale")) return false;
    if (pl_float_dtype(a) == PL_DTYPE_AUTO) return pl_refuse_dtype(r, a, "BF16, F16 or F32");
    pl_storage s = pl_values_storage(pl_float_dtype(a), false);
    s.part = PL_TENSOR_SCALES;
    s.row_span = r->tensor->rows;
    s.col_span = r->tensor->cols;
    s.divides = strcmp(a->suffix, "weight_global_scale") == 0;
    return pl_accept_array(r, PL_TENSOR_SCALES, s);
}

/* A byte has two E2M1 codes of adjacent columns, and the scales' type tells MXFP4 from NVFP4. */
static bool resolve_fp4(pl_resolver *r) {
    pl_found_array *codes = &r->found[PL_CODES];
    pl_entry *e = &codes->entry;
    if (e->rank == 3 && e->shape[2] == pl_mxfp4_coding().group / 2) { /* gpt-oss's blocks */
        e->shape[1] = pl_mul(e->shape[1], e->shape[2]);
        e->rank = 2;
    }
    if (pl_has_dtype(codes, "F4") && e->shape[1] % 2 == 0) e->shape[1] /= 2; /* its shape counts codes */
    if (!require(r, PL_SCALES, "scales")) return false;
    const pl_dtype dtype = scale_dtype(&r->found[PL_SCALES]);
    if (dtype != PL_E8M0 && dtype != PL_E4M3)
        return pl_refuse_dtype(r, &r->found[PL_SCALES], "F8_E8M0, U8 or F8_E4M3");
    *r->coding = dtype == PL_E8M0 ? pl_mxfp4_coding() : pl_nvfp4_coding();
    const bool transposed = r->tensor->transposed && strcmp(codes->suffix, "blocks") != 0;
    const pl_storage pairs = {.part = PL_CODES,
                              .row_span = 1,
                              .col_span = 2,
                              .element_bytes = 1,
                              .transposed = transposed,
                              .bits = 4};
    return pl_accept_array(r, PL_CODES, pairs) && accept_groups(r, scales_storage(r, 1, transposed)) &&
           (dtype == PL_E8M0 || accept_tensor_scale(r));
}

/* I8 is also how transformers keeps E2M1 codes, and only the number of bytes tells. */
static bool is_fp4(const pl_resolver *r) {
    const pl_found_array *a = &r->found[PL_CODES];
    bool is_half = a->entry.bytes < (uint64_t)r->tensor->rows * r->tensor->cols;
    return r->scheme->has_fp4 &&
           (pl_has_dtype(a, "U8") || pl_has_dtype(a, "F4") || (pl_has_dtype(a, "I8") && is_half));
}

static bool resolve_layout(pl_resolver *r) {
    const pl_found_array *codes = &r->found[PL_CODES];
    bool qweight = strcmp(codes->suffix, "qweight") == 0,
         packed = strcmp(codes->suffix, "weight_packed") == 0;
    if (qweight != (r->scheme->qweight != PL_NO_QWEIGHT))
        return pl_refuse_dtype(r, codes, "BF16, F16 or F32");
    if (qweight) return resolve_qweight(r);
    if (is_fp4(r)) return resolve_fp4(r);
    if (pl_has_dtype(codes, "F8_E4M3")) return resolve_fp8(r);
    if (packed || pl_has_dtype(codes, "I8")) return resolve_integers(r, packed);
    return pl_refuse_dtype(r, codes, "BF16, F16, F32, F8_E4M3 or I8");
}

/* Some tools save the zero points of FP8 codes, which can only be zeros. */
bool pl_resolve_packing(pl_resolver *r) {
    if (!resolve_layout(r)) return false;
    for (pl_part part = 0; part < PL_PART_COUNT; part++) {
        const pl_found_array *a = &r->found[part];
        if (a->path && !r->storages[part].element_bytes && (part != PL_ZEROS || r->coding->form != PL_FLOAT8))
            return pl_fail(
                r->st, PL_INVALID,
                "%s holds tensor %s, which the format of %s does not have, and leaving it out could "
                "change the output; %s",
                a->path, a->entry.name, r->found[PL_CODES].entry.name, pl_mismatch_remedy(r->config));
    }
    return true;
}
