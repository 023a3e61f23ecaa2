/* tensor_index.c: lists the arrays that the loader is to read, from an inventory of the files. */
#include <stdlib.h>

#include "coordinator/checkpoint/formats/gguf.h"
#include "coordinator/checkpoint/inventory.h"
#include "coordinator/util/path.h"

static bool list_paths(const pl_source *source, pl_weight_files *files, pl_tensor_index *index,
                       pl_status *st) {
    index->paths = json_array();
    if (source->gguf) return pl_gguf_paths(source->config_path, index->paths, st);
    if (!pl_weight_files_list(source->folder, files, st) || !pl_refuse_adapter(source->folder, st))
        return false;
    for (size_t file = 0; file < files->count; file++) {
        char path[PATH_MAX];
        if (!pl_path_format(path, st, "%s/%s", source->folder, files->names[file])) return false;
        if (json_array_append_new(index->paths, json_string_nocheck(path)) != 0) return pl_fail_memory(st);
    }
    return true;
}

/* A matrix in memory has one coding. So weights whose rows alternate in one matrix must have the same, and so
 * must all the experts of a stack. */
static bool coding_agrees(const pl_config *c, const pl_tensor *t, pl_coding coding) {
    const pl_weight *w = &c->model.weights[t->weight];
    bool follows = w->merge == PL_BETWEEN_PREVIOUS;
    return t->vector || (t->expert == 0 && !follows) ||
           pl_same_coding(coding, pl_coding_of(&c->codings, t->layer, t->weight - follows));
}

static bool add_arrays(pl_config *config, const pl_tensor *t, const pl_found_array found[PL_PART_COUNT],
                       pl_tensor_index *index, pl_status *st) {
    pl_storage storages[PL_PART_COUNT];
    pl_coding coding;
    if (!pl_arrays_resolve(config, t, found, storages, &coding, st)) return false;
    if (!coding_agrees(config, t, coding))
        return pl_fail(st, PL_INVALID,
                       "%s: %s is not quantised as its layer's gate or other experts are, which is not "
                       "supported; use a plainer checkpoint",
                       found[PL_CODES].path, found[PL_CODES].entry.name);
    if (!t->vector && !pl_codings_set(&config->codings, t, coding, st)) return false;
    for (pl_part part = 0; part < PL_PART_COUNT; part++) {
        if (storages[part].element_bytes == 0) continue;
        const pl_found_array *a = &found[part];
        pl_stored_array *array = &index->arrays[index->array_count++];
        *array = (pl_stored_array){.tensor = *t,
                                   .storage = storages[part],
                                   .line_count = pl_array_lines(t, &storages[part]),
                                   .file = a->file,
                                   .offset = a->entry.offset};
        snprintf(array->name, sizeof array->name, "%s", a->entry.name);
    }
    return true;
}

/* The scales of the last tensor that was listed, or NULL if it has none. */
static pl_stored_array *last_scales(const pl_tensor_index *index, const pl_tensor *t) {
    for (size_t i = index->array_count; i-- > 0;) {
        pl_stored_array *a = &index->arrays[i];
        if (a->tensor.layer != t->layer || a->tensor.role != t->role) break;
        if (a->storage.part == PL_SCALES) return a;
    }
    return NULL;
}

/* MiMo V2 Flash was quantised with each head's V below its K, and the two were then saved apart. K ends half
 * way through a block, so the first half of V has that block's scale, and only the second has V's own. V's
 * scales are therefore listed line by line, for a grid of half blocks. */
static bool complete_value_scales(const pl_config *config, const pl_stored_array *keys, const pl_tensor *t,
                                  pl_tensor_index *index, pl_status *st) {
    const uint32_t chunks = config->hparams.qkv_chunks, span = keys->storage.row_span;
    pl_stored_array *next = last_scales(index, t);
    if (!next || next + 1 != index->arrays + index->array_count ||
        2 * (keys->storage.row_period % span) != span || t->rows != chunks * span ||
        next->storage.row_span != span || next->storage.col_span != keys->storage.col_span)
        return pl_fail(st, PL_INVALID,
                       "%s: tensor %s shares blocks with the values in a way that is not supported; use the "
                       "model as it was published",
                       pl_tensor_index_path(index, keys->file), keys->name);
    const pl_stored_array own = *next;
    for (uint32_t line = 0; line < 2 * chunks; line++, next++) {
        const pl_stored_array *from = line % 2 ? &own : keys;
        const size_t last_of_chunk = (size_t)(line / 2 + 1) * (from->line_count / chunks) - 1;
        *next = *from;
        next->offset += last_of_chunk * pl_line_bytes(&from->tensor, &from->storage);
        next->tensor = *t;
        next->storage.row_span = span / 2;
        next->storage.row_period = 0;
        next->first_line = line;
        next->line_count = 1;
    }
    index->array_count = (size_t)(next - index->arrays);
    return true;
}

static int in_reading_order(const void *left, const void *right) {
    const pl_stored_array *a = left;
    const pl_stored_array *b = right;
    if ((a->storage.part == PL_GROUP_IDS) != (b->storage.part == PL_GROUP_IDS))
        return a->storage.part == PL_GROUP_IDS ? -1 : 1;
    if (a->file != b->file) return a->file < b->file ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static size_t most_arrays(const pl_inventory *inventory, const pl_config *config) {
    size_t count = (size_t)config->model.layer_count * 2 * config->hparams.qkv_chunks; /* for V's scales */
    for (pl_tensor_walk w = {.model = &config->model}; pl_tensor_next(&w);) {
        const pl_found_array *found = pl_inventory_find(inventory, &w.tensor);
        for (pl_part part = 0; found && part < PL_PART_COUNT; part++) count += found[part].path != NULL;
    }
    return count;
}

static bool list_arrays(const pl_inventory *inventory, const pl_source *source, pl_config *config,
                        pl_tensor_index *index, pl_status *st) {
    index->arrays = calloc(most_arrays(inventory, config) + 1, sizeof *index->arrays);
    if (!index->arrays) return pl_fail_memory(st);
    config->codings = (pl_codings){0};
    pl_tensor_walk w = {.model = &config->model, .transposed = config->family->transposed && !source->gguf};
    const pl_stored_array *key_scales = NULL;
    while (pl_tensor_next(&w)) {
        const pl_found_array *found = pl_inventory_find(inventory, &w.tensor);
        if (!found) continue;
        pl_tensor t = w.tensor;
        t.transposed |=
            config->family->transposed_stacks && !source->gguf && found[PL_CODES].from_stack && !t.vector;
        if (!add_arrays(config, &t, found, index, st)) return false;
        if (t.role == PL_KEY && !t.bias) key_scales = last_scales(index, &t);
        if (t.role == PL_VALUE && !t.bias && key_scales && key_scales->storage.row_period &&
            !complete_value_scales(config, key_scales, &t, index, st))
            return false;
    }
    qsort(index->arrays, index->array_count, sizeof *index->arrays, in_reading_order);
    return true;
}

/* Returns the type of most of the weights in dense matrices, or `stated` if every matrix is quantised. */
static pl_dtype commonest_dtype(const pl_tensor_index *index, pl_dtype stated) {
    size_t values[] = {[PL_DTYPE_AUTO] = 0, [PL_F32] = 0, [PL_F16] = 0, [PL_BF16] = 0};
    pl_dtype commonest = stated;
    for (const pl_stored_array *a = index->arrays; a < index->arrays + index->array_count; a++) {
        if (a->storage.part != PL_VALUES || a->tensor.vector) continue;
        values[a->storage.dtype] += (size_t)a->tensor.rows * a->tensor.cols;
        if (values[a->storage.dtype] > values[commonest]) commonest = a->storage.dtype;
    }
    return commonest;
}

bool pl_tensor_index_read(const pl_source *source, pl_config *config, pl_tensor_index *index, pl_status *st) {
    *index = (pl_tensor_index){0};
    pl_weight_files files = {0};
    pl_inventory *inventory = pl_inventory_create(config, source, st);
    bool ok = inventory && list_paths(source, &files, index, st);
    for (uint32_t file = 0; ok && file < json_array_size(index->paths); file++)
        ok = pl_inventory_add_file(inventory, pl_tensor_index_path(index, file), file, &files, st);
    ok =
        ok && pl_inventory_finish(inventory, &files, st) && list_arrays(inventory, source, config, index, st);
    if (ok) config->stored_dtype = commonest_dtype(index, config->stored_dtype);
    pl_inventory_free(inventory);
    pl_weight_files_free(&files);
    if (!ok) pl_tensor_index_free(index);
    return ok;
}

void pl_tensor_index_free(pl_tensor_index *index) {
    json_decref(index->paths);
    free(index->arrays);
    *index = (pl_tensor_index){0};
}
