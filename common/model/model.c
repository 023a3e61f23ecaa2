#include "common/model/model.h"

#include <math.h>

#include "common/base/size.h"

static bool check_ranges(const pl_model *m, pl_status *st) {
    const struct {
        const char *name;
        uint32_t value, limit;
    } ranges[] = {
        {"number of layers", m->layers, PL_MAX_LAYERS},
        {"hidden size", m->hidden, 1U << 16},
        {"number of attention heads", m->heads, 1024},
        {"number of KV heads", m->kv_heads, 1024},
        {"head size", m->head_size, 256},
        {"MLP width", m->mlp_width + (m->experts && !m->mlp_width), 1U << 20},
        {"number of experts", m->experts ? m->experts : 1, PL_MAX_EXPERTS},
        {"number of experts for a token", m->experts ? m->experts_used : 1,
         PL_MIN(PL_MAX(m->experts, 1U), 32U)},
        {"expert width", m->experts ? m->expert_width : 1, 1U << 18},
        {"vocabulary size", m->vocab, 1U << 22},
        {"context length", m->max_positions, 1U << 24},
    };
    for (size_t i = 0; i < PL_COUNT(ranges); i++)
        if (ranges[i].value == 0 || ranges[i].value > ranges[i].limit)
            return pl_fail(st, PL_INVALID, "the model's %s is %u, but only 1 to %u is supported",
                           ranges[i].name, ranges[i].value, ranges[i].limit);
    return true;
}

static bool positive(double value) {
    return isfinite(value) && value > 0;
}

static bool check_rope(const pl_model *m, pl_status *st) {
    const pl_rope *r = &m->rope;
    if (r->kind == PL_ROPE_NONE) return true;
    if (!(r->turned > 0 && r->turned <= 1))
        return pl_fail(st, PL_INVALID, "partial_rotary_factor must be above 0 and at most 1, not %g",
                       r->turned);
    if ((uint32_t)(m->head_size * r->turned + 1e-6) % 2 != 0 || pl_rope_pairs(m) == 0)
        return pl_fail(st, PL_INVALID, "a rotary embedding needs an even head size, not %g",
                       m->head_size * r->turned);
    if (!positive(r->magnitude))
        return pl_fail(st, PL_INVALID, "the rope's attention_factor must be positive, not %g",
                       (double)r->magnitude);
    if (r->kind == PL_ROPE_YARN &&
        !(positive(r->low_factor) && positive(r->high_factor - r->low_factor) && r->theta > 1))
        return pl_fail(st, PL_INVALID, "YaRN needs 0 < beta_slow < beta_fast, and a rope_theta above 1");
    if (!positive(r->theta)) return pl_fail(st, PL_INVALID, "rope_theta must be positive, not %g", r->theta);
    if (r->kind != PL_ROPE_PLAIN && !positive(r->factor))
        return pl_fail(st, PL_INVALID, "the rope scaling factor must be positive, not %g", r->factor);
    if (r->kind == PL_ROPE_LLAMA3 &&
        !(positive(r->low_factor) && positive(r->high_factor - r->low_factor) && r->original_max_positions))
        return pl_fail(st, PL_INVALID,
                       "llama3 rope scaling needs 0 < low_freq_factor < high_freq_factor and a positive "
                       "original_max_position_embeddings");
    return true;
}

bool pl_model_check(const pl_model *m, pl_status *st) {
    if (!check_ranges(m, st) || !check_rope(m, st)) return false;
    if (m->heads % m->kv_heads != 0)
        return pl_fail(st, PL_INVALID, "the model's %u attention heads are not a multiple of its %u KV heads",
                       m->heads, m->kv_heads);
    if (m->hidden % 16 != 0)
        return pl_fail(st, PL_INVALID,
                       "the model's hidden size is %u, but only multiples of 16 are supported", m->hidden);
    if (!isfinite(m->norm_epsilon) || m->norm_epsilon < 0)
        return pl_fail(st, PL_INVALID, "the norms' epsilon must not be negative, but is %g",
                       (double)m->norm_epsilon);
    return true;
}

bool pl_model_tensor(const pl_model *m, pl_role role, bool bias, pl_tensor *t) {
    uint32_t query_width = m->heads * m->head_size;
    uint32_t kv_width = m->kv_heads * m->head_size;
    bool norm_bias = m->norm == PL_LAYER_NORM;
    const struct {
        bool present, has_bias;
        uint32_t rows, cols; /* a norm has no columns */
    } roles[PL_ROLE_COUNT] = {
        [PL_EMBEDDING] = {true, false, m->vocab, m->hidden},
        [PL_POSITIONS] = {m->learned_positions, false, m->max_positions, m->hidden},
        [PL_FINAL_NORM] = {true, norm_bias, m->hidden, 0},
        [PL_HEAD] = {bias || !m->tied_head, m->head_bias, m->vocab, m->hidden},
        [PL_ATTENTION_NORM] = {true, norm_bias, m->hidden, 0},
        [PL_QUERY_NORM] = {m->head_norms, false, m->head_size, 0},
        [PL_KEY_NORM] = {m->head_norms, false, m->head_size, 0},
        [PL_QUERY] = {true, m->qkv_bias, query_width, m->hidden},
        [PL_KEY] = {true, m->qkv_bias, kv_width, m->hidden},
        [PL_VALUE] = {true, m->qkv_bias, kv_width, m->hidden},
        [PL_QKV] = {true, m->qkv_bias, query_width + 2 * kv_width, m->hidden},
        [PL_ATTENTION_OUT] = {true, m->out_bias, m->hidden, query_width},
        [PL_ATTENTION_POST_NORM] = {m->post_norms, false, m->hidden, 0},
        [PL_MLP_NORM] = {!m->parallel_block, norm_bias, m->hidden, 0},
        [PL_GATE] = {m->gated_mlp && m->mlp_width, m->mlp_bias, m->mlp_width, m->hidden},
        [PL_UP] = {m->mlp_width, m->mlp_bias, m->mlp_width, m->hidden},
        [PL_GATE_UP] = {m->gated_mlp && m->mlp_width, m->mlp_bias, 2 * m->mlp_width, m->hidden},
        [PL_DOWN] = {m->mlp_width, m->mlp_bias, m->hidden, m->mlp_width},
        [PL_MLP_POST_NORM] = {m->post_norms, false, m->hidden, 0},
        [PL_ROUTER] = {m->experts, false, m->experts, m->hidden},
        [PL_EXPERT_GATE] = {m->experts, false, m->expert_width, m->hidden},
        [PL_EXPERT_UP] = {m->experts, false, m->expert_width, m->hidden},
        [PL_EXPERT_GATE_UP] = {m->experts, false, 2 * m->expert_width, m->hidden},
        [PL_EXPERT_DOWN] = {m->experts, false, m->hidden, m->expert_width},
    };
    bool vector = bias || roles[role].cols == 0;
    *t = (pl_tensor){.role = role,
                     .bias = bias,
                     .vector = vector,
                     .rows = roles[role].rows,
                     .cols = vector ? 1 : roles[role].cols};
    return roles[role].present && (!bias || roles[role].has_bias);
}

/* A layer's experts come one after another, each with all of its roles. */
bool pl_tensor_next(pl_tensor_walk *w) {
    const uint32_t common_places = 2 * PL_EXPERT_GATE; /* a weight and a bias for each role */
    const uint32_t places = common_places + w->model->experts * PL_EXPERT_ROLE_COUNT;
    while (w->cursor < w->model->layers * places) {
        uint32_t layer = w->cursor / places, at = w->cursor++ % places;
        bool of_expert = at >= common_places;
        if (of_expert) at -= common_places;
        pl_role role = (pl_role)(of_expert ? PL_EXPERT_GATE + at % PL_EXPERT_ROLE_COUNT : at / 2);
        pl_tensor *t = &w->tensor;
        if ((layer > 0 && !pl_is_layer_role(role)) ||
            !pl_model_tensor(w->model, role, !of_expert && at % 2 != 0, t))
            continue;
        t->layer = layer;
        t->expert = of_expert ? at / PL_EXPERT_ROLE_COUNT : 0;
        t->transposed = w->transposed && pl_is_layer_role(role) && !t->vector;
        return true;
    }
    return false;
}

size_t pl_model_parameters(const pl_model *m) {
    size_t total = 0;
    for (pl_role role = 0; role < PL_ROLE_COUNT; role++) {
        if (pl_first_part(role) != role) continue; /* counted as its parts */
        size_t copies =
            (size_t)(role >= PL_ATTENTION_NORM ? m->layers : 1) * (role >= PL_EXPERT_GATE ? m->experts : 1);
        for (int bias = 0; bias < 2; bias++) {
            pl_tensor t;
            if (!pl_model_tensor(m, role, bias, &t)) continue;
            total = pl_add(total, pl_mul(pl_mul(t.rows, t.cols), copies));
        }
    }
    return total;
}

uint32_t pl_windowed_layers(const pl_model *m) {
    uint32_t count = 0;
    for (uint32_t layer = 0; layer < m->layers; layer++) count += m->windowed[layer];
    return count;
}
