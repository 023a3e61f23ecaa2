/* resolver.h: what arrays.c and packings.c share while they work out how one tensor is stored. A function
 * that fails has put the reason in the resolver's status. */
#pragma once

#include "coordinator/checkpoint/arrays.h"

typedef struct {
    const pl_config *config;
    const pl_scheme *scheme;
    const pl_tensor *tensor;
    pl_found_array found[PL_PART_COUNT]; /* copies, whose shapes may be folded to two dimensions */
    pl_storage *storages;
    pl_coding *coding;
    pl_status *st;
} pl_resolver;

static inline bool pl_has_dtype(const pl_found_array *a, const char *dtype) {
    return strcmp(a->entry.dtype, dtype) == 0;
}

pl_dtype pl_float_dtype(const pl_found_array *a); /* PL_DTYPE_AUTO unless it is BF16, F16 or F32 */

/* Checks an array's shape and size against a storage, and records the storage. Any array but the codes may
 * leave out a dimension whose length is 1. */
bool pl_accept_array(const pl_resolver *r, pl_part part, pl_storage s);

bool pl_refuse_dtype(const pl_resolver *r, const pl_found_array *a, const char *wanted);
