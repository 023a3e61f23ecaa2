/* family.h: the model families, as rows of data: features, config.json's keys, and tensor names. */
#pragma once

#include "common/model/hparams.h"

/* The key in config.json for each setting; NULL where the family has none. */
typedef struct {
    const char *layers, *hidden, *heads, *vocab, *max_positions;
    const char *kv_heads;  /* absent or null: as many as heads */
    const char *head_size; /* absent or null: hidden / heads */
    const char *mlp_width; /* absent or null: `mlp_ratio` times hidden */
    const char *norm_epsilon, *activation;
    const char *qkv_bias, *out_bias, *mlp_bias;
    const char *score_divisor;                  /* scores are divided by its square root */
    const char *score_cap, *logit_cap, *window; /* null: none */
    const char *window_switch;                  /* must be true, for any window */
    const char *window_period, *first_windowed, *window_theta;
    const char *theta_ratio;  /* multiplies rope_theta */
    const char *rotary_share; /* of a head's dimensions */
    const char *rotary_size;  /* the same as a number of dimensions, unless the share is given */
    const char *query_growth; /* among the rotary embedding's parameters */
    const char *value_size, *value_scale, *head_norms, *keys_are_values, *full_sinks, *window_sinks;
    const char *window_kv_heads;
    const char *window_behind; /* the window without the row's own token, which wins */
    /* Where these exist, `head_size` and `kv_heads` are those of the windowed layers. */
    const char *full_head_size, *full_kv_heads;
    const char *activation_limit;

    const char *experts, *experts_used, *expert_width, *shared_experts, *renormalises;
    const char *experts_switch; /* must be true, for any experts */
    const char *shared_width;   /* of all the shared experts together */
    const char *latent_size, *routing_factor, *routing_groups, *routing_groups_used;

    const char *recurrent_heads, *recurrent_groups, *recurrent_key_size, *recurrent_value_size, *tap_bias;
    const char *step_limits; /* must not limit anything */

    /* These say which layers are of which kind. */
    const char *attention_period;            /* the last layer of each period attends, and the rest recur */
    const char *window_flags, *routed_flags; /* lists of 0 and 1 */
    const char *feed_forward_types;          /* a list of "dense" and "sparse" */
    const char *first_routed;
    const char *routed_period,
        *dense_layers; /* the last of each period is routed, unless it is in the list */
    /* Each layer has one sublayer. A list names their kinds, or else a text has a letter for each. */
    const char *block_types, *block_letters;
} pl_config_keys;

typedef struct {
    const char *architectures[2]; /* in config.json's "architectures" */
    const char *model_type;
    const char *distinguishing_key; /* a config without it belongs to a later row of the same name */
    const char *section;            /* of config.json, where the keys are not at its top */
    const char *section_type;       /* a section with another "model_type" belongs to a later row */
    /* Names our equivalent of the Python code that such a checkpoint has for its tokenizer and chat. */
    const char *custom_code;

    pl_hparams defaults; /* its features, and what an absent key means; 0 where the key must be there */
    uint32_t mlp_ratio;
    /* If it is not 0, the original context of a scaled rotary embedding, unless config.json's top level has
     * one. */
    uint32_t original_positions;
    /* Unless "layer_types" lists them, layers are windowed from `first_windowed` on, but for the last of each
     * period. */
    uint32_t first_windowed, window_period;
    bool first_is_full, last_is_full; /* whatever the period says; the last, whatever the list says too */
    uint32_t attention_period, first_routed, shared_experts;
    uint32_t full_head_size;
    uint32_t window_kv_ratio; /* windowed layers have so many times the KV heads, unless this is 0 */
    bool chunks_qkv;          /* a tensor of Q, K and V has a chunk for each KV head of the full layers */
    const char *default_rope; /* "rope_parameters" as JSON, for a config that has neither that nor scaling */
    bool transposed;          /* the layers' matrices are stored as [in, out] */
    bool transposed_stacks;   /* only those that hold all of a layer's experts are */
    bool overflows_float16;   /* its published models have activations beyond that type's range */
    pl_config_keys keys;
    struct {
        const char *alias, *key; /* the alias wins */
    } aliases[6];
    /* Keys that could change the maths in ways that are not implemented. */
    const char *unset_keys[6]; /* absent, null, false, 0 or empty */
    const char *unit_keys[2];  /* absent, null, true or 1 */
    const char *required_key;  /* true */
    const char *zero_key;      /* present and 0, since its default is not */
    struct {
        const char *key, *value; /* absent, null or this JSON */
    } fixed_keys[5];
    struct {
        const char *key, *other; /* absent, null or equal to the other */
    } equal_keys[3];

    /* A tensor is called prefix + name, and then ".weight" or ".bias" unless it is a bare parameter. In a
     * layer, layer_prefix and its number come before the name. In a stacked weight's name, %u stands for an
     * expert; without it, one tensor holds the whole stack. These are the names as published, and
     * coordinator/checkpoint/spellings.c knows the others that they go by. */
    const char *prefix, *layer_prefix;
    bool head_is_prefixed;
    const char *names[PL_ROLE_COUNT];
} pl_family;

static inline bool pl_family_transposes(const pl_family *f) {
    return f->transposed || f->transposed_stacks;
}

extern const pl_family pl_families[];
extern const size_t pl_family_count;
