/* tensor_index.c: matches the arrays in a checkpoint's files with the tensors that the model needs. One
 * header is in memory at a time, and each array costs one look-up by name. */
#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/size.h"
#include "coordinator/checkpoint/arrays.h"
#include "coordinator/checkpoint/gguf.h"
#include "coordinator/checkpoint/path.h"
#include "coordinator/checkpoint/weight_files.h"

#define NAME_BYTES sizeof((pl_tensor_walk){0}.name)

typedef struct {
    pl_tensor tensor;
    char name[NAME_BYTES];
    pl_found_array found[PL_PART_COUNT];
} wanted_tensor;

typedef struct {
    pl_config *config;
    bool gguf;
    wanted_tensor *wanted; /* the embedding comes first. After all comes the same under the head's name */
    size_t wanted_count;
    json_t *by_name; /* from a name, with and without its prefix, to a place in `wanted` */
    pl_weight_files files;
    size_t unused_count;
    char first_unused[128];
} matcher;

static bool want(matcher *m, size_t place, const pl_tensor *t, const char *name, size_t prefix_length) {
    wanted_tensor *w = &m->wanted[place];
    w->tensor = *t;
    snprintf(w->name, sizeof w->name, "%s", name);
    if (m->gguf) pl_gguf_tensor_name(t, w->name, sizeof w->name);
    w->tensor.transposed &= !m->gguf;
    return json_object_set_new(m->by_name, w->name, json_integer((json_int_t)place)) == 0 &&
           (m->gguf ||
            json_object_set_new(m->by_name, w->name + prefix_length, json_integer((json_int_t)place)) == 0);
}

static bool list_wanted(matcher *m, pl_status *st) {
    const pl_family *family = m->config->family;
    const pl_tensor_walk start = {.family = family, .model = &m->config->model};
    size_t count = 0;
    for (pl_tensor_walk w = start; pl_tensor_next(&w);) count++;
    m->wanted = calloc(count + 1, sizeof *m->wanted);
    m->by_name = json_object();
    bool ok = m->wanted && m->by_name;
    for (pl_tensor_walk w = start; ok && pl_tensor_next(&w); m->wanted_count++)
        ok = want(m, m->wanted_count, &w.tensor, w.name,
                  w.tensor.role == PL_HEAD ? 0 : strlen(family->prefix));
    if (!ok) return pl_fail_memory(st);
    PL_ASSERT(m->wanted[0].tensor.role == PL_EMBEDDING);
    char head[NAME_BYTES];
    snprintf(head, sizeof head, "%s.weight", family->names[PL_HEAD]);
    return m->gguf || !m->config->model.tied_head || want(m, count, &m->wanted[0].tensor, head, 0) ||
           pl_fail_memory(st);
}

/* Rotary tables and causal masks are not weights. */
static bool is_buffer(const char *name) {
    static const char *const buffers[] = {"_emb.inv_freq",
                                          ".attn.bias",
                                          ".attn.masked_bias",
                                          "rope_freqs.weight",
                                          "rope_factors_short.weight",
                                          "rope_factors_long.weight"};
    for (size_t i = 0; i < PL_COUNT(buffers); i++)
        if (pl_path_ends_with(name, buffers[i])) return true;
    return false;
}

static const char *after(const char *text, const char *start, size_t length) {
    return strncmp(text, start, length) == 0 ? text + length : NULL;
}

/* Whether a tensor belongs to the head, or to a layer that runs. */
static bool is_in_forward_pass(const matcher *m, const char *name) {
    const pl_family *f = m->config->family;
    if (m->gguf || after(name, f->names[PL_HEAD], strlen(f->names[PL_HEAD]))) return true;
    const char *bare = after(name, f->prefix, strlen(f->prefix));
    const char *layer = after(bare ? bare : name, f->layer_prefix, strlen(f->layer_prefix));
    return layer && strtoull(layer, NULL, 10) < m->config->model.layers;
}

static void note_unused(matcher *m, const char *name) {
    if (m->unused_count++ == 0) snprintf(m->first_unused, sizeof m->first_unused, "%s", name);
}

/* A quantised matrix's arrays are known by the name that its weights would have had. */
static wanted_tensor *owner_of(const matcher *m, const char *name, const char *suffix) {
    char own[NAME_BYTES + 1];
    snprintf(own, sizeof own, "%.*s%s", (int)(suffix - name), name,
             strcmp(suffix, "bias") == 0 ? "bias" : "weight");
    const json_t *place = json_object_get(m->by_name, own);
    return place ? &m->wanted[json_integer_value(place)] : NULL;
}

static bool match_entry(matcher *m, const char *path, uint32_t file, const pl_entry *e, pl_status *st) {
    const char *dot = strrchr(e->name, '.'), *suffix = dot ? dot + 1 : e->name;
    pl_part part;
    const char *known = pl_array_suffix(suffix, &part);
    wanted_tensor *w = known ? owner_of(m, e->name, suffix) : NULL;
    if (w && w->found[part].path)
        return pl_fail(st, PL_INVALID, "%s holds a second copy of tensor %s; save the checkpoint again", path,
                       part == PL_CODES ? w->name : e->name);
    if (w) {
        w->found[part] = (pl_found_array){path, known, file, *e};
        w->found[part].entry.name = NULL;
    }
    if (w || is_buffer(e->name) || pl_array_is_idle(m->config, suffix)) return true;
    note_unused(m, e->name);
    return !is_in_forward_pass(m, e->name) ||
           pl_fail(st, PL_INVALID,
                   "%s holds tensor %.200s, which config.json does not describe, and leaving it out would "
                   "change the output; " PL_SAME_MODEL,
                   path, e->name);
}

/* GGUF stacks a layer's experts in one tensor. */
static bool match_experts(matcher *m, const char *path, uint32_t file, const pl_entry *e, pl_status *st) {
    uint32_t experts = m->config->model.experts;
    if (e->rank != 3 || e->shape[0] != experts)
        return pl_fail(st, PL_INVALID,
                       "%s: tensor %.200s is not a stack of %u experts; convert the model again", path,
                       e->name, experts);
    char name[NAME_BYTES];
    pl_entry one = *e;
    one.name = name;
    one.rank = 2;
    memmove(one.shape, one.shape + 1, 2 * sizeof *one.shape);
    one.bytes /= experts;
    for (uint32_t expert = 0; expert < experts; expert++, one.offset += one.bytes) {
        snprintf(name, sizeof name, "%.*s[%u].weight", (int)PL_MIN(strlen(e->name) - strlen(".weight"), 100U),
                 e->name, expert);
        if (!match_entry(m, path, file, &one, st)) return false;
    }
    return true;
}

static bool match_file(matcher *m, const char *path, uint32_t file, pl_status *st) {
    pl_contents contents;
    bool ok = pl_contents_read(path, &contents, st);
    for (size_t i = 0; ok && i < contents.count; i++) {
        const pl_entry *e = &contents.entries[i];
        const char *home = json_string_value(json_object_get(m->files.weight_map, e->name));
        if (home && strcmp(home, m->files.names[file]) != 0) continue; /* the index chose another copy */
        bool stacked = m->gguf && m->config->model.experts > 0 && pl_path_ends_with(e->name, "_exps.weight");
        ok = (stacked ? match_experts : match_entry)(m, path, file, e, st);
    }
    pl_contents_free(&contents);
    return ok;
}

static bool list_paths(matcher *m, const pl_source *source, pl_tensor_index *index, pl_status *st) {
    index->paths = json_array();
    if (m->gguf) return pl_gguf_paths(source->config_path, index->paths, st);
    if (!pl_weight_files_list(source->folder, &m->files, st)) return false;
    for (size_t file = 0; file < m->files.count; file++) {
        char path[PATH_MAX];
        if (!pl_path_format(path, st, "%s/%s", source->folder, m->files.names[file])) return false;
        if (json_array_append_new(index->paths, json_string_nocheck(path)) != 0) return pl_fail_memory(st);
    }
    return true;
}

/* Of two tied tensors, some tools save only the one whose name sorts first, which is the head. */
static void settle_tied_head(matcher *m) {
    wanted_tensor *embedding = &m->wanted[0], *head = &m->wanted[m->wanted_count];
    if (!head->found[PL_CODES].path) return;
    if (!embedding->found[PL_CODES].path) {
        *embedding = *head;
    } else if (embedding->found[PL_CODES].entry.offset !=
               head->found[PL_CODES].entry.offset) { /* PyTorch saves one */
        note_unused(m, head->name);
    }
}

static bool check_complete(const matcher *m, const pl_source *source, pl_status *st) {
    const char *name = NULL;
    size_t missing = 0;
    for (size_t i = 0; i < m->wanted_count; i++)
        if (!m->wanted[i].found[PL_CODES].path && missing++ == 0) name = m->wanted[i].name;
    if (!name) {
        if (m->unused_count)
            pl_log(PL_WARNING, "config.json has no use for %zu of the tensors in %s, such as %s",
                   m->unused_count, source->folder, m->first_unused);
        return true;
    }
    if (m->gguf)
        return pl_fail(st, PL_INVALID, "%s lacks tensor %s (%zu of %zu are missing); convert the model again",
                       source->config_path, name, missing, m->wanted_count);
    const char *home = json_string_value(json_object_get(m->files.weight_map, name));
    return pl_fail(st, PL_INVALID, "%s/%s lacks tensor %s (%zu of %zu are missing); " PL_SAME_MODEL,
                   source->folder, home ? home : m->files.entry_point, name, missing, m->wanted_count);
}

/* Gate and up share a matrix, and so do a layer's experts. */
static bool suits_its_matrix(const pl_config *c, const pl_tensor *t, pl_coding coding) {
    bool follows_gate = t->role == PL_EXPERT_UP || (t->role == PL_UP && c->model.gated_mlp);
    return t->vector || (!follows_gate && t->expert == 0) ||
           pl_same_coding(coding, pl_coding_of(&c->codings, t->layer, follows_gate ? t->role - 1 : t->role));
}

static bool add_arrays(matcher *m, const wanted_tensor *w, pl_tensor_index *index, pl_status *st) {
    const pl_tensor *t = &w->tensor;
    char stem[NAME_BYTES];
    snprintf(stem, sizeof stem, "%.*s", (int)(strrchr(w->name, '.') - w->name), w->name);
    pl_storage storages[PL_PART_COUNT];
    pl_coding coding;
    pl_codings *codings = &m->config->codings;
    if (!pl_arrays_resolve(m->config, t, stem, w->found, storages, &coding, st)) return false;
    if (!suits_its_matrix(m->config, t, coding))
        return pl_fail(st, PL_INVALID,
                       "%s: %s is not quantised as its layer's gate or other experts are, which is not "
                       "supported; use a plainer checkpoint",
                       w->found[PL_CODES].path, stem);
    if (!t->vector && !pl_codings_set(codings, t->layer, t->role, coding, st)) return false;
    for (pl_part part = 0; part < PL_PART_COUNT; part++) {
        const pl_found_array *a = &w->found[part];
        if (storages[part].element_bytes == 0) continue;
        pl_stored_array *array = &index->arrays[index->array_count++];
        *array = (pl_stored_array){*t, storages[part], a->file, a->entry.offset, ""};
        snprintf(array->name, sizeof array->name, "%.100s.%.20s", stem, a->suffix);
    }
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

static bool list_arrays(matcher *m, pl_tensor_index *index, pl_status *st) {
    size_t count = 1;
    for (size_t i = 0; i < m->wanted_count; i++)
        for (pl_part part = 0; part < PL_PART_COUNT; part++) count += m->wanted[i].found[part].path != NULL;
    index->arrays = calloc(count, sizeof *index->arrays);
    if (!index->arrays) return pl_fail_memory(st);
    m->config->codings = (pl_codings){0};
    for (size_t i = 0; i < m->wanted_count; i++)
        if (!add_arrays(m, &m->wanted[i], index, st)) return false;
    qsort(index->arrays, index->array_count, sizeof *index->arrays, in_reading_order);
    return true;
}

/* Beside quantised matrices, it is the type of what was left dense. If nothing was, float16 rounds them
 * least. */
static pl_dtype commonest_dtype(const pl_tensor_index *index, pl_dtype stated) {
    size_t values[PL_INT8] = {0};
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
    matcher m = {.config = config, .gguf = source->gguf};
    bool ok = list_paths(&m, source, index, st) && list_wanted(&m, st);
    for (uint32_t file = 0; ok && file < json_array_size(index->paths); file++)
        ok = match_file(&m, pl_tensor_index_path(index, file), file, st);
    if (ok) settle_tied_head(&m);
    ok = ok && check_complete(&m, source, st) && list_arrays(&m, index, st);
    if (ok) config->stored_dtype = commonest_dtype(index, config->stored_dtype);
    pl_weight_files_free(&m.files);
    json_decref(m.by_name);
    free(m.wanted);
    if (!ok) pl_tensor_index_free(index);
    return ok;
}

void pl_tensor_index_free(pl_tensor_index *index) {
    json_decref(index->paths);
    free(index->arrays);
    *index = (pl_tensor_index){0};
}
