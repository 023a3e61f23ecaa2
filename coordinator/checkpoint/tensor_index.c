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
    const pl_config *config;
    wanted_tensor *wanted; /* the embedding comes first */
    size_t wanted_count;
    json_t *by_name; /* from a name, with and without its prefix, to a place in `wanted` */
    pl_weight_files files;
    char head_name[128];
    pl_stored_tensor tied_head; /* the embedding under the head's name; PL_DTYPE_AUTO until found */
    size_t unused_count;
    char first_unused[128];
} matcher;

static bool list_wanted(matcher *m, pl_tensor_index *index, pl_status *st) {
    const pl_config *config = m->config;
    snprintf(m->head_name, sizeof m->head_name, "%s.weight", config->family->names[PL_HEAD]);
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
    PL_ASSERT(m->wanted[0].walk.tensor.role == PL_EMBEDDING);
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

static bool locate(const pl_tensor_index *index, uint32_t file, const pl_safetensors_entry *e,
                   const pl_tensor *t, pl_stored_tensor *stored, pl_status *st) {
    const char *path = index->paths[file];
    pl_dtype dtype = dtype_tagged(e->dtype);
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
    *stored = (pl_stored_tensor){.tensor = *t, .dtype = dtype, .file = file, .offset = e->offset};
    return true;
}

/* Older checkpoints store rotary tables and causal masks, which are not weights. */
static bool is_buffer(const char *name) {
    static const char *const buffers[] = {".rotary_emb.inv_freq", ".attn.bias", ".attn.masked_bias"};
    for (size_t i = 0; i < PL_COUNT(buffers); i++)
        if (pl_path_ends_with(name, buffers[i])) return true;
    return false;
}

static const char *after(const char *text, const char *start, size_t length) {
    return strncmp(text, start, length) == 0 ? text + length : NULL;
}

/* Whether a tensor belongs to the head, or to a layer that runs. */
static bool is_in_forward_pass(const pl_config *config, const char *name) {
    const pl_family *f = config->family;
    if (after(name, f->names[PL_HEAD], strlen(f->names[PL_HEAD]))) return true;
    const char *bare = after(name, f->prefix, strlen(f->prefix));
    const char *pattern = f->names[PL_ATTENTION_NORM];
    const char *layer = after(bare ? bare : name, pattern, strcspn(pattern, "%"));
    return layer && strtoull(layer, NULL, 10) < config->model.layers;
}

static void note_unused(matcher *m, const char *name) {
    if (m->unused_count++ == 0) snprintf(m->first_unused, sizeof m->first_unused, "%s", name);
}

static bool match_entry(matcher *m, pl_tensor_index *index, uint32_t file, const pl_safetensors_entry *e,
                        pl_status *st) {
    const json_t *place = json_object_get(m->by_name, e->name);
    if (place) {
        wanted_tensor *w = &m->wanted[json_integer_value(place)];
        if (w->found)
            return pl_fail(st, PL_INVALID, "%s holds a second copy of tensor %s; save the checkpoint again",
                           index->paths[file], w->walk.name);
        w->found = true;
        return locate(index, file, e, &w->walk.tensor, &index->tensors[index->tensor_count++], st);
    }
    if (strcmp(e->name, m->head_name) == 0)
        return locate(index, file, e, &m->wanted[0].walk.tensor, &m->tied_head, st);
    if (is_buffer(e->name)) return true;
    note_unused(m, e->name);
    return !is_in_forward_pass(m->config, e->name) ||
           pl_fail(st, PL_INVALID,
                   "%s holds tensor %.200s, which config.json does not describe, and leaving it out would "
                   "change the output; " SAME_MODEL,
                   index->paths[file], e->name);
}

static bool match_file(matcher *m, pl_tensor_index *index, uint32_t file, pl_status *st) {
    pl_safetensors contents;
    bool ok = pl_safetensors_read(index->paths[file], &contents, st);
    for (size_t i = 0; ok && i < contents.count; i++) {
        const pl_safetensors_entry *e = &contents.entries[i];
        const char *home = json_string_value(json_object_get(m->files.weight_map, e->name));
        if (home && strcmp(home, m->files.names[file]) != 0) continue; /* the index chose another copy */
        ok = match_entry(m, index, file, e, st);
    }
    pl_safetensors_free(&contents);
    return ok;
}

static int compare_places(const void *left, const void *right) {
    const pl_stored_tensor *a = left;
    const pl_stored_tensor *b = right;
    if (a->file != b->file) return a->file < b->file ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

/* Of two tied tensors, some tools save only the one whose name sorts first, which is the head. */
static void settle_tied_head(matcher *m, pl_tensor_index *index) {
    if (m->tied_head.dtype == PL_DTYPE_AUTO) return;
    if (m->wanted[0].found) {
        note_unused(m, m->head_name);
        return;
    }
    m->wanted[0].found = true;
    index->tensors[index->tensor_count++] = m->tied_head;
    qsort(index->tensors, index->tensor_count, sizeof *index->tensors, compare_places);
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
    settle_tied_head(m, index);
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
    matcher m = {.config = config};
    bool ok = pl_weight_files_list(source->folder, &m.files, st) && list_wanted(&m, index, st) &&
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
