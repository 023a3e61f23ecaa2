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
    const char *experts, *experts_used, *expert_width, *shared_experts, *renormalises;
} pl_config_keys;

typedef struct {
    const char *architectures[2]; /* in config.json's "architectures" */
    const char *model_type;
    const char *distinguishing_key; /* a config without it belongs to a later row of the same name */
    const char *section;            /* of config.json, where the keys are not at its top */
    /* Names our equivalent of the Python code that such a checkpoint has for its tokenizer and chat. */
    const char *custom_code;
    const char *gguf_architecture;

    pl_hparams defaults; /* its features, and what an absent key means; 0 where the key must be there */
    uint32_t mlp_ratio;
    /* If it is not 0, the original context of a scaled rotary embedding, unless config.json's top level has
     * one. */
    uint32_t original_positions;
    /* Unless "layer_types" lists them, layers are windowed from `first_windowed` on, but for the last of each
     * period. */
    uint32_t first_windowed, window_period;
    bool transposed;         /* the layers' matrices are stored as [in, out] */
    bool gguf_adjacent_rope; /* the converter has reordered the rows of Q and K */
    bool overflows_float16;  /* its published models have activations beyond that type's range */
    pl_config_keys keys;
    struct {
        const char *alias, *key; /* the alias wins */
    } aliases[4];
    /* Keys that could change the maths in ways that are not implemented. */
    const char *unset_keys[4]; /* absent, null, false, 0 or empty */
    const char *unit_keys[2];  /* absent, null, true or 1 */
    const char *required_key;  /* true */

    /* A tensor is called prefix + name, and then ".weight" or ".bias" unless it is a bare parameter. In a
     * layer, layer_prefix and its number come before the name. In a stacked weight's name, %u stands for an
     * expert; without it, one tensor holds the whole stack. These are the names as published, and
     * coordinator/checkpoint/spellings.c knows the others that they go by. */
    const char *prefix, *layer_prefix;
    bool head_is_prefixed;
    const char *names[PL_ROLE_COUNT];
} pl_family;

extern const pl_family pl_families[];
extern const size_t pl_family_count;
