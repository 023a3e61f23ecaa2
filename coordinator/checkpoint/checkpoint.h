/* checkpoint.h: finds a model's files, and reads its configuration and the headers of its weights.
 * It reads no weight: coordinator/ranks streams those, from the places listed here.
 *     pl_source source;  pl_config config;  pl_tensor_index index;
 *     pl_source_find(name, PL_NEED_EVERYTHING, &options, &source, st) && pl_config_read(&source, &config, st)
 *         && pl_tensor_index_read(&source, &config, &index, st)
 * A file that is missing or damaged is PL_INVALID, with a message naming the file, the cause and the remedy.
 */
#pragma once

#include <limits.h>

#include "common/base/dtype.h"
#include "common/model/family.h"

#define PL_MAX_END_TOKENS 64

typedef enum {
    PL_NEED_CONFIG, /* config.json alone; MODEL may then be that file, under any name */
    PL_NEED_TEXT,   /* also generation_config.json, the tokenizer and the chat template, where they exist */
    PL_NEED_EVERYTHING, /* also the weights */
} pl_need;

typedef struct {
    const char *revision;     /* NULL: main */
    const char *download_dir; /* NULL: the standard Hugging Face cache */
} pl_source_options;

typedef struct {
    char folder[PATH_MAX];
    char config_path[PATH_MAX];
} pl_source;

/* `model` is a folder, or a Hugging Face name, of which what is needed and not cached is downloaded. */
bool pl_source_find(const char *model, pl_need need, const pl_source_options *options, pl_source *source,
                    pl_status *st);

/* generation_config.json's advice. What it leaves open is NAN. */
typedef struct {
    double temperature, top_p, top_k, min_p, repetition_penalty, max_new_tokens;
} pl_sampling_advice;

typedef struct {
    const pl_family *family;
    pl_model model;                        /* has passed pl_model_check */
    pl_dtype stored_dtype;                 /* as config.json states it; PL_DTYPE_AUTO if it does not */
    int32_t end_tokens[PL_MAX_END_TOKENS]; /* config.json's and generation_config.json's together */
    uint32_t end_token_count;
    pl_sampling_advice advice;
} pl_config;

bool pl_config_read(const pl_source *source, pl_config *config, pl_status *st);

typedef struct {
    pl_tensor tensor;
    pl_dtype dtype;
    uint32_t file;   /* index in `paths` */
    uint64_t offset; /* of its first byte in that file; the whole tensor is known to lie inside */
} pl_stored_tensor;

/* Exactly the tensors that the model uses, with their shapes checked, in order of file and offset. */
typedef struct {
    char **paths;
    uint32_t path_count;
    pl_stored_tensor *tensors;
    size_t tensor_count;
} pl_tensor_index;

bool pl_tensor_index_read(const pl_source *source, const pl_config *config, pl_tensor_index *index,
                          pl_status *st);
void pl_tensor_index_free(pl_tensor_index *index); /* also of a zeroed one, or after a failure */
