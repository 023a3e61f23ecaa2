#include "coordinator/checkpoint/inventory.h"

#include <stdlib.h>

#include "common/base/buffer.h"
#include "common/base/log.h"
#include "common/base/size.h"
#include "coordinator/checkpoint/spellings.h"

/* An array that has no place in the model. */
typedef struct {
    const char *path, *name; /* NULL: there is none */
} stray;

struct pl_inventory {
    pl_config *config;
    const pl_source *source;
    json_t *names; /* holds what the entries and the strays point to */
    /* [layers, places in a layer]: each is NULL or [PL_PART_COUNT]. Roles outside the layers are under
     * layer 0. */
    pl_found_array **tensors;

    stray first_unknown;
    stray later_layers[PL_MAX_LAYERS]; /* an array of each layer beyond the config's */
    bool is_draft[PL_MAX_LAYERS];
    stray first_other_part;
    size_t other_part_count;
};

/* Each role has a place for its weight and one for its bias. Experts have no biases. */
static size_t places_in_layer(const pl_model *m) {
    return 2 * (size_t)PL_ROLE_COUNT + (size_t)m->experts * PL_EXPERT_ROLE_COUNT;
}

static pl_found_array **place_of(const pl_inventory *v, const pl_tensor *t) {
    size_t within = pl_is_expert_role(t->role)
                        ? 2 * (size_t)PL_ROLE_COUNT + (size_t)t->expert * PL_EXPERT_ROLE_COUNT +
                              (t->role - PL_EXPERT_GATE)
                        : 2 * (size_t)t->role + t->bias;
    return &v->tensors[t->layer * places_in_layer(&v->config->model) + within];
}

const pl_found_array *pl_inventory_find(const pl_inventory *v, const pl_tensor *t) {
    return *place_of(v, t);
}

/* The weights or codes of the tensor that is like `t` but for its role, or NULL. */
static const pl_found_array *weights_in_role(const pl_inventory *v, pl_tensor t, pl_role role) {
    t.role = role;
    const pl_found_array *found = *place_of(v, &t);
    return found && found[PL_CODES].path ? &found[PL_CODES] : NULL;
}

pl_inventory *pl_inventory_create(pl_config *config, const pl_source *source, pl_status *st) {
    pl_inventory *v = malloc(sizeof *v);
    if (v) {
        *v = (pl_inventory){.config = config, .source = source, .names = json_array()};
        v->tensors = calloc(config->model.layers * places_in_layer(&config->model), sizeof(pl_found_array *));
        if (v->names && v->tensors) return v;
    }
    pl_inventory_free(v);
    pl_fail_memory(st);
    return NULL;
}

void pl_inventory_free(pl_inventory *v) {
    if (!v) return;
    const pl_model *m = &v->config->model;
    for (size_t i = 0; v->tensors && i < m->layers * places_in_layer(m); i++) free(v->tensors[i]);
    free(v->tensors);
    json_decref(v->names);
    free(v);
}

static void note(stray *first, const pl_found_array *a) {
    if (!first->path) *first = (stray){a->path, a->entry.name};
}

static void note_unknown(pl_inventory *v, const pl_found_array *a, const char *suffix) {
    if (!pl_array_is_idle(v->config, suffix)) note(&v->first_unknown, a);
}

static bool keep(pl_inventory *v, const pl_tensor *t, pl_part part, const pl_found_array *a, pl_status *st) {
    pl_found_array **place = place_of(v, t);
    if (!*place) *place = calloc(PL_PART_COUNT, sizeof **place);
    if (!*place) return pl_fail_memory(st);
    pl_found_array *kept = &(*place)[part];
    if (kept->path)
        return pl_fail(st, PL_INVALID,
                       "%s holds tensor %.200s, a second copy of %.200s; save the checkpoint again", a->path,
                       a->entry.name, kept->entry.name);
    *kept = *a;
    return true;
}

/* Each expert's slice of a stack becomes an array of its own, called NAME[EXPERT]. */
static bool keep_stack(pl_inventory *v, pl_tensor t, pl_part part, const pl_found_array *stack,
                       pl_status *st) {
    const pl_entry *e = &stack->entry;
    uint32_t experts = v->config->model.experts;
    if (e->rank == 0 || e->rank > PL_COUNT(e->shape) || e->shape[0] != experts || e->bytes % experts != 0)
        return pl_fail(st, PL_INVALID, "%s: tensor %.200s is not a stack of %u experts; %s", stack->path,
                       e->name, experts, pl_mismatch_remedy(v->config));
    pl_found_array one = *stack;
    one.entry.rank--;
    memcpy(one.entry.shape, (uint64_t[]){e->shape[1], e->shape[2], 0}, sizeof one.entry.shape);
    one.entry.bytes /= experts;
    for (t.expert = 0; t.expert < experts; t.expert++, one.entry.offset += one.entry.bytes) {
        char name[256];
        snprintf(name, sizeof name, "%.200s[%u]", e->name, t.expert);
        json_t *copy = json_string_nocheck(name);
        if (json_array_append_new(v->names, copy) != 0) return pl_fail_memory(st);
        one.entry.name = json_string_value(copy);
        if (!keep(v, &t, part, &one, st)) return false;
    }
    return true;
}

/* False if the model has no such tensor. A head has a place even where it is tied. */
static bool tensor_named(const pl_inventory *v, const pl_name_meaning *n, const pl_entry *e, pl_tensor *t) {
    const pl_model *m = &v->config->model;
    bool bias = strcmp(n->suffix, "bias") == 0;
    bool gate_and_up =
        v->source->gguf && n->role == PL_UP && m->gated_mlp && e->shape[0] == 2 * (uint64_t)m->mlp_width;
    bool exists = pl_model_tensor(m, gate_and_up ? PL_GATE_UP : n->role, bias, t);
    t->layer = n->layer;
    t->expert = n->expert;
    return (exists || (n->role == PL_HEAD && !bias)) && n->expert < PL_MAX(m->experts, 1U);
}

static bool add_weight(pl_inventory *v, const pl_name_meaning *n, pl_found_array *a, pl_status *st) {
    pl_tensor t;
    pl_part part;
    a->suffix = pl_array_suffix(n->suffix, &part);
    if (a->suffix && tensor_named(v, n, &a->entry, &t))
        return n->stacked ? keep_stack(v, t, part, a, st) : keep(v, &t, part, a, st);
    note_unknown(v, a, n->suffix);
    return true;
}

static bool add_array(pl_inventory *v, pl_found_array *a, pl_status *st) {
    const pl_name_meaning n = pl_tensor_name_parse(v->config->family, v->source->gguf, a->entry.name);
    if (n.kind == PL_ADAPTER_NAME)
        return pl_fail(st, PL_INVALID, "%s holds tensor %.200s; " PL_MERGE_ADAPTER, a->path, a->entry.name);
    if (n.kind == PL_BUFFER_NAME) return true;
    if (n.kind == PL_OTHER_PART_NAME) {
        note(&v->first_other_part, a);
        v->other_part_count++;
    } else if (n.in_layer && n.layer >= v->config->model.layers && n.layer < PL_MAX_LAYERS) {
        note(&v->later_layers[n.layer], a);
        v->is_draft[n.layer] |= n.kind == PL_DRAFT_NAME;
    } else if (n.kind == PL_WEIGHT_NAME && n.layer < v->config->model.layers) {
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

/* As in transformers, a config that ties the head is believed unless both tensors are stored and differ. Some
 * tools save only the one whose name sorts first, which is the head. */
static bool settle_tied_head(pl_inventory *v, pl_status *st) {
    pl_found_array **embedding = place_of(v, &(pl_tensor){.role = PL_EMBEDDING}),
                   **head = place_of(v, &(pl_tensor){.role = PL_HEAD});
    bool *tied = &v->config->model.tied_head;
    if (!*tied || !*head) return true;
    if (!*embedding) {
        *embedding = *head;
        *head = NULL;
    }
    for (pl_part part = 0; part < PL_PART_COUNT && *head && *tied; part++)
        if (!pl_arrays_compare(&(*embedding)[part], &(*head)[part], tied, st)) return false;
    if (!*tied)
        pl_log(PL_INFO, "the head in %s differs from the embedding, so it is used and not tied",
               v->source->folder);
    return true;
}

/* The files say whether matrices are fused. Where they hold neither form, the family's own is expected. */
static bool is_expected(const pl_inventory *v, const pl_tensor *t) {
    pl_role fused = pl_fused_role(t->role);
    if (pl_first_part(fused) == fused) return true;
    bool has_part = false;
    for (pl_role part = pl_first_part(fused); part < fused; part++)
        has_part |= weights_in_role(v, *t, part) != NULL;
    bool is_fused = weights_in_role(v, *t, fused) || (!has_part && v->config->family->names[fused]);
    return is_fused == (t->role == fused);
}

typedef struct {
    size_t expected, missing;
    pl_tensor first_missing;
    const char *neighbour; /* the name of the last tensor before that one, or else of the first after it */
    stray first_double;    /* of a tensor that is there in its other form too */
} census;

static census take_census(const pl_inventory *v) {
    census c = {0};
    for (pl_tensor_walk w = {.model = &v->config->model}; pl_tensor_next(&w);) {
        const pl_found_array *found = *place_of(v, &w.tensor);
        if (!is_expected(v, &w.tensor)) {
            for (pl_part part = 0; found && part < PL_PART_COUNT; part++) note(&c.first_double, &found[part]);
            continue;
        }
        c.expected++;
        if (!found || !found[PL_CODES].path) {
            if (c.missing++ == 0) c.first_missing = w.tensor;
        } else if (c.missing == 0 || !c.neighbour) {
            c.neighbour = found[PL_CODES].entry.name;
        }
    }
    return c;
}

/* A name that the files do have shows at a glance how they are spelled, or what they hold instead. */
static bool fail_incomplete(const pl_inventory *v, const census *c, const pl_weight_files *files,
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
        const stray *s = &v->later_layers[layer];
        if (s->path && !v->is_draft[layer])
            return pl_fail(
                st, PL_INVALID, "%s holds tensor %.200s, so the model has %u layers, but \"%s\" is %u; %s",
                s->path, s->name, layer + 1, v->source->gguf ? "block_count" : v->config->family->keys.layers,
                v->config->model.layers, pl_mismatch_remedy(v->config));
    }
    return true;
}

bool pl_inventory_settle(pl_inventory *v, const pl_weight_files *files, pl_status *st) {
    if (!settle_tied_head(v, st)) return false;
    const census c = take_census(v);
    if (c.missing > 0) return fail_incomplete(v, &c, files, st);
    if (c.first_double.path)
        return pl_fail(
            st, PL_INVALID,
            "%s holds tensor %.200s, and the checkpoint has that matrix both fused and apart; save "
            "it again",
            c.first_double.path, c.first_double.name);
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
