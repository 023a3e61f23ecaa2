/* classes.h: what transformers keeps in the code of its tokenizer classes, and not in a folder's files: which
 * class a folder gets, its default special tokens, and the steps around the vocabulary.
 * docs/text.md lists where this differs from version 5, and why. */
#pragma once

#include "coordinator/text/tokenizer/fields.h"

typedef enum {
    PL_STEPS_FROM_FILE,
    PL_STEPS_LLAMA,      /* "add_prefix_space" and "legacy" decide where a space is put before text */
    PL_STEPS_CODE_LLAMA, /* the same, but never "legacy" */
    PL_STEPS_BYTE_LEVEL,
} pl_class_steps;

typedef struct {
    const char *name; /* without "Fast" */
    pl_class_steps steps;
    struct {
        const char *key, *text;
    } tokens[8];         /* its special tokens, where the files do not mention the key */
    bool all_special;    /* a token in the settings' special lists is special, whatever its flag says */
    bool nfc;            /* these two are for vocab.json, which says nothing of them */
    const char *pattern; /* NULL: GPT-2's */
    /* Qwen 3.5's files name Qwen2's class, which writes its own pattern into any tokenizer.json that it
     * saves. This class puts `pattern` back in the place of that one. */
    const char *mistaken_pattern;
} pl_tokenizer_class;

extern const pl_tokenizer_class pl_generic_class; /* PreTrainedTokenizerFast, and any that is not known */

/* `config` is tokenizer_config.json and `model_config` config.json. pl_declared_class returns the class
 * that they name, and pl_chosen_class the one that AutoTokenizer takes, which differs for some types of
 * model. */
const pl_tokenizer_class *pl_declared_class(const json_t *config, const json_t *model_config);
const pl_tokenizer_class *pl_chosen_class(const json_t *config, const json_t *model_config);

/* These set the normalizer, pre-tokenizer and decoder of `root`, which has the form of tokenizer.json. It
 * came from that file, from tokenizer.model, or from vocab.json and merges.txt. False: out of memory. */
bool pl_class_adjust_json(const pl_tokenizer_class *c, const json_t *config, json_t *root);
bool pl_class_adjust_pieces(const pl_tokenizer_class *c, const json_t *config, json_t *root);
bool pl_class_complete_vocab(const pl_tokenizer_class *c, const json_t *config, json_t *root);

/* Some of Mistral's files were published with Llama 3's pattern, which "fix_mistral_regex" corrects. */
bool pl_fix_mistral_pattern(const json_t *config, const json_t *model_config, json_t *root);
