#include "coordinator/checkpoint/gguf/positions.h"

#include <math.h>
#include <string.h>

#include "coordinator/checkpoint/config_positions.h"
#include "coordinator/checkpoint/keys.h"

static bool read_dimensions(const pl_gguf_section *s, const pl_family *f, pl_hparams *h, pl_status *st) {
    uint32_t rotated =
        pl_gguf_value(s, "rope.dimension_count") ? pl_gguf_count(s, "rope.dimension_count") : h->head_size;
    if (rotated == 0 || rotated % 2 != 0 || rotated > h->head_size)
        return pl_gguf_refuse(s, "rope.dimension_count", "unless it is even and within a head", st);
    if (pl_gguf_value(s, "rope.dimension_count_swa") &&
        pl_gguf_count(s, "rope.dimension_count_swa") != rotated)
        return pl_gguf_refuse(s, "rope.dimension_count_swa", "unless it is the same in all layers", st);
    h->rope.partial_rotary_factor = (double)rotated / h->head_size;
    h->rope.adjacent = f->gguf_adjacent_rope || f->defaults.rope.adjacent;

    /* Multimodal RoPE divides a head's pairs among time, height and width. In text all three equal the
     * position, so the only effect is that the converter has reordered the rows of Q and K into halves. A
     * fourth section would not be rotated, so it is refused. */
    const json_t *sections = pl_gguf_value(s, "rope.dimension_sections");
    if (json_number_value(json_array_get(sections, 0)) <= 0 ||
        json_number_value(json_array_get(sections, 1)) <= 0)
        return true;
    h->rope.adjacent = false;
    return json_number_value(json_array_get(sections, 3)) == 0 ||
           pl_gguf_refuse(s, "rope.dimension_sections", "since it has a fourth section", st);
}

/* Converters write two different things as yarn_attn_factor, the whole magnitude or a multiplier of it, and
 * llama.cpp uses neither in these architectures. Only the values on which all three agree are safe. */
static bool read_yarn(const pl_gguf_section *s, pl_hparams *h, pl_status *st) {
    pl_rope *r = &h->rope;
    double growth = 1 + 0.1 * log(fmax(r->factor, 1)),
           stated = pl_gguf_number(s, "rope.scaling.yarn_attn_factor");
    if (stated != 1 && fabs(stated - growth) > 1e-4)
        return pl_gguf_refuse(s, "rope.scaling.yarn_attn_factor", "since converters differ on its meaning",
                              st);
    r->kind = PL_ROPE_YARN;
    r->magnitude *= (float)growth;
    r->low_factor = pl_gguf_number(s, "rope.scaling.yarn_beta_slow");
    r->high_factor = pl_gguf_number(s, "rope.scaling.yarn_beta_fast");
    r->rounds_range = true;
    /* Publishers tell users to add the scaling, but not to raise the context's length. */
    double stretched = pl_gguf_count(s, "rope.scaling.original_context_length") * r->factor;
    h->max_positions = (uint32_t)fmin(fmax(h->max_positions, stretched), UINT32_MAX);
    return true;
}

/* A factor with no type, or with the type longrope, is linear. */
static bool read_scaling(const pl_gguf_section *s, pl_hparams *h, pl_status *st) {
    pl_rope *r = &h->rope;
    const char *type = pl_gguf_text(s, "rope.scaling.type");
    double factor = pl_gguf_number(s, "rope.scaling.factor");
    uint32_t original = pl_gguf_count(s, "rope.scaling.original_context_length");
    r->factor = factor == 0 || strcmp(type, "none") == 0 ? 1 : factor;
    r->original_max_positions = original ? original : h->max_positions;
    r->magnitude = (float)pl_gguf_number(s, "rope.scaling.attn_factor");
    r->kind = r->factor == 1 ? PL_ROPE_PLAIN : PL_ROPE_LINEAR;
    if (r->factor < 0) return pl_gguf_refuse(s, "rope.scaling.factor", "", st);
    if (r->magnitude <= 0) return pl_gguf_refuse(s, "rope.scaling.attn_factor", "", st);
    if (strcmp(type, "yarn") == 0) return read_yarn(s, h, st);
    if (pl_gguf_number(s, "rope.scaling.yarn_attn_factor") != 1)
        return pl_gguf_refuse(s, "rope.scaling.yarn_attn_factor", "without YaRN", st);
    return !*type || strcmp(type, "none") == 0 || strcmp(type, "linear") == 0 ||
           strcmp(type, "longrope") == 0 || pl_gguf_refuse(s, "rope.scaling.type", "", st);
}

static bool read_divisors(const pl_gguf_section *s, const json_t *divisors, pl_hparams *h, pl_status *st) {
    bool has_llama3 = pl_key(divisors, "rope_freqs.weight");
    if (!pl_key(divisors, "rope_factors_short.weight") && !pl_key(divisors, "rope_factors_long.weight"))
        return !has_llama3 || pl_read_divisors(divisors, "rope_freqs.weight", PL_USUAL_ROPE, h, st);
    if (has_llama3)
        return pl_fail(st, PL_INVALID, "it has both rope_freqs and rope_factors; convert the model again");
    if (h->rope.factor != 1) return pl_gguf_refuse(s, "rope.scaling.factor", "beside rope_factors", st);
    h->rope.kind = PL_ROPE_LONG;
    return pl_read_divisors(divisors, "rope_factors_short.weight", PL_USUAL_ROPE, h, st) &&
           pl_read_divisors(divisors, "rope_factors_long.weight", PL_LONG_ROPE, h, st);
}

bool pl_gguf_read_rope(const pl_gguf_section *s, const json_t *divisors, const pl_family *f, pl_hparams *h,
                       pl_status *st) {
    if (f->defaults.rope.kind == PL_ROPE_NONE) return true;
    h->rope.theta = pl_gguf_number(s, "rope.freq_base");
    if (h->rope.theta <= 0) return pl_gguf_refuse(s, "rope.freq_base", "", st);
    return read_dimensions(s, f, h, st) && read_scaling(s, h, st) && read_divisors(s, divisors, h, st);
}

/* The pattern is a flag for each layer, or a period in which the last layer has full attention. */
static bool read_pattern(const pl_gguf_section *s, pl_hparams *h, pl_status *st) {
    static const char key[] = "attention.sliding_window_pattern";
    const json_t *pattern = pl_gguf_value(s, key);
    if (pattern && !json_is_integer(pattern) && json_array_size(pattern) < h->layers)
        return pl_gguf_refuse(s, key, "unless it is a period, or a flag for each layer", st);
    uint32_t period = pl_gguf_count(s, key);
    for (uint32_t layer = 0; layer < h->layers; layer++) {
        const json_t *flag = json_array_get(pattern, layer);
        bool windowed = flag ? json_is_true(flag) || json_integer_value(flag) != 0
                             : period == 0 || (layer + 1) % period != 0;
        h->mixers[layer] = windowed ? PL_WINDOWED_ATTENTION : PL_FULL_ATTENTION;
    }
    return true;
}

/* Gemma 3's windowed layers are never scaled. Gemma 2's are scaled with the rest, whatever their base. */
static bool read_window_rope(const pl_gguf_section *s, const pl_family *f, pl_hparams *h, pl_status *st) {
    bool always_own = f->defaults.window_theta > 0;
    double theta = pl_gguf_number(s, "rope.freq_base_swa");
    if (!always_own && (!pl_gguf_value(s, "rope.freq_base_swa") || theta == h->rope.theta)) return true;
    if (theta <= 0) return pl_gguf_refuse(s, "rope.freq_base_swa", "", st);
    if (!always_own && h->rope.kind != PL_ROPE_PLAIN)
        return pl_gguf_refuse(s, "rope.freq_base_swa", "together with rope scaling", st);
    h->window_theta = theta;
    return pl_gguf_number(s, "rope.scaling.attn_factor") == 1 ||
           pl_gguf_refuse(s, "rope.scaling.attn_factor", "where windowed layers have a base of their own",
                          st);
}

bool pl_gguf_read_window(const pl_gguf_section *s, const pl_family *f, pl_hparams *h, pl_status *st) {
    uint32_t window = pl_gguf_count(s, "attention.sliding_window");
    if (window == 0) return true;
    if (!read_pattern(s, h, st)) return false;
    if (!pl_hparams_has_mixer(h, PL_WINDOWED_ATTENTION)) return true;
    if (!read_window_rope(s, f, h, st)) return false;
    /* A window that the context cannot fill matters only for its rotary embedding. */
    if (window < h->max_positions || h->window_theta > 0)
        h->window = PL_MIN(window, h->max_positions);
    else
        pl_hparams_drop_window(h);
    return true;
}
