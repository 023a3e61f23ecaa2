#include "coordinator/ranks/inspect.h"

#include <math.h>

#include "common/base/random.h"

#define STRETCH 4096

/* Nearly every stretch is fine, which these loops show at the speed of memory: adding to a magnitude carries
 * into the sign's place only if it has reached the limit. */
static bool halves_reach(const char *data, size_t count, uint16_t limit) {
    uint16_t carries = 0;
    for (size_t i = 0; i < count; i++) {
        uint16_t bits = 0;
        memcpy(&bits, data + i * sizeof bits, sizeof bits);
        carries |= (uint16_t)((bits & 0x7FFFU) + (0x8000U - limit));
    }
    return carries >> 15;
}

static bool singles_reach(const char *data, size_t count, uint32_t limit) {
    uint32_t carries = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = 0;
        memcpy(&bits, data + i * sizeof bits, sizeof bits);
        carries |= (bits & 0x7FFFFFFFU) + (0x80000000U - limit);
    }
    return carries >> 31;
}

static void count_flaw(pl_flaws *flaws, float value, float limit) {
    flaws->nans += isnan(value) != 0;
    flaws->infinities += isinf(value) != 0;
    flaws->too_large += isfinite(value) && fabsf(value) >= limit;
}

static pl_flaws inspect_reals(const char *data, pl_dtype dtype, size_t count, float limit) {
    pl_flaws flaws = {0};
    for (size_t first = 0; first < count; first += STRETCH) {
        size_t length = PL_MIN(count - first, STRETCH);
        const char *at = data + first * pl_dtype_bytes(dtype);
        bool suspect =
            dtype == PL_F32
                ? singles_reach(at, length, pl_f32_bits(limit))
                : halves_reach(at, length, dtype == PL_F16 ? pl_f32_to_f16(limit) : pl_f32_to_bf16(limit));
        for (size_t i = 0; suspect && i < length; i++) count_flaw(&flaws, pl_dtype_load(at, dtype, i), limit);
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
