/* bpe.h: the "model" of tokenizer.json, which turns a word into tokens. A word starts as one symbol for each
 * byte (byte-level), or for each character, falling back to its bytes or to the unknown token. */
#pragma once

#include "coordinator/text/tokenizer/fields.h"
#include "coordinator/text/tokenizer/merges.h"

#define PL_MAX_TOKEN_IDS ((int32_t)1 << 22)

typedef struct pl_bpe_entry pl_bpe_entry;
typedef struct {
    pl_bpe_entry *slots; /* a hash table of the vocabulary, by spelling */
    size_t mask;
    pl_buffer spellings;
    pl_merges merges;
    bool byte_level, fuse_unknown;
    int32_t unknown;                  /* or -1: what has no token is dropped */
    int32_t byte_ids[256];            /* or -1 */
    uint8_t neighbours[256][256 / 8]; /* a bit for each pair of bytes that some token has side by side */
} pl_bpe;

/* Afterwards the section's "vocab" is known to map strings to ids below PL_MAX_TOKEN_IDS. */
bool pl_bpe_read(pl_bpe *b, const json_t *section, bool byte_level, pl_status *st);
void pl_bpe_free(pl_bpe *b);

bool pl_bpe_lacks(const pl_bpe *b, pl_slice character); /* see pl_tokenizer_lacks */

/* Appends a word's tokens to the merger's ids. It may stop early once those pass `max_bytes`. A banned token
 * is emitted only for a single symbol that has no other spelling. */
bool pl_bpe_encode(const pl_bpe *b, pl_slice word, pl_merger *merger, size_t max_bytes, pl_status *st);
