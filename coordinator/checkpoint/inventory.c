#include "coordinator/checkpoint/inventory.h"

#include <stdlib.h>

#include "common/base/buffer.h"
#include "common/base/log.h"
#include "common/base/size.h"
#include "coordinator/checkpoint/spellings.h"

/* An array that has no place in the model. */
typedef struct {
    const char *path, *name; /* NULL: there is none */
} leftover;

struct pl_inventory {
    pl_config *config;
    const pl_source *source;
    json_t *names;            /* holds what the entries and the leftovers point to */
    pl_found_array **tensors; /* by pl_tensor_number: each is NULL or [PL_PART_COUNT] */
    size_t tensor_count;

    leftover first_unknown;
    leftover later_layers[PL_MAX_LAYERS]; /* an array of each layer beyond the config's */
    bool is_draft[PL_MAX_LAYERS];
    leftover first_other_part;
    size_t other_part_count;
};

static pl_found_array **slot_of(const pl_inventory *v, const pl_tensor *t) {
    return &v->tensors[pl_tensor_number(&v->config->model, t)];
}

const pl_found_array *pl_inventory_find(const pl_inventory *v, const pl_tensor *t) {
    return *slot_of(v, t);
}

/* Whether the files have the values or codes of the tensor that is like `t`, but has another role. */
static bool has_beside(const pl_inventory *v, const pl_tensor *t, pl_role role) {
    const pl_tensor other = pl_tensor_beside(&v->config->model, t, role);
    const pl_found_array *found = *slot_of(v, &other);
    return found && found[PL_CODES].path;
}

pl_inventory *pl_inventory_create(pl_config *config, const pl_source *source, pl_status *st) {
    pl_inventory *v = malloc(sizeof *v);
    if (v) {
        *v = (pl_inventory){.config = config,
                            .source = source,
                            .names = json_array(),
                            .tensor_count = pl_tensor_number_count(&config->model)};
        v->tensors = calloc(v->tensor_count, sizeof(pl_found_array *));
        if (v->names && v->tensors) return v;
    }
    pl_inventory_free(v);
    pl_fail_memory(st);
    return NULL;
}

void pl_inventory_free(pl_inventory *v) {
    if (!v) return;
    for (size_t i = 0; v->tensors && i < v->tensor_count; i++) free(v->tensors[i]);
    free(v->tensors);
    json_decref(v->names);
    free(v);
}

static void keep_first(leftover *first, const pl_found_array *a) {
    if (!first->path) *first = (leftover){a->path, a->entry.name};
}

static void note_unknown(pl_inventory *v, const pl_found_array *a, const char *suffix) {
    if (!pl_array_is_ignored(v->config, suffix)) keep_first(&v->first_unknown, a);
}

static bool store(pl_inventory *v, const pl_tensor *t, pl_part part, const pl_found_array *a, pl_status *st) {
    pl_found_array **slot = slot_of(v, t);
    if (!*slot) *slot = calloc(PL_PART_COUNT, sizeof **slot);
    if (!*slot) return pl_fail_memory(st);
    pl_found_array *kept = &(*slot)[part];
    if (kept->path)
        return pl_fail(st, PL_INVALID,
                       "%s holds tensor %.200s, a second copy of %.200s; save the checkpoint again", a->path,
                       a->entry.name, kept->entry.name);
    *kept = *a;
    return true;
}

/* Each expert's slice of a stack becomes an array of its own, called NAME[EXPERT]. ModelOpt gives a whole
 * stack one scale. */
static bool store_stack(pl_inventory *v, pl_tensor t, pl_part part, const pl_found_array *stack,
                        pl_status *st) {
    const pl_entry *e = &stack->entry;
    uint32_t experts = t.stack_size;
    bool is_shared = e->rank == 0 && (part == PL_SCALES || part == PL_TENSOR_SCALES);
    if (!is_shared &&
        (e->rank == 0 || e->rank > PL_COUNT(e->shape) || e->shape[0] != experts || e->bytes % experts != 0))
        return pl_fail(st, PL_INVALID, "%s: tensor %.200s is not a stack of %u experts; %s", stack->path,
                       e->name, experts, pl_mismatch_remedy(v->config));
    pl_found_array one = *stack;
    one.from_stack = true;
    if (!is_shared) {
        one.entry.rank--;
        memcpy(one.entry.shape, (uint64_t[]){e->shape[1], e->shape[2], e->shape[3], 0},
               sizeof one.entry.shape);
        one.entry.bytes /= experts;
    }
    for (t.expert = 0; t.expert < experts; t.expert++, one.entry.offset += is_shared ? 0 : one.entry.bytes) {
        char name[256];
        snprintf(name, sizeof name, "%.200s[%u]", e->name, t.expert);
        json_t *copy = json_string_nocheck(name);
        if (json_array_append_new(v->names, copy) != 0) return pl_fail_memory(st);
        one.entry.name = json_string_value(copy);
        if (!store(v, &t, part, &one, st)) return false;
    }
    return true;
}

/* GGUF calls gate and up together by the name of up alone, so only the shape tells them apart. */
static pl_tensor tensor_of(const pl_inventory *v, const pl_tensor *named, const pl_entry *e) {
    const pl_model *m = &v->config->model;
    bool may_be_fused =
        v->source->gguf && named->role == PL_UP && m->weights[named->weight].fused_role != PL_NO_ROLE;
    return may_be_fused && e->shape[0] == 2 * (uint64_t)named->rows ? pl_tensor_beside(m, named, PL_GATE_UP)
                                                                    : *named;
}

/* Scales that were calibrated for another kind of cache say nothing about an fp8 one. A projection's
 * output_scale is the cache's only in a checkpoint that declares such a cache, as the first ones did. */
static bool add_cache_scales(pl_inventory *v, const pl_name_meaning *n, pl_found_array *a, pl_status *st) {
    pl_cache_scheme scheme = v->config->scheme.cache;
    if (scheme == PL_OTHER_CACHE_SCHEME) return true;
    if (scheme == PL_NO_CACHE_SCHEME && strstr(a->entry.name, ".output_scale")) {
        note_unknown(v, a, "output_scale");
    } else if (strcmp(n->suffix, "weight") != 0) {
        keep_first(&v->first_unknown, a);
    } else {
        return store(v, &n->tensor, PL_CODES, a, st);
    }
    return true;
}

static bool add_weight(pl_inventory *v, const pl_name_meaning *n, pl_found_array *a, pl_status *st) {
    if (v->config->model.weights[n->tensor.weight].scales_cache) return add_cache_scales(v, n, a, st);
    pl_part part;
    const pl_tensor t = tensor_of(v, &n->tensor, &a->entry);
    a->suffix = pl_array_suffix(n->suffix, &part);
    if (a->suffix) return n->is_whole_stack ? store_stack(v, t, part, a, st) : store(v, &t, part, a, st);
    note_unknown(v, a, n->suffix);
    return true;
}

static bool add_array(pl_inventory *v, pl_found_array *a, pl_status *st) {
    const pl_name_meaning n =
        pl_tensor_name_parse(v->config->family, &v->config->model, v->source->gguf, a->entry.name);
    if (n.kind == PL_ADAPTER_NAME)
        return pl_fail(st, PL_INVALID, "%s holds tensor %.200s; " PL_MERGE_ADAPTER, a->path, a->entry.name);
    if (n.kind == PL_BUFFER_NAME) return true;
    if (n.kind == PL_OTHER_PART_NAME) {
        keep_first(&v->first_other_part, a);
        v->other_part_count++;
    } else if (n.in_layer && n.layer >= v->config->model.layer_count && n.layer < PL_MAX_LAYERS) {
        keep_first(&v->later_layers[n.layer], a);
        v->is_draft[n.layer] |= n.kind == PL_DRAFT_NAME;
    } else if (n.kind == PL_WEIGHT_NAME) {
        return add_weight(v, &n, a, st);
    } else {
        const char *dot = strrchr(a->entry.name, '.');
        note_unknown(v, a, dot ? dot + 1 : "");
    }
    return true;
}

bool pl_inventory_add_file(pl_inventory *v, const char *path, uint32_t file, const pl_weight_files *files,
                           pl_status *st) {
    pl_contents contents;
    bool ok = pl_contents_read(path, &contents, st) &&
              (json_array_append(v->names, contents.names) == 0 || pl_fail_memory(st));
    for (size_t i = 0; ok && i < contents.count; i++) {
        const pl_entry *e = &contents.entries[i];
        const char *chosen = json_string_value(json_object_get(files->weight_map, e->name));
        if (chosen && strcmp(chosen, files->names[file]) != 0) continue; /* the index chose another copy */
        ok = add_array(v, &(pl_found_array){.path = path, .file = file, .entry = *e}, st);
    }
    pl_contents_free(&contents);
    return ok;
}

static pl_found_array **slot_in_role(const pl_inventory *v, uint32_t layer, pl_role role) {
    const pl_tensor t = pl_tensor_beside(&v->config->model, &(pl_tensor){.layer = layer}, role);
    return slot_of(v, &t);
}

/* As in transformers, a config that ties the head is believed unless both tensors are stored and differ. Some
 * tools save only the one whose name sorts first, which is the head. */
static bool resolve_tied_head(pl_inventory *v, pl_status *st) {
    pl_config *config = v->config;
    pl_found_array **embedding = slot_in_role(v, PL_EMBEDDING_LAYER, PL_EMBEDDING);
    pl_found_array **head = slot_in_role(v, PL_HEAD_LAYER, PL_HEAD);
    bool *tied = &config->hparams.tied_head;
    if (!*tied || !*head) return true;
    if (!*embedding) {
        *embedding = *head;
        *head = NULL;
    }
    for (pl_part part = 0; part < PL_PART_COUNT && *head && *tied; part++)
        if (!pl_arrays_compare(&(*embedding)[part], &(*head)[part], tied, st)) return false;
    if (*tied) return true;
    pl_log(PL_INFO, "the head in %s differs from the embedding, so it is used and not tied",
           v->source->folder);
    pl_model_build(&config->hparams, &config->model); /* the tensors keep their numbers */
    return true;
}

/* The files say whether matrices are fused. Where they hold neither form, the family's own is expected. */
static bool is_expected(const pl_inventory *v, const pl_tensor *t) {
    const pl_weight *weights = v->config->model.weights;
    pl_role role = weights[t->weight].fused_role;
    if (role == PL_NO_ROLE) return true;
    const pl_tensor fused = pl_tensor_beside(&v->config->model, t, role);
    bool has_part = false;
    for (uint32_t i = 0; i < fused.weight_count; i++)
        has_part |= has_beside(v, t, weights[fused.weight + i].role);
    bool is_fused = has_beside(v, t, role) || (!has_part && v->config->family->names[role]);
    return is_fused == (t->role == role);
}

typedef struct {
    size_t expected, missing;
    pl_tensor first_missing;
    const char *neighbour;    /* the name of the last tensor before that one, or else of the first after it */
    leftover first_duplicate; /* an array of a matrix that is stored both fused and apart */
} coverage;

static coverage measure_coverage(const pl_inventory *v) {
    coverage c = {0};
    for (pl_tensor_walk w = {.model = &v->config->model}; pl_tensor_next(&w);) {
        const pl_found_array *found = *slot_of(v, &w.tensor);
        if (!is_expected(v, &w.tensor)) {
            for (pl_part part = 0; found && part < PL_PART_COUNT; part++)
                keep_first(&c.first_duplicate, &found[part]);
            continue;
        }
        if (v->config->model.weights[w.tensor.weight].scales_cache) continue; /* they may be absent */
        c.expected++;
        if (!found || !found[PL_CODES].path) {
            if (c.missing++ == 0) c.first_missing = w.tensor;
        } else if (c.missing == 0 || !c.neighbour) {
            c.neighbour = found[PL_CODES].entry.name;
        }
    }
    return c;
}

/* The message also quotes a name that the files do have, to show their spelling or their contents. */
static bool fail_incomplete(const pl_inventory *v, const coverage *c, const pl_weight_files *files,
                            pl_status *st) {
    const pl_source *source = v->source;
    const pl_usual_name name = pl_tensor_usual_name(v->config->family, source->gguf, &c->first_missing);
    const char *listed = json_string_value(json_object_get(files->weight_map, name.text));
    const char *present = v->first_unknown.name ? v->first_unknown.name
                          : c->neighbour        ? c->neighbour
                                                : v->first_other_part.name;
    pl_buffer file = {0};
    if (source->gguf) {
        pl_buffer_append_text(&file, source->config_path);
    } else {
        pl_buffer_printf(&file, "%s/%s", source->folder, listed ? listed : files->entry_point);
    }
    pl_fail(st, PL_INVALID, "%s lacks tensor %s (%zu of %zu are missing)%s%.200s; %s", pl_buffer_text(&file),
            name.text, c->missing, c->expected, present ? ", though the checkpoint has " : "",
            present ? present : "", pl_mismatch_remedy(v->config));
    pl_buffer_free(&file);
    return false;
}

static bool check_later_layers(const pl_inventory *v, pl_status *st) {
    for (uint32_t layer = PL_MAX_LAYERS; layer-- > 0;) {
        const leftover *s = &v->later_layers[layer];
        if (s->path && !v->is_draft[layer])
            return pl_fail(
                st, PL_INVALID, "%s holds tensor %.200s, so the model has %u layers, but \"%s\" is %u; %s",
                s->path, s->name, layer + 1, v->source->gguf ? "block_count" : v->config->family->keys.layers,
                v->config->model.layer_count, pl_mismatch_remedy(v->config));
    }
    return true;
}

bool pl_inventory_finish(pl_inventory *v, const pl_weight_files *files, pl_status *st) {
    if (!resolve_tied_head(v, st)) return false;
    const coverage c = measure_coverage(v);
    if (c.missing > 0) return fail_incomplete(v, &c, files, st);
    if (c.first_duplicate.path)
        return pl_fail(
            st, PL_INVALID,
            "%s holds tensor %.200s, and the checkpoint has that matrix both fused and apart; save "
            "it again",
            c.first_duplicate.path, c.first_duplicate.name);
    if (!check_later_layers(v, st)) return false;
    if (v->first_unknown.path)
        return pl_fail(st, PL_INVALID,
                       "%s holds tensor %.200s, which %s does not describe, and leaving it out could change "
                       "the output; %s",
                       v->first_unknown.path, v->first_unknown.name, pl_config_title(v->config),
                       pl_mismatch_remedy(v->config));
    if (v->other_part_count > 0)
        pl_log(PL_INFO, "passing over %zu tensor%s that text does not go through, such as %.200s",
               v->other_part_count, v->other_part_count == 1 ? "" : "s", v->first_other_part.name);
    return true;
}
