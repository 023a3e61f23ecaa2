#include "coordinator/checkpoint/config_refusals.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "coordinator/checkpoint/keys.h"
#include "coordinator/util/json_number.h"

static bool fail_setting(const json_t *root, const char *key, const char *supported, pl_status *st) {
    char *value = json_dumps(json_object_get(root, key), JSON_ENCODE_ANY);
    pl_fail(st, PL_INVALID, "\"%s\": %.60s is not supported; use a model in which it is %s", key,
            value ? value : "null", supported);
    free(value);
    return false;
}

static bool check_is_one(const json_t *root, const char *key, pl_status *st) {
    const json_t *value = pl_key(root, key);
    return !value || json_is_true(value) || json_number_value(value) == 1 ||
           fail_setting(root, key, json_is_number(value) ? "1" : "true", st);
}

static bool check_unset(const json_t *root, const char *key, pl_status *st) {
    const json_t *value = pl_key(root, key);
    return !value || json_is_false(value) || (json_is_number(value) && json_number_value(value) == 0) ||
           (json_is_array(value) && json_array_size(value) == 0) ||
           (json_is_object(value) && json_object_size(value) == 0) ||
           fail_setting(root, key, json_is_true(value) ? "false" : "not set", st);
}

/* These two keys make transformers read other files than the usual ones, so they are refused. */
bool pl_check_file_keys(const json_t *root, pl_status *st) {
    const char *weights = json_string_value(pl_key(root, "transformers_weights"));
    bool is_usual = weights && (strcmp(weights, "model.safetensors") == 0 ||
                                strcmp(weights, "model.safetensors.index.json") == 0);
    return (is_usual || check_unset(root, "transformers_weights", st)) &&
           check_unset(root, "configuration_files", st);
}

static bool are_equal(const json_t *a, const json_t *b) {
    return json_is_number(a) && json_is_number(b) ? json_number_value(a) == json_number_value(b)
                                                  : json_equal(a, b);
}

static bool check_fixed(const json_t *root, const char *key, const char *text, pl_status *st) {
    if (!pl_key(root, key)) return true;
    json_t *supported = json_loads(text, JSON_DECODE_ANY, NULL);
    if (!supported) return pl_fail_memory(st);
    bool equal = are_equal(pl_key(root, key), supported);
    json_decref(supported);
    return equal || fail_setting(root, key, text, st);
}

static bool check_equal(const json_t *root, const char *key, const char *other, pl_status *st) {
    if (!pl_key(root, key) || are_equal(pl_key(root, key), pl_key(root, other))) return true;
    char supported[80];
    snprintf(supported, sizeof supported, "the same as \"%s\"", other);
    return fail_setting(root, key, supported, st);
}

/* A step is never negative. Python writes infinity bare, and transformers 5 as {"__float__": "Infinity"}. */
static bool check_unlimited(const json_t *root, const char *key, pl_status *st) {
    const json_t *limits = pl_key(root, key), *upper = json_array_get(limits, 1);
    const char *tagged = json_string_value(json_object_get(upper, "__float__"));
    double least = NAN, most = NAN;
    return !limits ||
           (json_array_size(limits) == 2 && pl_json_real(json_array_get(limits, 0), &least) && least <= 0 &&
            (tagged ? strcmp(tagged, "Infinity") == 0 : pl_json_real(upper, &most) && most >= 1e30)) ||
           pl_fail(st, PL_INVALID,
                   "a \"%s\" other than [0, Infinity] is not supported; use a model without it", key);
}

bool pl_check_implemented(const json_t *root, const pl_family *f, pl_status *st) {
    for (size_t i = 0; i < PL_COUNT(f->unset_keys); i++)
        if (!check_unset(root, f->unset_keys[i], st)) return false;
    for (size_t i = 0; i < PL_COUNT(f->unit_keys); i++)
        if (!check_is_one(root, f->unit_keys[i], st)) return false;
    for (size_t i = 0; i < PL_COUNT(f->fixed_keys); i++)
        if (!check_fixed(root, f->fixed_keys[i].key, f->fixed_keys[i].value, st)) return false;
    for (size_t i = 0; i < PL_COUNT(f->equal_keys); i++)
        if (!check_equal(root, f->equal_keys[i].key, f->equal_keys[i].other, st)) return false;
    if (f->zero_key && !json_object_get(root, f->zero_key)) return fail_setting(root, f->zero_key, "0", st);
    return check_fixed(root, f->zero_key, "0", st) && check_is_one(root, "is_causal", st) &&
           check_unlimited(root, f->keys.step_limits, st) &&
           (f->full_head_size || check_unset(root, "per_layer_config", st)) &&
           (!f->required_key || json_is_true(pl_key(root, f->required_key)) ||
            fail_setting(root, f->required_key, "true", st));
}
