/* family.h: the model families, as rows of data: features, config.json's keys, and tensor names. */
#pragma once

#include "common/model/model.h"

/* The key in config.json for each setting; NULL where the family has none. */
typedef struct {
    const char *layers, *hidden, *heads, *vocab, *max_positions;
    const char *kv_heads;  /* absent or null: as many as heads */
    const char *head_size; /* absent or null: hidden / heads */
    const char *mlp_width; /* absent or null: `mlp_ratio` times hidden */
    const char *norm_epsilon, *activation;
    const char *attention_bias, *mlp_bias;
} pl_config_keys;

/* A key that changes the maths in a way that is not implemented, unless it is absent or has this value. */
typedef struct {
    const char *key;
    bool value;
} pl_fixed_key;

typedef struct {
    const char *architecture; /* in config.json's "architectures" */
    const char *model_type;
    const char *gguf_architecture;
    bool gguf_adjacent_rope; /* the converter has reordered the rows of Q and K */
    pl_model defaults;       /* its features, and what an absent key means; 0 where the key must be there */
    uint32_t mlp_ratio;
    pl_config_keys keys;
    pl_fixed_key fixed_keys[4];

    /* A tensor is called prefix + name + ".weight" or ".bias", with the layer's number in place of %u.
     * Checkpoints saved without the head's wrapper lack the prefix, and PL_HEAD never has it. */
    const char *prefix;
    const char *names[PL_ROLE_COUNT];
    bool transposed; /* the layers' matrices are stored as [in, out] */
} pl_family;

extern const pl_family pl_families[];
extern const size_t pl_family_count;

/* Walks the tensors that a model's checkpoint must hold.
 *     for (pl_tensor_walk w = {family, model}; pl_tensor_next(&w);) find(w.name, &w.tensor); */
typedef struct {
    const pl_family *family;
    const pl_model *model;
    uint32_t cursor;
    pl_tensor tensor;
    char name[128]; /* with its prefix */
} pl_tensor_walk;

bool pl_tensor_next(pl_tensor_walk *w);
