/* weight_files.h: which files hold a folder's weights: one file, or those that an index names.
 *     pl_weight_files files;
 *     if (pl_weight_files_list(folder, &files, st)) use(files.names, files.count);
 *     pl_weight_files_free(&files);   // whatever the result */
#pragma once

#include <jansson.h>

#include "common/base/status.h"

/* The names of a checkpoint's single file or index, in order of preference. */
#define PL_ENTRY_POINTS 4
#define PL_ENTRY_POINTS_TEXT "model.safetensors, pytorch_model.bin or an index of either"
extern const char *const pl_entry_points[PL_ENTRY_POINTS];

/* The files that show an adapter. Beside a model's own weights, transformers would apply it. */
#define PL_ADAPTER_FILES 2
extern const char *const pl_adapter_files[PL_ADAPTER_FILES];
#define PL_MERGE_ADAPTER                                                                                     \
    "that is an adapter, so merge it into its base model first, with PEFT's merge_and_unload"

bool pl_refuse_adapter(const char *folder, pl_status *st); /* fails if the folder has one of those */

typedef struct {
    const char *entry_point;
    const char **names; /* sorted and distinct; each stays inside the folder, but may not exist */
    size_t count;
    json_t *weight_map; /* from a tensor's name to its file's; NULL without an index */
} pl_weight_files;

bool pl_weight_files_list(const char *folder, pl_weight_files *files, pl_status *st);
void pl_weight_files_free(pl_weight_files *files);

const char *pl_weight_files_entry_point(const char *folder); /* NULL if it has none */
bool pl_weight_files_all_here(const char *folder);
bool pl_weight_files_any_here(const char *folder); /* even some that are incomplete, or cannot be read */

/* If a file's name shows weights that cannot be read, returns what to do about it, or else NULL. */
const char *pl_weight_files_remedy(const char *name);

/* Fails, saying that the folder lacks `missing`, and what it holds instead. */
bool pl_weight_files_fail_without(const char *folder, const char *missing, pl_status *st);
