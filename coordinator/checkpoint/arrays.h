/* arrays.h: a checkpoint stores one tensor as one or more arrays, such as codes, scales and zero points. This
 * works out how each of them is stored, and the coding that holds their values unchanged. */
#pragma once

#include "coordinator/checkpoint/checkpoint.h"
#include "coordinator/checkpoint/formats/contents.h"

/* For messages about tensors that do not match the configuration: where that came from, and the remedy. */
static inline const char *pl_config_title(const pl_config *config) {
    return config->scheme.method == PL_GGUF ? "its metadata" : "config.json";
}

static inline const char *pl_mismatch_remedy(const pl_config *config) {
    return config->scheme.method == PL_GGUF ? "convert the model again"
                                            : "check that config.json and the weights are of the same model";
}

typedef struct {
    const char *path;   /* NULL: there is no such array */
    const char *suffix; /* of its name, after the tensor's stem: "qweight" */
    uint32_t file;
    pl_entry entry;
    bool from_stack; /* it is one expert's slice of an array that holds them all */
} pl_found_array;

/* Sets the part that a suffix names, which is PL_CODES for the weights in any form. Returns a static copy of
 * the suffix, or NULL if it is not known. */
const char *pl_array_suffix(const char *suffix, pl_part *part);
/* Whether it is an array that quantising tools save beside the weights, and that changes nothing here. */
bool pl_array_is_ignored(const pl_config *config, const char *suffix);

/* Whether two arrays have the same type, shape and bytes. It reads them as far as their first difference. */
bool pl_arrays_compare(const pl_found_array *a, const pl_found_array *b, bool *equal, pl_status *st);

/* Checks a tensor's arrays, and fills in their storages and the tensor's coding. `found` and `storages` are
 * indexed by pl_array_suffix's parts. A storage whose element_bytes is 0 is not to be read. */
bool pl_arrays_resolve(const pl_config *config, const pl_tensor *t, const pl_found_array found[PL_PART_COUNT],
                       pl_storage storages[PL_PART_COUNT], pl_coding *coding, pl_status *st);
