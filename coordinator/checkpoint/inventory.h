/* inventory.h: sorts the arrays in a checkpoint's files by the tensor that each belongs to, and then says
 * whether they are exactly what the model needs. An array that could change the answer is kept or refused.
 *     pl_inventory *v = pl_inventory_create(config, source, st);
 *     pl_inventory_add_file(v, path, file, &files, st);        // for each file
 *     pl_inventory_finish(v, &files, st);
 *     for (pl_tensor_walk w = {&config->model}; pl_tensor_next(&w);) use(pl_inventory_find(v, &w.tensor));
 *     pl_inventory_free(v);
 * It borrows the config, the source and the paths. */
#pragma once

#include "coordinator/checkpoint/arrays.h"
#include "coordinator/checkpoint/weight_files.h"

typedef struct pl_inventory pl_inventory;

pl_inventory *pl_inventory_create(pl_config *config, const pl_source *source, pl_status *st);
void pl_inventory_free(pl_inventory *v); /* NULL is fine */

/* `files` is zeroed for a GGUF. */
bool pl_inventory_add_file(pl_inventory *v, const char *path, uint32_t file, const pl_weight_files *files,
                           pl_status *st);

/* Fails if a tensor is missing or an array is left over. It unties the config's head if the files hold one
 * that differs from the embedding. */
bool pl_inventory_finish(pl_inventory *v, const pl_weight_files *files, pl_status *st);

/* Returns a tensor's arrays, indexed by part. Once the inventory is finished, it is NULL only for a tensor
 * that the files hold in its other form, fused or apart, and for a cache's scales that they lack. */
const pl_found_array *pl_inventory_find(const pl_inventory *v, const pl_tensor *t);
