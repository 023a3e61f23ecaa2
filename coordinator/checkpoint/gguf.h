/* gguf.h: reads a GGUF file to the same effect as llama.cpp does. docs/gguf.md lists the few departures. A
 * function that returns JSON gives a new reference, or NULL with a failure. */
#pragma once

#include "coordinator/checkpoint/checkpoint.h"
#include "coordinator/checkpoint/formats/gguf.h"
#include "coordinator/checkpoint/gguf_keys.h"

/* gguf_model.c */
bool pl_gguf_read_config(const char *path, pl_config *c, pl_status *st); /* into a zeroed one */
/* Appends the path, or those of all the parts of its split. */
bool pl_gguf_paths(const char *path, json_t *paths, pl_status *st);

/* gguf_positions.c, once the shape is known. `divisors` has the values of the rope's tensors, by name. */
bool pl_gguf_read_rope(const pl_gguf_section *s, const json_t *divisors, const pl_family *f, pl_hparams *h,
                       pl_status *st);
bool pl_gguf_read_window(const pl_gguf_section *s, const pl_family *f, pl_hparams *h, pl_status *st);

/* gguf_tokenizer.c: the text's side of a model, in the terms of Hugging Face's files:
 *     {"tokenizer": as tokenizer.json, or a vocabulary of pieces, or null,
 *      "config": as tokenizer_config.json,
 *      "end_tokens": the ids of those that are known by their text, and of EOS} */
json_t *pl_gguf_text_files(const char *path, pl_status *st);
/* Only the end tokens that are known by their text, for a model that is given another tokenizer. */
json_t *pl_gguf_end_tokens(const char *path, pl_status *st);

/* gguf_pretokenizers.c: what tokenizer.ggml.pre stands for. */
typedef struct {
    const char *names;       /* separated by spaces */
    const char *patterns[6]; /* each cuts the pieces that the one before has left */
    bool ignore_merges;      /* a word that is a token is taken whole */
    bool adds_bos;           /* unless the file says */
    bool lacks_bos;          /* likewise */
} pl_gguf_pretokenizer;
const pl_gguf_pretokenizer *pl_gguf_pretokenizer_named(const char *name); /* NULL if there is none */

/* gguf_special_tokens.c: converters have often missed or mistyped special tokens, which llama.cpp knows by
 * their text. This corrects `types`, which has one for each token, and appends end tokens to `ends`. */
typedef enum {
    PL_GGUF_NORMAL = 1,
    PL_GGUF_UNKNOWN,
    PL_GGUF_CONTROL,
    PL_GGUF_USER_DEFINED,
    PL_GGUF_UNUSED,
    PL_GGUF_BYTE,
} pl_gguf_token_type;
void pl_gguf_find_special_tokens(const pl_gguf_section *s, const json_t *ids_by_text, uint8_t *types,
                                 json_t **ends);
