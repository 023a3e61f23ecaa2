/* inspect.c: tests a stretch of numbers at a time with integer arithmetic, and counts flaws one by one only
 * in a stretch that may have some. */
#include "coordinator/loader/inspect.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "common/base/random.h"
#include "common/tensor/codes.h"

#define STRETCH_BYTES 4096
#define CACHE_LINE_BYTES 64

/* The least magnitudes that round to infinity. */
#define FLOAT16_LIMIT 65520.0F
#define BFLOAT16_LIMIT 0x1.FFp127F

#define FP8_MAGNITUDE 0x7FU /* in fp8's NaN all of these bits are set */
#define FLOAT16_EXPONENT 0x7C00U
#define E8M0_NAN 0xFFU
#define E8M0_BIAS 127U

/* Returns false if no magnitude in the stretch reaches the limit, which is nearly always so. `signs` and
 * `limits` repeat the sign bit and the limit for each number in a 32-bit word. Adding their difference to a
 * magnitude carries into the sign's place only if it has reached the limit. The next stretch is prefetched
 * here, because the processor's own prefetching would stop at the end of this one. */
static bool may_reach(const char *data, size_t bytes, uint32_t signs, uint32_t limits) {
    typedef uint32_t words __attribute__((vector_size(16), aligned(1), may_alias));
    words carries = {0};
    for (const char *line = data; line + CACHE_LINE_BYTES <= data + bytes; line += CACHE_LINE_BYTES) {
        __builtin_prefetch((const void *)((uintptr_t)line + STRETCH_BYTES), 0, 2);
        for (size_t i = 0; i < CACHE_LINE_BYTES / sizeof(words); i++)
            carries |= (((const words *)line)[i] & ~signs) + (signs - limits);
    }
    return ((carries[0] | carries[1] | carries[2] | carries[3]) & signs) || bytes % CACHE_LINE_BYTES != 0;
}

static void count_flaw(pl_flaws *flaws, float value, float limit) {
    flaws->nans += isnan(value) != 0;
    flaws->infinities += isinf(value) != 0;
    flaws->too_large += isfinite(value) && fabsf(value) >= limit;
}

static pl_flaws inspect_reals(const char *data, pl_dtype dtype, size_t count, float limit) {
    pl_flaws flaws = {0};
    const size_t element_bytes = pl_dtype_bytes(dtype), stretch = STRETCH_BYTES / element_bytes;
    const uint32_t half_limit = dtype == PL_F16 ? pl_f32_to_f16(limit) : pl_f32_to_bf16(limit);
    const uint32_t signs = dtype == PL_F32 ? 0x80000000U : 0x80008000U;
    const uint32_t limits = dtype == PL_F32 ? pl_f32_bits(limit) : half_limit << 16 | half_limit;
    for (size_t first = 0; first < count; first += stretch) {
        size_t length = PL_MIN(count - first, stretch);
        const char *at = data + first * element_bytes;
        if (!may_reach(at, length * element_bytes, signs, limits)) continue;
        for (size_t i = 0; i < length; i++) count_flaw(&flaws, pl_dtype_load(at, dtype, i), limit);
    }
    return flaws;
}

static pl_flaws inspect_fp8(const char *codes, size_t count) {
    pl_flaws flaws = {0};
    for (size_t first = 0; first < count; first += STRETCH_BYTES) {
        size_t length = PL_MIN(count - first, (size_t)STRETCH_BYTES);
        if (!may_reach(codes + first, length, 0x80808080U, FP8_MAGNITUDE * 0x01010101U)) continue;
        for (size_t i = first; i < first + length; i++)
            flaws.nans += ((uint8_t)codes[i] & FP8_MAGNITUDE) == FP8_MAGNITUDE;
    }
    return flaws;
}

/* A GPU multiplies a scale by a power of two in the model's type (kernels/cuda/device/ring_codes.cuh), which
 * leaves this much room. MXFP4's weights may so reach 1,536 in float16. */
static uint32_t largest_e8m0(pl_dtype dtype, pl_coding coding) {
    return E8M0_BIAS + (coding.form == PL_FLOAT8 ? 7 : dtype == PL_F16 ? 8 : 33);
}

static pl_flaws inspect_e8m0(const uint8_t *scales, size_t stride, size_t count, uint32_t largest) {
    pl_flaws flaws = {0};
    uint8_t most = 0;
    for (size_t i = 0; i < count; i++) most = PL_MAX(most, scales[i * stride]);
    for (size_t i = 0; most > largest && i < count; i++) {
        flaws.nans += scales[i * stride] == E8M0_NAN;
        flaws.too_large += scales[i * stride] > largest && scales[i * stride] != E8M0_NAN;
    }
    return flaws;
}

/* NVFP4's scales have no sign. */
static pl_flaws inspect_e4m3_scales(const uint8_t *scales, size_t count) {
    pl_flaws flaws = inspect_fp8((const char *)scales, count);
    for (size_t i = 0; i < count; i++)
        flaws.not_positive += scales[i] > FP8_MAGNITUDE && scales[i] != UINT8_MAX;
    return flaws;
}

/* A tensor of zeros has a multiplier of 0, but no divisor is so small that its reciprocal is infinite. */
static pl_flaws inspect_tensor_scale(const void *data, const pl_storage *s) {
    pl_flaws flaws = {0};
    float scale = pl_dtype_load(data, s->dtype, 0);
    count_flaw(&flaws, scale, INFINITY);
    flaws.not_positive = isfinite(scale) && (s->divides ? scale < FLT_MIN : scale < 0);
    return flaws;
}

/* Each of GGUF's other blocks has one factor in float16, and some kinds have a second after it. */
static pl_flaws inspect_blocks(const char *blocks, const pl_storage *s, pl_coding coding, size_t count) {
    pl_flaws flaws = {0};
    const size_t factors = pl_has_shifts(coding) ? 2 : 1;
    for (size_t factor = 0; factor < factors; factor++) {
        const char *at = blocks + pl_block_scale_offset(s->block) + factor * sizeof(uint16_t);
        for (size_t block = 0; block < count; block++, at += s->element_bytes) {
            uint16_t bits;
            memcpy(&bits, at, sizeof bits);
            if ((bits & FLOAT16_EXPONENT) == FLOAT16_EXPONENT)
                count_flaw(&flaws, pl_f16_to_f32(bits), INFINITY);
        }
    }
    return flaws;
}

static pl_flaws inspect_cache_scales(const void *scales, pl_dtype dtype, size_t count) {
    pl_flaws flaws = {0};
    for (size_t i = 0; i < count; i++) {
        float scale = pl_dtype_load(scales, dtype, i);
        count_flaw(&flaws, scale, INFINITY);
        flaws.not_positive += isfinite(scale) && scale <= 0;
    }
    return flaws;
}

/* Norms, biases and routers stay in float32, but what they produce is held in the model's type, so they have
 * its limit too. Weights that are being quantised to integers need a scale that float16 can hold. */
static float limit_of(const pl_settings *settings, const pl_storage *s, pl_coding coding) {
    if (settings->dtype == PL_F16) return FLOAT16_LIMIT;
    if (s->part == PL_VALUES && coding.bits && coding.scale_dtype == PL_F16)
        return FLOAT16_LIMIT * (float)((1U << (coding.bits - 1)) - 2);
    return settings->dtype == PL_BF16 ? BFLOAT16_LIMIT : INFINITY;
}

pl_flaws pl_inspect_numbers(const pl_settings *settings, const pl_chunk *chunk, const void *data) {
    const pl_storage *s = &chunk->storage;
    const pl_tensor *t = &chunk->tensor;
    pl_coding coding = t->vector ? (pl_coding){0} : pl_coding_of(&settings->codings, t->layer, t->weight);
    size_t count = chunk->line_count * pl_line_bytes(t, s) / s->element_bytes;
    if (settings->model.weights[t->weight].scales_cache) /* no other cache uses them */
        return settings->kv_dtype == PL_E4M3 ? inspect_cache_scales(data, s->dtype, count) : (pl_flaws){0};
    if (s->part == PL_TENSOR_SCALES) return inspect_tensor_scale(data, s);
    if (s->dtype == PL_E4M3) return inspect_e4m3_scales(data, count);
    if (s->dtype == PL_E8M0 || (s->part == PL_BLOCKS && s->block == PL_MXFP4_BLOCK))
        return inspect_e8m0(data, s->element_bytes, count, largest_e8m0(settings->dtype, coding));
    if (s->part == PL_VALUES || s->part == PL_SCALES)
        return inspect_reals(data, s->dtype, count, limit_of(settings, s, coding));
    if (s->part == PL_BLOCKS) return inspect_blocks(data, s, coding, count);
    return s->part == PL_CODES && coding.form == PL_FLOAT8 ? inspect_fp8(data, count) : (pl_flaws){0};
}

/* What values are too large for. No flag helps with a stored scale that bfloat16 has no room for. */
typedef enum { MODEL_TYPE, OUR_SCALES, ANY_WEIGHTS } limit_kind;

static limit_kind limit_kind_of(const pl_settings *settings, const pl_tensor *t, const pl_storage *s) {
    pl_coding coding = t->vector ? (pl_coding){0} : pl_coding_of(&settings->codings, t->layer, t->weight);
    if (s->dtype == PL_E8M0 && coding.form == PL_FLOAT8) return ANY_WEIGHTS;
    if (settings->dtype == PL_F16 || !coding.bits) return MODEL_TYPE;
    return s->part == PL_VALUES ? OUR_SCALES : ANY_WEIGHTS;
}

void pl_flaws_describe(const pl_settings *settings, const pl_tensor *t, const pl_storage *s, pl_flaws f,
                       pl_buffer *out) {
    const char *const limits[] = {[MODEL_TYPE] = pl_dtype_name(settings->dtype),
                                  [OUR_SCALES] = "quantising",
                                  [ANY_WEIGHTS] = "a scale"};
    pl_buffer_append_text(out, "has");
    if (f.nans) pl_buffer_printf(out, " %" PRIu64 " NaN", f.nans);
    if (f.infinities) pl_buffer_printf(out, "%s %" PRIu64 " infinite", f.nans ? " and" : "", f.infinities);
    if (f.too_large)
        pl_buffer_printf(out, "%s %" PRIu64 " too large for %s", f.nans || f.infinities ? " and" : "",
                         f.too_large, limits[limit_kind_of(settings, t, s)]);
    if (f.not_positive)
        pl_buffer_printf(out, "%s %" PRIu64 " zero or negative", f.nans || f.infinities ? " and" : "",
                         f.not_positive);
    pl_buffer_append_text(out, " among its values");
}

const char *pl_flaws_remedy(const pl_settings *settings, const pl_tensor *t, const pl_storage *s,
                            pl_flaws f) {
    const limit_kind limit = limit_kind_of(settings, t, s);
    if (settings->model.weights[t->weight].scales_cache)
        return "calibrate the checkpoint again, or give --kv-cache-dtype another type than fp8";
    if (!f.too_large || f.nans || f.infinities || limit == ANY_WEIGHTS)
        return "download the file again, or use another checkpoint";
    if (settings->dtype == PL_F16)
        return "use --dtype bfloat16, for which a GPU needs compute capability 8.0";
    return limit == OUR_SCALES ? "leave out --quantize" : "use --dtype float32, on the CPU";
}

bool pl_inspect_group_ids(pl_coding coding, const void *data, uint32_t cols, uint64_t *digest) {
    *digest = 1;
    for (uint32_t col = 0; col < cols; col++) {
        uint32_t group = 0;
        memcpy(&group, (const char *)data + col * sizeof group, sizeof group);
        if (coding.reordered ? group >= pl_ceil_div(cols, coding.group) : group != col / coding.group)
            return false;
        *digest = pl_random_at(*digest, group) | 1;
    }
    return true;
}
