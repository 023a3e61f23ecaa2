#include "coordinator/checkpoint/gguf/positions.h"

#include <math.h>
#include <string.h>

#include "coordinator/checkpoint/config_positions.h"
#include "coordinator/checkpoint/keys.h"

/* Multimodal RoPE divides a head's pairs among time, height, width and a fourth section. In text the first
 * three equal the position, and the fourth does not turn. It also gets the pairs that are left over where the
 * others take theirs in turn. */
static bool turns_every_pair(const json_t *sections, bool in_turn, uint32_t pairs) {
    double sizes[4], total = 0;
    for (size_t i = 0; i < PL_COUNT(sizes); i++)
        total += sizes[i] = json_number_value(json_array_get(sections, i));
    if (!in_turn) return sizes[3] == 0;
    for (uint32_t pair = 0; pair < pairs && pair < total && pair < PL_MAX_ROPE_PAIRS; pair++)
        if (pair >= 3 * sizes[pair % 3]) return false;
    return true;
}

static bool read_dimensions(const pl_gguf_section *s, const pl_gguf_architecture *a, pl_hparams *h,
                            pl_status *st) {
    uint32_t rotated = pl_gguf_count_or(s, "rope.dimension_count", h->head_size);
    if (rotated == 0 || rotated % 2 != 0 || rotated > h->head_size)
        return pl_gguf_refuse(s, "rope.dimension_count", "unless it is even and within a head", st);
    uint64_t window_rotated = pl_gguf_count_or(s, "rope.dimension_count_swa", rotated);
    uint64_t window_size = h->window_head_size ? h->window_head_size : h->head_size;
    if (window_rotated * h->head_size != rotated * window_size)
        return pl_gguf_refuse(s, "rope.dimension_count_swa", "unless the same share of every head turns", st);
    h->rope.partial_rotary_factor = (double)rotated / h->head_size;
    h->rope.adjacent = a->adjacent_rope || pl_gguf_family(a)->defaults.rope.adjacent;

    /* With sections, the converter has reordered the rows of Q and K into halves. */
    const json_t *sections = pl_gguf_value(s, "rope.dimension_sections");
    if (!a->sections_in_turn && (json_number_value(json_array_get(sections, 0)) <= 0 ||
                                 json_number_value(json_array_get(sections, 1)) <= 0))
        return true;
    h->rope.adjacent = false;
    return turns_every_pair(sections, a->sections_in_turn, rotated / 2) ||
           pl_gguf_refuse(s, "rope.dimension_sections", "since some pairs would not turn", st);
}

static double yarn_magnitude(double factor, double weight) {
    return 1 + 0.1 * weight * log(fmax(factor, 1));
}

/* Converters write two different things as yarn_attn_factor, the whole magnitude or a multiplier of it, and
 * llama.cpp uses neither in these architectures. Only the values on which all three agree are safe. */
static bool read_yarn(const pl_gguf_section *s, pl_hparams *h, pl_status *st) {
    pl_rope *r = &h->rope;
    double growth = yarn_magnitude(r->factor, 1), stated = pl_gguf_number(s, "rope.scaling.yarn_attn_factor");
    if (stated != 1 && fabs(stated - growth) > 1e-4)
        return pl_gguf_refuse(s, "rope.scaling.yarn_attn_factor", "since converters differ on its meaning",
                              st);
    /* These two are config.json's mscale and mscale_all_dim. */
    double above = pl_gguf_number(s, "rope.scaling.yarn_mscale"),
           below = pl_gguf_number(s, "rope.scaling.yarn_log_multiplier");
    if (below != 0)
        growth = yarn_magnitude(r->factor, above != 0 ? above : 1) / yarn_magnitude(r->factor, below);
    r->kind = PL_ROPE_YARN;
    r->magnitude *= (float)growth;
    r->low_factor = pl_gguf_number(s, "rope.scaling.yarn_beta_slow");
    r->high_factor = pl_gguf_number(s, "rope.scaling.yarn_beta_fast");
    r->rounds_range = pl_gguf_flag(s, "rope.scaling.yarn_truncate");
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
    if (h->query_growth > 0) h->growth_period = r->original_max_positions;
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

bool pl_gguf_read_rope(const pl_gguf_section *s, const json_t *divisors, const pl_gguf_architecture *a,
                       pl_hparams *h, pl_status *st) {
    if (pl_gguf_family(a)->defaults.rope.kind == PL_ROPE_NONE) return true;
    h->rope.theta = pl_gguf_number(s, "rope.freq_base");
    if (h->rope.theta <= 0) return pl_gguf_refuse(s, "rope.freq_base", "", st);
    return read_dimensions(s, a, h, st) && read_scaling(s, h, st) && read_divisors(s, divisors, h, st);
}

/* Windowed layers that always have a base of their own, as Gemma 3's do, are never scaled. The others, such
 * as Gemma 2's, are scaled with the rest, whatever their base. */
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
    if (!pl_hparams_has_mixer(h, PL_WINDOWED_ATTENTION)) return true;
    if (!read_window_rope(s, f, h, st)) return false;
    /* A window that the context cannot fill matters only for its rotary embedding. */
    if (window < h->max_positions || h->window_theta > 0)
        h->window = PL_MIN(window, h->max_positions);
    else
        pl_hparams_drop_window(h);
    return true;
}
