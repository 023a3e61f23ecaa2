#include "coordinator/ranks/inspect.h"

#include <math.h>

#include "common/base/random.h"

#define STRETCH_BYTES 4096
#define LINE_BYTES 64

/* Nearly every stretch is fine, which this shows at the speed of memory: adding to a magnitude carries into
 * the sign's place only if it has reached the limit. The processor's own prefetching would stop at the
 * stretch's end. */
static bool stretch_reaches(const char *data, uint32_t signs, uint32_t limits) {
    typedef uint32_t words __attribute__((vector_size(16), aligned(1), may_alias));
    words carries = {0};
    for (const char *line = data; line < data + STRETCH_BYTES; line += LINE_BYTES) {
        __builtin_prefetch((const void *)((uintptr_t)line + STRETCH_BYTES), 0, 2);
        for (size_t i = 0; i < LINE_BYTES / sizeof(words); i++)
            carries |= (((const words *)line)[i] & ~signs) + (signs - limits);
    }
    return (carries[0] | carries[1] | carries[2] | carries[3]) & signs;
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
        if (length == stretch && !stretch_reaches(at, signs, limits)) continue;
        for (size_t i = 0; i < length; i++) count_flaw(&flaws, pl_dtype_load(at, dtype, i), limit);
    }
    return flaws;
}

pl_flaws pl_inspect_numbers(const pl_settings *settings, const pl_chunk *chunk, const void *data) {
    const pl_storage *s = &chunk->storage;
    const pl_tensor *t = &chunk->tensor;
    const uint8_t *bytes = data;
    pl_coding coding = t->vector ? (pl_coding){0} : pl_coding_of(&settings->codings, t->layer, t->role);
    size_t count = chunk->line_count * pl_line_bytes(t, s) / s->element_bytes;
    bool narrows = s->part == PL_VALUES && !t->vector && !coding.bits && t->role != PL_ROUTER &&
                   settings->dtype == PL_F16;
    if (s->part == PL_VALUES || s->part == PL_SCALES)
        return inspect_reals(data, s->dtype, count, narrows ? 65520 : INFINITY);

    pl_flaws flaws = {0};
    for (size_t i = 0; s->part == PL_CODES && coding.form == PL_FLOAT8 && i < count; i++)
        flaws.nans += (bytes[i] & 0x7F) == 0x7F;
    size_t halves = coding.form == PL_SHIFTED || coding.form == PL_NESTED_SHIFTED ? 2 : 1;
    for (size_t i = 0; s->part == PL_BLOCKS && i < count * halves; i++)
        count_flaw(&flaws,
                   pl_dtype_load(bytes + i / halves * s->element_bytes + pl_block_scale_offset(s->block),
                                 PL_F16, i % halves),
                   INFINITY);
    return flaws;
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
