/* checkpoint.h: finds a model's files, and reads its configuration and the headers of its weights.
 * It reads no weight: coordinator/loader streams those, from the places listed here.
 *     pl_source source;  pl_config config;  pl_tensor_index index;
 *     pl_source_find(name, PL_NEED_EVERYTHING, &options, &source, st) && pl_config_read(&source, &config, st)
 *         && pl_tensor_index_read(&source, &config, &index, st)
 * A file that is missing or damaged is PL_INVALID, with a message naming the file, the cause and the
 * remedy. */
#pragma once

#include <jansson.h>
#include <limits.h>

#include "common/model/codings.h"
#include "common/model/family.h"
#include "common/model/grid.h"
#include "coordinator/sampling/table.h"

#define PL_MAX_END_TOKENS 64
#define PL_MAX_DEFAULT_STOPS 16
#define PL_COMMIT_DIGITS 40

typedef enum {
    PL_NEED_CONFIG, /* config.json and any generation_config.json; MODEL may be the first, under any name */
    PL_NEED_TEXT,   /* also the tokenizer and the chat template, where they exist */
    PL_NEED_EVERYTHING, /* also the weights */
} pl_need;

typedef struct {
    const char *revision;     /* NULL: main */
    const char *download_dir; /* NULL: the standard Hugging Face cache */
    bool only_plans;          /* a GGUF file is not downloaded just for its configuration */
} pl_source_options;

typedef enum {
    PL_LOCAL_MODEL,
    PL_HUB_MODEL,   /* the folder is in the cache, and may lack what was not needed */
    PL_LONE_CONFIG, /* a configuration's file was named, and stands for the model */
} pl_origin;

typedef struct {
    pl_origin origin;
    char folder[PATH_MAX];
    char config_path[PATH_MAX];
    bool gguf;                         /* `config_path` is that file, or the first of its parts */
    char commit[PL_COMMIT_DIGITS + 1]; /* on the hub; empty unless the files lie in a cache's snapshot */

    /* These matter while the cache's ref is still at an older commit, which is until pl_source_accept. */
    char older_commit[PL_COMMIT_DIGITS + 1]; /* or empty */
    const char *revision;                    /* the ref's name, borrowed from the options */
    bool replaces_older;                     /* the ref may move, since no weights would be lost by that */
} pl_source;

/* `model` is a folder, a GGUF file, or a Hugging Face name or NAME/FILE.gguf, of which what is needed and not
 * cached is downloaded. */
bool pl_source_find(const char *model, pl_need need, const pl_source_options *options, pl_source *source,
                    pl_status *st);

/* Call it once the files have proved sound. The cache's ref then moves to their commit, so that until then a
 * start without the hub finds the copy that worked. If the ref cannot be written, it warns. */
void pl_source_accept(pl_source *source);

/* The publisher's defaults for requests. */
typedef struct {
    /* By row of the sampling table. NAN where the files give no default. */
    double numbers[PL_MAX_SAMPLING_OPTIONS];
    bool do_sample; /* it is given as true; if it is given as false, the temperature is 0 */
    char stop_strings[PL_MAX_DEFAULT_STOPS][128];
    uint32_t stop_string_count;
    const char *unsupported_key; /* or NULL; see pl_generation_check */
    bool has_own_file;           /* they are from generation_config.json */
} pl_sampling_defaults;

typedef enum {
    PL_UNQUANTISED,
    PL_GPTQ,
    PL_AWQ,
    PL_AUTO_ROUND,
    PL_FP8,
    PL_MXFP8,
    PL_MXFP4,
    PL_MODELOPT,
    PL_COMPRESSED_TENSORS,
    PL_GGUF,
} pl_method_kind;
const char *pl_method_name(pl_method_kind method); /* as vLLM's --quantization has it */

/* The KV cache that compressed-tensors' "kv_cache_scheme" or ModelOpt's "kv_cache_quant_algo" asks for. */
typedef enum { PL_NO_CACHE_SCHEME, PL_FP8_CACHE_SCHEME, PL_OTHER_CACHE_SCHEME } pl_cache_scheme;

/* How an array that is called "qweight" is packed. */
typedef enum { PL_NO_QWEIGHT, PL_GPTQ_QWEIGHT, PL_AWQ_QWEIGHT } pl_qweight_layout;

/* What the arrays' shapes cannot tell of how a checkpoint was quantised. */
typedef struct {
    pl_method_kind method;
    pl_qweight_layout qweight;
    uint8_t bits;        /* of a qweight */
    bool varies;         /* some qweights have other bits or groups, which their shapes then tell */
    uint32_t groups[4];  /* the sizes that are stated, and then zeros; none stands for whole rows */
    uint32_t block_rows; /* 0: one row */
    bool reordered;      /* GPTQ's act-order */
    bool zeros_less_one; /* GPTQ before version 2 stores each zero point minus 1 */
    bool has_4_bits;     /* some of compressed-tensors' integers have */
    bool has_fp4;        /* bytes may be pairs of E2M1 codes */
    pl_cache_scheme cache;
} pl_scheme;

typedef struct {
    const pl_family *family;
    pl_hparams hparams;    /* have passed pl_hparams_check */
    pl_model model;        /* built from those */
    pl_dtype stored_dtype; /* as config.json states it; PL_DTYPE_AUTO if it does not */
    int32_t end_tokens[PL_MAX_END_TOKENS];
    uint32_t end_token_count;
    pl_sampling_defaults sampling;
    pl_scheme scheme;
    pl_codings codings; /* an estimate, until the tensor index has been read */
} pl_config;

bool pl_config_read(const pl_source *source, pl_config *config, pl_status *st);

typedef struct {
    pl_tensor tensor;
    pl_storage storage;
    uint32_t first_line, line_count; /* of the storage's grid: all of them, unless that is in pieces */
    uint32_t file;
    uint64_t offset; /* of its first byte in that file; the whole array is known to lie inside */
    char name[128];
} pl_stored_array;

static inline size_t pl_stored_bytes(const pl_stored_array *a) {
    return a->line_count * pl_line_bytes(&a->tensor, &a->storage);
}

/* Exactly the arrays that the model uses, with their shapes checked: group ids first, and otherwise in order
 * of file and offset. */
typedef struct {
    json_t *paths;
    pl_stored_array *arrays;
    size_t array_count;
} pl_tensor_index;

/* It also corrects the config's codings and stored_dtype from what the files hold. */
bool pl_tensor_index_read(const pl_source *source, pl_config *config, pl_tensor_index *index, pl_status *st);
void pl_tensor_index_free(pl_tensor_index *index); /* also of a zeroed one, or after a failure */

static inline const char *pl_tensor_index_path(const pl_tensor_index *index, uint32_t file) {
    return json_string_value(json_array_get(index->paths, file));
}

bool pl_source_has_weights(const pl_source *source); /* whether all of them are here, with no download */
/* Whether the weights can be checked now. For a model on the hub, all must be cached. For a local folder any
 * will do, since no download is going to complete it. */
bool pl_source_weights_at_hand(const pl_source *source);
