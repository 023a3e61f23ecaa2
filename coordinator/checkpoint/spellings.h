/* spellings.h: which of a model's tensors a name in a checkpoint stands for, however transformers, a trainer
 * or a GGUF converter has spelled it. These are pure functions.
 *     const char *name = "_orig_mod.model.layers.3.mlp.up_proj.qweight";
 *     pl_name_meaning n = pl_tensor_name_parse(family, model, false, name);
 *     // PL_WEIGHT_NAME: PL_UP in layer 3, with the suffix "qweight" */
#pragma once

#include "common/model/family.h"
#include "common/model/tensor.h"

typedef enum {
    PL_UNKNOWN_NAME,
    PL_WEIGHT_NAME,     /* an array of one of the model's tensors */
    PL_BUFFER_NAME,     /* a table that follows from the configuration, such as a causal mask */
    PL_OTHER_PART_NAME, /* of a module that text does not pass through, such as a vision tower */
    PL_DRAFT_NAME,      /* shows that its layer is a draft head, which only guesses tokens ahead */
    PL_ADAPTER_NAME,
} pl_name_kind;

typedef struct {
    pl_name_kind kind;
    bool in_layer;
    uint32_t layer; /* which may be beyond the model's last */
    /* The rest is for PL_WEIGHT_NAME. */
    pl_tensor tensor;
    bool is_whole_stack; /* it holds all of a layer's experts, along its first dimension */
    char suffix[32];     /* which of the tensor's arrays it is: "weight", "bias", "scales" */
} pl_name_meaning;

pl_name_meaning pl_tensor_name_parse(const pl_family *family, const pl_model *model, bool gguf,
                                     const char *name);

/* The usual name of a tensor, for the message that it is missing. */
typedef struct {
    char text[128];
} pl_usual_name;
pl_usual_name pl_tensor_usual_name(const pl_family *family, bool gguf, const pl_tensor *t);
