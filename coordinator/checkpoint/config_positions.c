#include "coordinator/checkpoint/config_positions.h"

#include <math.h>
#include <string.h>

#include "coordinator/checkpoint/keys.h"

#define ORIGINAL_KEY "original_max_position_embeddings"

/* Dynamic scaling changes nothing until a sequence passes max_position_embeddings, and none may. */
static const pl_key_choice rope_kinds[] = {{"default", PL_ROPE_PLAIN},
                                           {"dynamic", PL_ROPE_PLAIN},
                                           {"linear", PL_ROPE_LINEAR},
                                           {"llama3", PL_ROPE_LLAMA3},
                                           {"yarn", PL_ROPE_YARN},
                                           {"longrope", PL_ROPE_LONG},
                                           {"su", PL_ROPE_LONG},
                                           {"proportional", PL_ROPE_PROPORTIONAL},
                                           {0}};

bool pl_read_divisors(const json_t *object, const char *key, pl_rope_table table, pl_hparams *h,
                      pl_status *st) {
    const json_t *list = pl_key(object, key);
    float *divisors = h->rope.divisors[table];
    bool valid = json_array_size(list) == pl_rope_pairs(&h->rope, h->head_size) &&
                 pl_rope_pairs(&h->rope, h->head_size) <= PL_MAX_ROPE_PAIRS;
    for (size_t i = 0; valid && i < json_array_size(list); i++) {
        divisors[i] = (float)json_number_value(json_array_get(list, i));
        valid = divisors[i] > 0 && isfinite(divisors[i]);
    }
    return valid || pl_fail(st, PL_INVALID,
                            "\"%s\" must be a list of %u positive numbers, one for each pair that turns; "
                            "download the model again",
                            key, pl_rope_pairs(&h->rope, h->head_size));
}

static bool read_yarn(const json_t *scaling, pl_hparams *h, double *magnitude, pl_status *st) {
    pl_rope *r = &h->rope;
    double mscale = 0, mscale_all_dim = 0, growth = r->factor > 1 ? 0.1 * log(r->factor) : 0;
    r->rounds_range = true;
    bool ok = pl_read_number(scaling, "beta_slow", &r->low_factor, st) &&
              pl_read_number(scaling, "beta_fast", &r->high_factor, st) &&
              pl_read_flag(scaling, "truncate", &r->rounds_range, st) &&
              pl_read_number(scaling, "mscale", &mscale, st) &&
              pl_read_number(scaling, "mscale_all_dim", &mscale_all_dim, st);
    if (r->low_factor == 0) r->low_factor = 1;
    if (r->high_factor == 0) r->high_factor = 32;
    *magnitude = mscale != 0 && mscale_all_dim != 0 ? (1 + mscale * growth) / (1 + mscale_all_dim * growth)
                                                    : 1 + growth;
    /* Publishers tell users to add the scaling, but not to raise max_position_embeddings. */
    h->max_positions =
        (uint32_t)fmin(fmax(h->max_positions, r->original_max_positions * r->factor), UINT32_MAX);
    return ok;
}

static bool read_scaling(const json_t *root, const json_t *scaling, const pl_family *f, pl_hparams *h,
                         pl_status *st) {
    pl_rope *r = &h->rope;
    if (r->kind == PL_ROPE_PLAIN) return true;
    r->factor = 1;
    if (r->kind == PL_ROPE_PROPORTIONAL) return pl_read_number(scaling, "factor", &r->factor, st);
    if (r->kind == PL_ROPE_LINEAR) return pl_require_number(scaling, "factor", &r->factor, st);
    r->original_max_positions = f->original_positions ? f->original_positions : h->max_positions;
    if (!pl_read_count(f->original_positions ? NULL : scaling, ORIGINAL_KEY, 1, &r->original_max_positions,
                       st) ||
        !pl_read_count(root, ORIGINAL_KEY, 1, &r->original_max_positions, st))
        return false;
    if (r->kind == PL_ROPE_LLAMA3)
        return pl_require_number(scaling, "factor", &r->factor, st) &&
               pl_require_number(scaling, "low_freq_factor", &r->low_factor, st) &&
               pl_require_number(scaling, "high_freq_factor", &r->high_factor, st);

    r->factor = (double)h->max_positions / r->original_max_positions;
    if (!pl_read_number(scaling, "factor", &r->factor, st)) return false;
    double magnitude = r->factor > 1 ? sqrt(1 + log(r->factor) / log(r->original_max_positions)) : 1;
    bool ok = r->kind == PL_ROPE_YARN ? read_yarn(scaling, h, &magnitude, st)
                                      : pl_read_divisors(scaling, "short_factor", PL_USUAL_ROPE, h, st) &&
                                            pl_read_divisors(scaling, "long_factor", PL_LONG_ROPE, h, st);
    ok = ok && pl_read_number(scaling, "attention_factor", &magnitude, st);
    r->magnitude = (float)magnitude;
    return ok;
}

static bool read_kind(const json_t *scaling, pl_rope_kind *out, pl_status *st) {
    const char *key = pl_key(scaling, "type") && !pl_key(scaling, "rope_type") ? "type" : "rope_type";
    if (pl_key(scaling, "factor") && !pl_key(scaling, key)) return pl_fail_key_missing(key, st);
    int kind = PL_ROPE_PLAIN;
    if (!pl_read_choice(scaling, key, "rope type", rope_kinds, &kind, st)) return false;
    /* Early Phi-3 files call LongRoPE "yarn". */
    *out = kind == PL_ROPE_YARN && pl_key(scaling, "long_factor") ? PL_ROPE_LONG : (pl_rope_kind)kind;
    return true;
}

static bool read_window_rope(const json_t *root, const json_t *own, const pl_family *f, pl_hparams *h,
                             pl_status *st) {
    pl_rope_kind kind = PL_ROPE_PLAIN;
    if (!f->keys.window_theta) return true;
    const double usual_share = h->rope.kind == PL_ROPE_PROPORTIONAL ? 1 : h->rope.partial_rotary_factor;
    double share = own && f->keys.rotary_share ? f->defaults.rope.partial_rotary_factor : usual_share;
    if (!pl_read_number(own, f->keys.rotary_share, &share, st)) return false;
    if (share != usual_share)
        return pl_fail_key_type(f->keys.rotary_share, "the same for both types of layer", st);
    return pl_read_number(root, f->keys.window_theta, &h->window_theta, st) &&
           pl_read_number(own, "rope_theta", &h->window_theta, st) && read_kind(own, &kind, st) &&
           (h->window_theta > 0 || pl_fail_key_type(f->keys.window_theta, "positive", st)) &&
           (kind == PL_ROPE_PLAIN ||
            pl_fail(st, PL_INVALID,
                    "rope scaling in \"sliding_attention\" is not supported; use a model without it"));
}

static bool read_theta_ratio(const json_t *root, const pl_family *f, pl_hparams *h, pl_status *st) {
    double ratio = 1;
    const char *name = json_string_value(pl_key(root, "_name_or_path"));
    if (!pl_read_number(root, f->keys.theta_ratio, &ratio, st)) return false;
    h->rope.theta *= ratio;
    return ratio == 1 || !name || !strcasestr(name, "chatglm2") ||
           pl_fail(st, PL_INVALID,
                   "\"%s\" is supported as ChatGLM3 uses it, and not as ChatGLM2 does; use ChatGLM3-6B-32k",
                   f->keys.theta_ratio);
}

static bool read_query_growth(const json_t *scaling, const pl_family *f, pl_hparams *h, pl_status *st) {
    double rate = 0;
    if (!pl_read_number(scaling, f->keys.query_growth, &rate, st)) return false;
    if (!(rate >= 0 && rate <= 100)) return pl_fail_key_type(f->keys.query_growth, "from 0 to 100", st);
    h->query_growth = (float)rate;
    return rate == 0 || pl_require_count(scaling, ORIGINAL_KEY, &h->growth_period, st);
}

/* transformers 4 writes rope_theta beside rope_scaling. Version 5 writes both into rope_parameters, for each
 * kind of layer if they differ. Publishers tell users to add rope_scaling to either form. In version 5
 * that discards the model's rope_theta, but here it is kept. */
static bool read_rope(const json_t *root, const json_t *parameters, const pl_family *f, pl_hparams *h,
                      pl_status *st) {
    h->rope.magnitude = 1;
    const json_t *scaling = pl_key(root, "rope_scaling");
    if (scaling && !json_is_object(scaling)) return pl_fail_key_type("rope_scaling", "an object", st);
    if (parameters && !json_is_object(parameters))
        return pl_fail_key_type("rope_parameters", "an object", st);
    const json_t *full = pl_key(parameters, "full_attention"),
                 *sliding = pl_key(parameters, "sliding_attention");
    if ((full || sliding) && !f->keys.window_theta)
        return pl_fail_key_type("rope_parameters", "the same for all of this family's layers", st);
    if (full) parameters = full;

    uint32_t turning = 0;
    if (!pl_read_count(root, f->keys.rotary_size, 1, &turning, st)) return false;
    if (turning) h->rope.partial_rotary_factor = (double)turning / h->head_size;
    const json_t *places[] = {root, parameters, scaling}; /* the last wins */
    for (size_t i = 0; i < PL_COUNT(places); i++)
        if (!pl_read_number(places[i], "rope_theta", &h->rope.theta, st) ||
            !pl_read_number(places[i], f->keys.rotary_share, &h->rope.partial_rotary_factor, st))
            return false;
    if (!(h->rope.partial_rotary_factor > 0 && h->rope.partial_rotary_factor <= 1))
        return pl_fail_key_type(f->keys.rotary_share, "above 0 and at most 1", st);
    if (!json_object_size(scaling)) scaling = parameters;
    return read_theta_ratio(root, f, h, st) && read_kind(scaling, &h->rope.kind, st) &&
           read_scaling(root, scaling, f, h, st) && read_window_rope(root, sliding, f, h, st) &&
           read_query_growth(pl_key(scaling, f->keys.query_growth) ? scaling : parameters, f, h, st);
}

bool pl_read_rope(const json_t *root, const pl_family *f, pl_hparams *h, pl_status *st) {
    if (h->rope.kind == PL_ROPE_NONE) return true;
    if (!f->default_rope || pl_key(root, "rope_parameters") || pl_key(root, "rope_scaling"))
        return read_rope(root, pl_key(root, "rope_parameters"), f, h, st);
    json_t *parameters = json_loads(f->default_rope, 0, NULL);
    bool ok = parameters ? read_rope(root, parameters, f, h, st) : pl_fail_memory(st);
    json_decref(parameters);
    return ok;
}

bool pl_read_window(const json_t *root, const pl_family *f, pl_hparams *h, pl_status *st) {
    const pl_config_keys *k = &f->keys;
    uint32_t behind = 0;
    bool enabled = !k->window_switch;
    if (k->window && json_is_null(json_object_get(root, k->window))) h->window = 0;
    if (!pl_read_count(root, k->window, 0, &h->window, st) ||
        !pl_read_count(root, k->window_behind, 1, &behind, st) ||
        !pl_read_flag(root, k->window_switch, &enabled, st))
        return false;
    if (behind) h->window = PL_MIN(behind, h->max_positions) + 1;

    /* A window that the context cannot fill matters only where it comes with a rotary embedding of its
     * own. */
    if (h->window_theta > 0 && (h->window == 0 || h->window > h->max_positions)) h->window = h->max_positions;
    bool matters = enabled && h->window > 0 && (h->window < h->max_positions || h->window_theta > 0) &&
                   pl_hparams_has_mixer(h, PL_WINDOWED_ATTENTION);
    if (!matters) pl_hparams_drop_window(h);
    return true;
}
