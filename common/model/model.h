/* model.h: a model as three tables: its sublayers, their weights, and the pools of its cache. A layer is a
 * short list of sublayers, and layers that are alike name the same rows, so the tables stay small.
 *     for (uint32_t i = 0; i < m->layers[layer].count; i++) {
 *         const pl_sublayer *s = &m->sublayers[m->layers[layer].sublayers[i]];
 *         PL_FOR_EACH_WEIGHT(w, m, s) use(w);
 *     }
 * It is plain data. The coordinator builds it from the hyperparameters (hparams.h) and sends it to the
 * ranks, which never learn a family's name. */
#pragma once

#include <stddef.h>

#include "common/model/rope.h"
#include "common/model/weight.h"
#include "common/step/pool.h"
#include "common/tensor/functions.h"

#define PL_MAX_LAYERS 256
#define PL_MAX_EXPERTS 512
#define PL_MAX_SUBLAYERS 8 /* that differ from each other, in a model */
#define PL_MAX_WEIGHTS 64  /* of those together */
#define PL_MAX_SUBLAYERS_IN_LAYER 3
#define PL_MAX_ROPES 2

typedef enum {
    PL_EMBEDDING_SUBLAYER,
    PL_ATTENTION_SUBLAYER,
    PL_RECURRENT_SUBLAYER,
    PL_MLP_SUBLAYER,
    PL_EXPERTS_SUBLAYER,
    PL_HEAD_SUBLAYER,
} pl_sublayer_kind;

/* A sublayer reads the residual through its input norm, and each rank leaves a partial sum of its output. One
 * all-reduce then adds those to the residual. */
typedef struct {
    pl_sublayer_kind kind;
    uint32_t sizes[PL_AXES]; /* over all ranks; 0 for an axis that it lacks */
    uint32_t first_weight, weight_count;

    pl_role input_norm;  /* with none, it reads what the sublayer before it read */
    pl_role output_norm; /* is applied to the summed output before that joins the residual; or none */
    bool joins_next;     /* the next sublayer adds to its partial sums, and one all-reduce serves both */
    /* Two sublayers may be branches, which have their own norms both before and after. They read one norm
     * that has no gains, and each applies `input_gain` to that. The first one's output is held for the
     * second. */
    enum { PL_NO_BRANCH, PL_FIRST_BRANCH, PL_SECOND_BRANCH } branch;
    pl_role input_gain, branch_norm;

    bool has_cache;
    uint32_t pool; /* of that cache */
    uint32_t rope; /* which of the model's rotary embeddings it takes, if the model has any */

    union {
        struct {
            bool scaled; /* by the square root of the hidden size */
        } embedding;
        struct {
            uint32_t head_size, value_size;
            uint32_t window; /* as pl_window_start takes it */
            float scale;
            float cap; /* a scaled score x becomes cap * tanh(x / cap), unless this is 0 */
            float value_scale;
            float query_growth; /* and its period, as in pl_query_growth */
            uint32_t growth_period;
            bool keys_are_values;
            bool norms_values;
            bool norms_across_heads;
        } attention;
        struct {
            pl_recurrence rule;
            uint32_t key_size, value_size;
            bool tiled; /* a head's group is its number modulo the groups */
            bool logarithmic_rates;
        } recurrent;
        struct {
            pl_activation activation;
            float limit;
            bool gated;
            pl_role up, down;
        } mlp;
        /* A row goes through the `used` experts that its router chooses. */
        struct {
            pl_activation activation;
            float limit;
            bool gated;
            uint32_t used;
            uint32_t latent; /* the size of the experts' inputs and outputs, or 0 for the hidden size */
            pl_routing routing;
        } experts;
        struct {
            float cap; /* of logits, as of attention's scores */
        } head;
    };
} pl_sublayer;

typedef struct {
    uint8_t count;
    uint8_t sublayers[PL_MAX_SUBLAYERS_IN_LAYER];
} pl_layer;

typedef struct {
    uint32_t hidden;
    uint32_t vocab;
    uint32_t max_positions;
    pl_norm_kind norm;
    float norm_epsilon;

    /* A token passes the embedding, the layers and the head, in that order. */
    pl_layer embedding, layers[PL_MAX_LAYERS], head;
    uint32_t layer_count;

    pl_sublayer sublayers[PL_MAX_SUBLAYERS];
    uint32_t sublayer_count;
    pl_weight weights[PL_MAX_WEIGHTS];
    uint32_t weight_count;
    pl_cache_pool pools[PL_MAX_POOLS];
    uint32_t pool_count; /* of those with page tables, so without PL_STATE_POOL */

    struct {
        pl_rope rope;
        uint32_t pairs;
    } ropes[PL_MAX_ROPES];
    uint32_t rope_count;
} pl_model;

#define PL_FOR_EACH_WEIGHT(w, model, sublayer)                                                               \
    for (const pl_weight *(w) = (model)->weights + (sublayer)->first_weight;                                 \
         (w) < (model)->weights + (sublayer)->first_weight + (sublayer)->weight_count; (w)++)

/* The embedding and the head have numbers beside the layers', for code that treats all alike. */
enum { PL_EMBEDDING_LAYER = PL_MAX_LAYERS, PL_HEAD_LAYER, PL_LAYER_NUMBERS, PL_NO_LAYER = PL_LAYER_NUMBERS };

static inline bool pl_is_outer_layer(uint32_t number) {
    return number == PL_EMBEDDING_LAYER || number == PL_HEAD_LAYER;
}

const pl_layer *pl_layer_at(const pl_model *m, uint32_t number);
/* The layer that a token passes next, or PL_NO_LAYER after the head. The first is PL_EMBEDDING_LAYER. */
uint32_t pl_next_layer(const pl_model *m, uint32_t number);

#define PL_FOR_EACH_LAYER(number, model)                                                                     \
    for (uint32_t number = PL_EMBEDDING_LAYER; (number) != PL_NO_LAYER;                                      \
         (number) = pl_next_layer(model, number))

/* How many layers have the sublayer. */
uint32_t pl_sublayer_uses(const pl_model *m, const pl_sublayer *s);
/* The first in the table of that kind, or NULL. */
const pl_sublayer *pl_first_sublayer(const pl_model *m, pl_sublayer_kind kind);
/* The sublayer's weight in that role, or NULL. */
const pl_weight *pl_sublayer_weight(const pl_model *m, const pl_sublayer *s, pl_role role);

static inline uint32_t pl_stack_size(const pl_sublayer *s, const pl_weight *w) {
    return w->stacked ? s->sizes[PL_EXPERTS_AXIS] : 1;
}

/* How many layers keep a cache in the pool. */
uint32_t pl_pool_layers(const pl_model *m, uint32_t pool);

static inline bool pl_model_has_state(const pl_model *m) {
    return m->pools[PL_STATE_POOL].keeps == PL_KEEPS_STATE;
}

/* Parameters, with tied ones counted once. */
size_t pl_model_parameters(const pl_model *m);

/* The most tokens that a sequence may have with PL_USUAL_ROPE, after which it takes PL_LONG_ROPE. It is 0 for
 * a model that has no long table. */
uint32_t pl_short_rope_tokens(const pl_model *m);
