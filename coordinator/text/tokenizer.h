/* tokenizer.h: turns text into token ids exactly as Hugging Face's `tokenizers` does with the same
 * tokenizer.json. A step that is not supported is refused by name. Once loaded, a tokenizer never changes,
 * and any number of threads may use it. decoder.h goes the other way.
 *     pl_tokenizer *t = pl_tokenizer_present(folder) ? pl_tokenizer_load(folder, st) : NULL;
 *     pl_buffer ids = {0};
 *     if (!pl_tokenizer_encode(t, text, size, true, max_model_len, &ids, st)) return false;
 *     use((const int32_t *)ids.data, ids.size / sizeof(int32_t)); */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "common/base/buffer.h"
#include "common/base/status.h"
#include "coordinator/text/taint.h"
#include "coordinator/text/tokenizer/controls.h"

typedef struct pl_tokenizer pl_tokenizer;

/* Whether the folder has a tokenizer.json, SentencePiece's tokenizer.model, or a vocab.json and merges.txt of
 * a known class. If not, pl_tokenizer_load fails with a message that is fit for a warning: it names any
 * tokenizer of another format that is there, and how to convert it. */
bool pl_tokenizer_present(const char *folder);

/* Reads the first of those, and applies the folder's other files as transformers' AutoTokenizer does. */
pl_tokenizer *pl_tokenizer_load(const char *folder, pl_status *st);
/* `root`, which it may change, is a tokenizer.json that is followed as it stands, or a vocabulary of pieces
 * (tokenizer/pieces.h). `config` may be NULL, or give "eos_token" and "split_special_tokens". */
pl_tokenizer *pl_tokenizer_from_json(json_t *root, const json_t *config, pl_status *st);
void pl_tokenizer_free(pl_tokenizer *t);

/* Appends int32_t ids to `ids`, or leaves it as it was and fails: as PL_INVALID if the text is not UTF-8, and
 * as PL_EXHAUSTED, without reading on, once it is known to need more than `max_tokens` (SIZE_MAX: no limit).
 * Special tokens that are spelled out in the text are recognised, unless the model's files say otherwise.
 * `add_special_tokens` adds those of the post-processor, such as BOS. */
bool pl_tokenizer_encode(const pl_tokenizer *t, const char *text, size_t size, bool add_special_tokens,
                         size_t max_tokens, pl_buffer *ids, pl_status *st);

/* Adds to `controls` the special tokens, and those added tokens that look like markup and are spelled in
 * `text`, which is the template's. */
bool pl_tokenizer_add_controls(const pl_tokenizer *t, pl_slice text, pl_controls *controls, pl_status *st);
void pl_controls_free(pl_controls *controls);

/* As pl_tokenizer_encode, with no limit. But a control token must be spelled by trusted bytes alone
 * (taint.h). Elsewhere the text is encoded as if the vocabulary did not have that token. */
bool pl_tokenizer_encode_chat(const pl_tokenizer *t, pl_taint_slice prompt, pl_controls controls,
                              bool add_special_tokens, pl_buffer *ids, pl_status *st);

/* One more than the highest id. A model's vocabulary is often padded beyond it. */
uint32_t pl_tokenizer_id_count(const pl_tokenizer *t);

/* The bytes that a token stands for, which need not be UTF-8 and may hold NUL. They live as long as the
 * tokenizer. Any id may be asked for: one without text has size 0. Never NULL. */
const char *pl_tokenizer_token_bytes(const pl_tokenizer *t, int32_t id, size_t *size);
/* The same for a token that opens a text, without the space that some tokenizers put before each text. */
const char *pl_tokenizer_opening_bytes(const pl_tokenizer *t, int32_t id, size_t *size);
bool pl_tokenizer_is_special(const pl_tokenizer *t, int32_t id);
bool pl_tokenizer_strips_after(const pl_tokenizer *t, int32_t id); /* it takes the white space after it */

/* Whether the vocabulary has tokens neither for a character nor for its bytes. Such a character becomes the
 * unknown token, or is dropped if that is -1. */
bool pl_tokenizer_lacks(const pl_tokenizer *t, pl_slice character);
int32_t pl_tokenizer_unknown_token(const pl_tokenizer *t);

/* The id of the tokenizer's eos_token, or -1. */
int32_t pl_tokenizer_end_token(const pl_tokenizer *t);

/* For the plan. The most host memory that a tokenizer takes, which is while it loads. */
size_t pl_tokenizer_host_bytes(size_t vocab_size);
size_t pl_tokenizer_freed_bytes(size_t vocab_size); /* the part of that which is free again afterwards */
/* The most memory that one encoding takes, the growth of `ids` included. */
size_t pl_tokenizer_encode_bytes(size_t text_bytes, size_t max_tokens);
