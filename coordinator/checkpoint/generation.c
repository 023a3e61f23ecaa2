#include "coordinator/checkpoint/generation.h"

#include <math.h>

#include "common/base/json.h"
#include "common/base/size.h"
#include "coordinator/checkpoint/keys.h"
#include "coordinator/checkpoint/path.h"

#define MAX_FILE_BYTES (16 * PL_MIB)

bool pl_add_end_token(pl_config *c, int64_t id, pl_status *st) {
    if (id < 0 || id >= c->model.vocab) return true;
    for (uint32_t i = 0; i < c->end_token_count; i++)
        if (c->end_tokens[i] == id) return true;
    if (c->end_token_count == PL_MAX_END_TOKENS)
        return pl_fail(st, PL_INVALID, "the model has more than %d end tokens; shorten \"eos_token_id\"",
                       PL_MAX_END_TOKENS);
    c->end_tokens[c->end_token_count++] = (int32_t)id;
    return true;
}

static bool read_end_token(const json_t *value, pl_config *c, pl_status *st) {
    if (!pl_is_whole(value)) return pl_fail_key_type("eos_token_id", "a token id, or a list of them", st);
    return fabs(json_number_value(value)) > INT32_MAX ||
           pl_add_end_token(c, (int64_t)json_number_value(value), st);
}

static bool read_end_tokens(const json_t *settings, pl_config *c, pl_status *st) {
    const json_t *value = pl_key(settings, "eos_token_id");
    if (value && !json_is_array(value)) return read_end_token(value, c, st);
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!read_end_token(json_array_get(value, i), c, st)) return false;
    return true;
}

static bool read_default(const json_t *settings, const char *key, double least, double most, double *out,
                         pl_status *st) {
    const json_t *value = pl_key(settings, key);
    *out = value ? json_number_value(value) : NAN;
    return !value || (json_is_number(value) && *out >= least && *out <= most) ||
           pl_fail(st, PL_INVALID, "%s must be a number from %g to %g; correct it, or remove it", key, least,
                   most);
}

bool pl_generation_read(const json_t *settings, pl_config *c, pl_status *st) {
    pl_sampling_defaults *d = &c->sampling;
    return read_end_tokens(settings, c, st) &&
           read_default(settings, "temperature", 0, 1000, &d->temperature, st) &&
           read_default(settings, "top_p", 0, 1, &d->top_p, st) &&
           read_default(settings, "top_k", -1, 1e9, &d->top_k, st) &&
           read_default(settings, "min_p", 0, 1, &d->min_p, st) &&
           read_default(settings, "repetition_penalty", 0.001, 1000, &d->repetition_penalty, st) &&
           read_default(settings, "presence_penalty", -2, 2, &d->presence_penalty, st) &&
           read_default(settings, "frequency_penalty", -2, 2, &d->frequency_penalty, st) &&
           read_default(settings, "max_new_tokens", 0, 1e9, &d->max_new_tokens, st);
}

static bool read_model_end_tokens(const json_t *root, pl_config *c, pl_status *st) {
    return read_end_tokens(root, c, st) && read_end_tokens(pl_key(root, c->family->section), c, st);
}

static bool read_file(const char *path, bool (*reader)(const json_t *, pl_config *, pl_status *),
                      pl_config *c, pl_status *st) {
    json_t *root = pl_json_read_object(path, MAX_FILE_BYTES, st);
    if (!root) return false;
    bool ok = reader(root, c, st) || pl_while(st, "reading %s", path);
    json_decref(root);
    return ok;
}

bool pl_generation_read_folder(const pl_source *source, pl_config *c, pl_status *st) {
    char path[PATH_MAX];
    if (!read_file(source->config_path, read_model_end_tokens, c, st) ||
        !pl_path_format(path, st, "%s/generation_config.json", source->folder))
        return false;
    /* A configuration under another name stands alone: what lies beside it is not its own. */
    if (pl_path_ends_with(source->config_path, "/config.json") && pl_file_exists(path))
        return read_file(path, pl_generation_read, c, st);
    return pl_generation_read(NULL, c, st);
}
