/* tensor_index.c: matches the tensors in a folder's files with those that the model needs. One header is
 * in memory at a time, and each stored tensor costs one look-up by name. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/size.h"
#include "coordinator/checkpoint/checkpoint.h"
#include "coordinator/checkpoint/path.h"
#include "coordinator/checkpoint/safetensors.h"
#include "coordinator/checkpoint/weight_files.h"

#define SAME_MODEL "check that config.json and the weights are of the same model"

typedef struct {
    pl_tensor_walk walk; /* stopped at this tensor */
    bool found;
} wanted_tensor;

typedef struct {
    wanted_tensor *wanted;
    size_t wanted_count;
    json_t *by_name; /* from a name, with and without its prefix, to a place in `wanted` */
    pl_weight_files files;
    size_t unused_count;
    char first_unused[128];
} matcher;

static bool list_wanted(matcher *m, const pl_config *config, pl_tensor_index *index, pl_status *st) {
    const pl_tensor_walk start = {.family = config->family, .model = &config->model};
    size_t count = 0;
    for (pl_tensor_walk w = start; pl_tensor_next(&w);) count++;
    PL_ASSERT(count > 0);
    m->wanted = calloc(count, sizeof *m->wanted);
    m->by_name = json_object();
    index->tensors = calloc(count, sizeof *index->tensors);
    if (!m->wanted || !m->by_name || !index->tensors) return pl_fail_memory(st);

    for (pl_tensor_walk w = start; pl_tensor_next(&w); m->wanted_count++) {
        m->wanted[m->wanted_count].walk = w;
        const char *bare = w.name + (w.tensor.role == PL_HEAD ? 0 : strlen(config->family->prefix));
        if (json_object_set_new(m->by_name, w.name, json_integer((json_int_t)m->wanted_count)) != 0 ||
            json_object_set_new(m->by_name, bare, json_integer((json_int_t)m->wanted_count)) != 0)
            return pl_fail_memory(st);
    }
    return true;
}

static bool check_shape(const char *path, const pl_safetensors_entry *e, const pl_tensor *t, pl_status *st) {
    const uint32_t expected[] = {t->transposed ? t->cols : t->rows, t->transposed ? t->rows : t->cols};
    size_t rank = t->vector ? 1 : 2;
    bool same = json_array_size(e->shape) == rank;
    for (size_t i = 0; same && i < rank; i++)
        same = json_integer_value(json_array_get(e->shape, i)) == expected[i];
    if (same) return true;

    char *stored = json_dumps(e->shape, 0);
    char implied[32];
    snprintf(implied, sizeof implied, t->vector ? "[%u]" : "[%u, %u]", expected[0], expected[1]);
    pl_fail(st, PL_INVALID, "%s: tensor %s has the shape %.100s, but config.json implies %s; " SAME_MODEL,
            path, e->name, stored ? stored : "of another", implied);
    free(stored);
    return false;
}

static pl_dtype dtype_tagged(const char *tag) {
    if (strcmp(tag, "BF16") == 0) return PL_BF16;
    if (strcmp(tag, "F16") == 0) return PL_F16;
    return strcmp(tag, "F32") == 0 ? PL_F32 : PL_DTYPE_AUTO;
}

static bool add_tensor(pl_tensor_index *index, uint32_t file, const pl_safetensors_entry *e, wanted_tensor *w,
                       pl_status *st) {
    const char *path = index->paths[file];
    const pl_tensor *t = &w->walk.tensor;
    pl_dtype dtype = dtype_tagged(e->dtype);
    if (w->found)
        return pl_fail(st, PL_INVALID, "%s holds a second copy of tensor %s; save the checkpoint again", path,
                       w->walk.name);
    if (dtype == PL_DTYPE_AUTO)
        return pl_fail(
            st, PL_INVALID,
            "%s: tensor %s is stored as %.20s, which is not supported; use a checkpoint in BF16, F16 "
            "or F32",
            path, e->name, e->dtype);
    if (!check_shape(path, e, t, st)) return false;
    size_t bytes = pl_mul(pl_mul(t->rows, t->cols), pl_dtype_bytes(dtype));
    if (e->bytes != bytes)
        return pl_fail(st, PL_INVALID,
                       "%s is damaged: tensor %s has %" PRIu64
                       " bytes, but its shape needs %zu; download it again",
                       path, e->name, e->bytes, bytes);
    w->found = true;
    index->tensors[index->tensor_count++] =
        (pl_stored_tensor){.tensor = *t, .dtype = dtype, .file = file, .offset = e->offset};
    return true;
}

/* Older checkpoints store rotary tables and causal masks, which are not weights. */
static void note_unused(matcher *m, const char *name) {
    static const char *const buffers[] = {".rotary_emb.inv_freq", ".attn.bias", ".attn.masked_bias"};
    for (size_t i = 0; i < PL_COUNT(buffers); i++)
        if (pl_path_ends_with(name, buffers[i])) return;
    if (m->unused_count++ == 0) snprintf(m->first_unused, sizeof m->first_unused, "%s", name);
}

static bool match_file(matcher *m, pl_tensor_index *index, uint32_t file, pl_status *st) {
    pl_safetensors contents;
    bool ok = pl_safetensors_read(index->paths[file], &contents, st);
    for (size_t i = 0; ok && i < contents.count; i++) {
        const pl_safetensors_entry *e = &contents.entries[i];
        const char *home = json_string_value(json_object_get(m->files.weight_map, e->name));
        if (home && strcmp(home, m->files.names[file]) != 0) continue; /* the index chose another copy */
        const json_t *place = json_object_get(m->by_name, e->name);
        if (place)
            ok = add_tensor(index, file, e, &m->wanted[json_integer_value(place)], st);
        else
            note_unused(m, e->name);
    }
    pl_safetensors_free(&contents);
    return ok;
}

static bool match_files(matcher *m, const char *folder, pl_tensor_index *index, pl_status *st) {
    index->paths = calloc(m->files.count, sizeof *index->paths);
    if (!index->paths) return pl_fail_memory(st);
    for (uint32_t file = 0; file < m->files.count; file++) {
        char path[PATH_MAX];
        if (!pl_path_format(path, st, "%s/%s", folder, m->files.names[file])) return false;
        index->paths[file] = strdup(path);
        if (!index->paths[file]) return pl_fail_memory(st);
        index->path_count++;
        if (!match_file(m, index, file, st)) return false;
    }
    return true;
}

static bool check_complete(const matcher *m, const char *folder, const pl_tensor_index *index,
                           pl_status *st) {
    for (size_t i = 0; i < m->wanted_count; i++) {
        if (m->wanted[i].found) continue;
        const char *name = m->wanted[i].walk.name;
        const char *home = json_string_value(json_object_get(m->files.weight_map, name));
        if (!home) home = m->files.weight_map ? PL_WEIGHTS_INDEX_NAME : PL_WEIGHTS_NAME;
        return pl_fail(st, PL_INVALID, "%s/%s lacks tensor %s (%zu of %zu are missing); " SAME_MODEL, folder,
                       home, name, m->wanted_count - index->tensor_count, m->wanted_count);
    }
    if (m->unused_count)
        pl_log(PL_WARNING, "config.json has no use for %zu of the tensors in %s, such as %s", m->unused_count,
               folder, m->first_unused);
    return true;
}

bool pl_tensor_index_read(const pl_source *source, const pl_config *config, pl_tensor_index *index,
                          pl_status *st) {
    *index = (pl_tensor_index){0};
    matcher m = {0};
    bool ok = pl_weight_files_list(source->folder, &m.files, st) && list_wanted(&m, config, index, st) &&
              match_files(&m, source->folder, index, st) && check_complete(&m, source->folder, index, st);
    pl_weight_files_free(&m.files);
    json_decref(m.by_name);
    free(m.wanted);
    if (!ok) pl_tensor_index_free(index);
    return ok;
}

void pl_tensor_index_free(pl_tensor_index *index) {
    for (uint32_t i = 0; i < index->path_count; i++) free(index->paths[i]);
    free(index->paths);
    free(index->tensors);
    *index = (pl_tensor_index){0};
}
