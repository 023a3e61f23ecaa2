#include "coordinator/checkpoint/estimate.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fnmatch.h>
#include <pcre2.h>
#include <stdio.h>
#include <stdlib.h>

#include "coordinator/checkpoint/spellings.h"

/* These bound the time that a hostile file can take. Whole names do not count. */
#define MOST_PATTERNS 1024
#define MOST_MATCH_STEPS 4096

typedef struct {
    uint32_t layer, weight;
    pl_usual_name names[2]; /* of its module; the second is an expert's own, or empty */
    pl_coding coding;
} matrix;

struct pl_estimate {
    const pl_config *config;
    uint32_t patterns; /* that have been tried on every name */
    size_t count;
    matrix matrices[]; /* of a stack, only the first */
};

/* A tool makes a module of each expert, even if they were published as a stack. */
static void name_matrix(const pl_config *c, const pl_weight *w, matrix *m) {
    const bool fused = w->fused_role != PL_NO_ROLE && c->family->names[w->fused_role];
    const pl_tensor t = {.role = fused ? w->fused_role : w->role, .layer = m->layer};
    m->names[0] = pl_tensor_usual_name(c->family, false, &t);
    char *name = m->names[0].text, *suffix = strrchr(name, '.');
    if (suffix) *suffix = '\0';
    const char *experts = w->stacked ? strstr(name, "experts.") : NULL;
    if (!experts) return;
    const char *part = w->role == PL_EXPERT_GATE ? "gate" : w->role == PL_EXPERT_UP ? "up" : "down";
    snprintf(m->names[1].text, sizeof m->names[1].text, "%.*sexperts.0.%s_proj", (int)(experts - name), name,
             part);
}

/* Returns the number of matrices, and describes them unless `matrices` is NULL. */
static size_t list_matrices(const pl_config *c, matrix *matrices) {
    size_t count = 0;
    for (pl_tensor_walk w = {.model = &c->model}; pl_tensor_next(&w);) {
        const pl_tensor *t = &w.tensor;
        const pl_weight *weight = &c->model.weights[t->weight];
        if (t->bias || t->expert > 0 || t->role != weight->role || !pl_is_quantisable(weight)) continue;
        if (t->layer == PL_EMBEDDING_LAYER) continue;
        if (matrices) {
            matrices[count] = (matrix){.layer = t->layer, .weight = t->weight};
            name_matrix(c, weight, &matrices[count]);
        }
        count++;
    }
    return count;
}

pl_estimate *pl_estimate_create(const pl_config *config, pl_status *st) {
    size_t count = list_matrices(config, NULL);
    pl_estimate *e = malloc(sizeof *e + count * sizeof(matrix));
    if (!e) {
        pl_fail_memory(st);
        return NULL;
    }
    *e = (pl_estimate){.config = config, .count = count};
    list_matrices(config, e->matrices);
    return e;
}

void pl_estimate_layers(pl_estimate *e, pl_coding coding) {
    for (matrix *m = e->matrices; m < e->matrices + e->count; m++)
        if (!pl_is_outer_layer(m->layer)) m->coding = coding;
}

void pl_estimate_experts(pl_estimate *e, pl_coding coding) {
    for (matrix *m = e->matrices; m < e->matrices + e->count; m++)
        if (e->config->model.weights[m->weight].stacked) m->coding = coding;
}

/* Takes a module's whole name, in any spelling that a checkpoint may use. False if it is not one. */
static bool set_by_name(pl_estimate *e, const char *module, pl_coding coding) {
    const pl_name_meaning n = pl_tensor_name_parse(e->config->family, &e->config->model, false, module);
    if (n.kind != PL_WEIGHT_NAME) return n.kind == PL_OTHER_PART_NAME;
    if (strcmp(n.suffix, "weight") != 0) return false;
    const pl_tensor *t = &n.tensor;
    for (matrix *m = e->matrices; m < e->matrices + e->count; m++)
        if (m->layer == t->layer && m->weight >= t->weight && m->weight < t->weight + t->weight_count)
            m->coding = coding;
    return true;
}

/* As a path, of which fnmatch can take the leading folders. */
static pl_usual_name as_path(const char *name) {
    pl_usual_name path;
    snprintf(path.text, sizeof path.text, "%s", name);
    for (char *dot = path.text; (dot = strchr(dot, '.'));) *dot = '/';
    return path;
}

static bool has_words(const char *name, const char *glob) {
    const pl_usual_name path = as_path(name);
    for (const char *word = path.text; word && *word; word = strchr(word + 1, '/'))
        if (fnmatch(glob, word + (*word == '/'), FNM_LEADING_DIR) == 0) return true;
    return false;
}

/* What holds the layers depends on the class that the tool loaded, so that part of the glob is left out. */
static void set_by_glob(pl_estimate *e, const char *glob, pl_coding coding) {
    static const char *const containers[] = {"model.", "language_model.", "model.", "backbone."};
    for (size_t i = 0; i < PL_COUNT(containers); i++)
        if (strncmp(glob, containers[i], strlen(containers[i])) == 0) glob += strlen(containers[i]);
    const pl_usual_name path = as_path(glob);
    for (matrix *m = e->matrices; m < e->matrices + e->count; m++)
        if (has_words(m->names[0].text, path.text) || has_words(m->names[1].text, path.text))
            m->coding = coding;
}

/* An expression that is malformed or too slow names nothing more. */
static void set_by_expression(pl_estimate *e, const char *expression, uint32_t options, pl_coding coding) {
    int result = 0;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)expression, PCRE2_ZERO_TERMINATED, options, &result, &(size_t){0}, NULL);
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    pcre2_match_context *limits = pcre2_match_context_create(NULL);
    bool usable = code && match && limits && pcre2_set_match_limit(limits, MOST_MATCH_STEPS) == 0;
    for (size_t i = 0; usable && i < 2 * e->count; i++) {
        const char *name = e->matrices[i / 2].names[i % 2].text;
        if (!*name) continue;
        result = pcre2_match(code, (PCRE2_SPTR)name, PCRE2_ZERO_TERMINATED, 0, 0, match, limits);
        if (result >= 0) e->matrices[i / 2].coding = coding;
        usable = result >= PCRE2_ERROR_NOMATCH;
    }
    pcre2_match_context_free(limits);
    pcre2_match_data_free(match);
    pcre2_code_free(code);
}

/* A list may name each of 50,000 experts' matrices, and the first expert's stand for all. */
static bool names_later_expert(const char *pattern) {
    const char *experts = strstr(pattern, ".experts.");
    const char *number = experts ? experts + strlen(".experts.") : "";
    return *number >= '1' && *number <= '9';
}

void pl_estimate_named(pl_estimate *e, const char *pattern, pl_coding coding) {
    const bool marked = strncmp(pattern, "re:", strlen("re:")) == 0;
    const bool is_expression = marked || strpbrk(pattern, "\\()|^$+") || strncmp(pattern, ".*", 2) == 0;
    if (!is_expression && (names_later_expert(pattern) || set_by_name(e, pattern, coding))) return;
    if (e->patterns == MOST_PATTERNS) return;
    e->patterns++;
    if (is_expression) {
        set_by_expression(e, marked ? pattern + strlen("re:") : pattern, marked ? PCRE2_ANCHORED : 0, coding);
    } else {
        set_by_glob(e, pattern, coding);
    }
}

/* Matrices beyond the number of kinds that a model may have stay dense. */
void pl_estimate_finish(pl_estimate *e, pl_codings *codings) {
    for (const matrix *m = e->matrices; m < e->matrices + e->count; m++) {
        const uint32_t cols = e->config->model.weights[m->weight].cols;
        pl_coding c = m->coding;
        if (!c.bits) continue;
        if (c.group == 0 || c.group > cols) c.group = cols;
        if (c.form == PL_FLOAT8) c.scale_dtype = pl_fp8_scale_dtype(c.scale_dtype == PL_E8M0, c.group, cols);
        const pl_tensor t = {.layer = m->layer, .weight = m->weight, .weight_count = 1};
        pl_codings_set(codings, &t, c, &(pl_status){0});
    }
    free(e);
}
