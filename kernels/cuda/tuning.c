#include "kernels/cuda/tuning.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#define VARIABLE "PLIMSOLL_GPU_TUNING"
#define CHOICE(field) .name = #field, .offset = offsetof(pl_cuda_tuning, field)

static const struct {
    const char *name;
    size_t offset;
    uint32_t usual, least, most;
} choices[] = {
    {CHOICE(stream_warps), .usual = 8, .least = 1, .most = 8},
    {CHOICE(tile_splits), .usual = 8, .least = 1, .most = 16},
    {CHOICE(attention_fill), .usual = 100, .least = 1, .most = 800},
    {CHOICE(second_shot_kib), .usual = 768, .least = 0, .most = 65536},
    {CHOICE(algorithms), .usual = 4, .least = 1, .most = PL_CUDA_MAX_ALGORITHMS},
};

static uint32_t *field_of(pl_cuda_tuning *tuning, size_t choice) {
    return (uint32_t *)((char *)tuning + choices[choice].offset);
}

static bool apply(pl_cuda_tuning *tuning, const char *item, size_t length, pl_status *st) {
    for (size_t i = 0; i < PL_COUNT(choices); i++) {
        size_t name_length = strlen(choices[i].name);
        if (strncmp(item, choices[i].name, name_length) != 0 || item[name_length] != '=') continue;
        char *end = NULL;
        unsigned long value = strtoul(item + name_length + 1, &end, 10);
        if (end != item + length || value < choices[i].least || value > choices[i].most)
            return pl_fail(st, PL_INVALID, VARIABLE " has '%.*s'; give a number from %u to %u", (int)length,
                           item, choices[i].least, choices[i].most);
        *field_of(tuning, i) = (uint32_t)value;
        return true;
    }
    return pl_fail(st, PL_INVALID,
                   VARIABLE " has '%.*s'; it takes items such as tile_splits=4, which docs/gpu.md lists",
                   (int)length, item);
}

bool pl_cuda_read_tuning(pl_cuda_tuning *tuning, pl_status *st) {
    for (size_t i = 0; i < PL_COUNT(choices); i++) *field_of(tuning, i) = choices[i].usual;
    for (const char *item = getenv(VARIABLE); item && *item; item += strspn(item, ", ")) {
        size_t length = strcspn(item, ", ");
        if (length > 0 && !apply(tuning, item, length, st)) return false;
        item += length;
    }
    return true;
}
