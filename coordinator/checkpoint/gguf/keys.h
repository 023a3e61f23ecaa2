/* keys.h: the table of a GGUF file's keys. Each is honoured, harmless or refused, and a key of the
 * architecture or the tokenizer that the table lacks is refused too. The table also has each key's type, and
 * what llama.cpp takes an absent one to mean, so a section that has been checked is read without failures.
 *     pl_gguf_section s = {metadata, &pl_gguf_model_keys, "gemma2"};
 *     if (!pl_gguf_check(&s, st)) return false;
 *     cap = pl_gguf_number(&s, "attn_logit_softcapping");   // 50 if absent, and 0 in other architectures */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "common/base/status.h"

typedef struct pl_gguf_table pl_gguf_table;
extern const pl_gguf_table pl_gguf_general_keys, pl_gguf_model_keys, pl_gguf_tokenizer_keys;

/* The keys that begin with one word: "general", "tokenizer", or the name of the architecture. */
typedef struct {
    json_t *metadata;
    const pl_gguf_table *table;
    const char *prefix;
} pl_gguf_section;

bool pl_gguf_check(const pl_gguf_section *s, pl_status *st);

/* Ollama's converter leaves out the constants of Gemma 3 that are built into its engine, so llama.cpp refuses
 * or misreads those files. This recognises such a file by Ollama's keys, and adds Ollama's values. */
bool pl_gguf_add_assumed_keys(json_t *metadata, pl_status *st);

/* These take a name from the table, without the prefix. The first returns NULL if the key is absent, or is
 * not honoured in this architecture. */
json_t *pl_gguf_value(const pl_gguf_section *s, const char *name);
double pl_gguf_number(const pl_gguf_section *s, const char *name);
uint32_t pl_gguf_count(const pl_gguf_section *s, const char *name);
uint32_t pl_gguf_count_or(const pl_gguf_section *s, const char *name, uint32_t otherwise);
bool pl_gguf_flag(const pl_gguf_section *s,
                  const char *name); /* also of a key that may have only one value */
bool pl_gguf_honours(const pl_gguf_section *s, const char *name);
const char *pl_gguf_text(const pl_gguf_section *s, const char *name); /* "" if it is absent */

/* Fails with "KEY is VALUE, which is not supported WHEN", and a remedy. `when` may be empty. */
bool pl_gguf_refuse(const pl_gguf_section *s, const char *name, const char *when, pl_status *st);

/* `words` are separated by spaces. */
bool pl_gguf_is_among(const char *word, const char *words);
