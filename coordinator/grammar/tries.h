/* tries.h: the inside of a vocabulary. Tokens of plain characters (plain.h) are in one trie, and all others
 * in a second, far smaller one. A trie's nodes lie in the order of a depth-first walk, so a walk reads memory
 * forwards, and skips a subtree by its size. */
#pragma once

#include "common/base/slice.h"
#include "coordinator/grammar/vocabulary.h"

enum {
    PL_TRIE_TOKEN_BITS = 21,
    PL_TRIE_SIZE_BITS = 23,
    PL_TRIE_DEPTH_BITS = 11,
    PL_MAX_TRIE_DEPTH = 1 << PL_TRIE_DEPTH_BITS, /* A token of more bytes is never allowed. */
    PL_SHORT_TOKEN_MASKS = 16,
};

/* Tokens of the same text are siblings with the same byte. */
typedef struct {
    uint32_t token : PL_TRIE_TOKEN_BITS; /* the one that ends here, or else one that ends below */
    uint32_t depth : PL_TRIE_DEPTH_BITS; /* the number of bytes before this one */
    uint32_t byte : 8;
    uint32_t ends_token : 1;
    uint32_t size : PL_TRIE_SIZE_BITS; /* the nodes of its subtree, with itself */
} pl_token_node;

typedef struct {
    pl_token_node *nodes;
    uint32_t starts[257]; /* where the tokens that begin with each byte start, and the end */
} pl_token_trie;

typedef struct {
    uint32_t token, characters;
} pl_long_token;

struct pl_vocabulary {
    const pl_tokenizer *tokenizer;
    uint32_t token_count, mask_words;
    uint32_t *controls; /* a mask */
    pl_token_trie plain, others;

    uint32_t *plain_masks; /* mask n has the plain tokens of at most n characters, and the last has all */
    pl_long_token *long_tokens; /* the plain ones that are only in the last mask */
    uint32_t long_token_count;
    uint32_t longest_plain; /* in characters */
};

/* The size of the longest control token with which the text begins, or 0. */
size_t pl_vocabulary_control_at(const pl_vocabulary *v, pl_slice text);

/* A token's text, which is empty if no grammar allows the token. */
pl_slice pl_vocabulary_text(const pl_vocabulary *v, int32_t token);

/* Sets a mask to the plain tokens of at most so many characters. */
void pl_vocabulary_plain_mask(const pl_vocabulary *v, uint32_t characters, uint32_t *mask);

static inline bool pl_mask_has(const uint32_t *mask, uint32_t token) {
    return mask[token / 32] >> token % 32 & 1;
}
