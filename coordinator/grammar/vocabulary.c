#include "coordinator/grammar/vocabulary.h"

#include <stdlib.h>

#include "common/base/size.h"
#include "common/base/utf8.h"
#include "coordinator/grammar/plain.h"
#include "coordinator/grammar/tries.h"

/* Published vocabularies have between two and three nodes for each token. */
enum { MOST_NODES_PER_TOKEN = 8, SPARE_NODES = 65536, MASK_COUNT = PL_SHORT_TOKEN_MASKS + 2 };

/* A token as a grammar sees it. */
typedef struct {
    const char *text;
    uint32_t token;
    uint16_t size; /* with a control token's extra byte */
    bool is_control, is_plain;
} spelling;

static uint8_t byte_at(const spelling *s, size_t index) {
    return s->is_control && index == 0 ? PL_CONTROL_BYTE : pl_ordinary_byte(s->text[index - s->is_control]);
}

static size_t common_prefix(const spelling *a, const spelling *b) {
    size_t size = 0;
    while (size < a->size && size < b->size && byte_at(a, size) == byte_at(b, size)) size++;
    return size;
}

static int plain_first_then_by_bytes(const void *left, const void *right) {
    const spelling *a = left, *b = right;
    if (a->is_plain != b->is_plain) return b->is_plain - a->is_plain;
    size_t common = common_prefix(a, b);
    return common < a->size && common < b->size ? byte_at(a, common) - byte_at(b, common) : a->size - b->size;
}

/* The number of a token's characters, or 0 if any of them is broken or not plain. */
static uint32_t plain_characters(pl_slice text) {
    if (pl_utf8_valid_size(text) < text.size) return 0;
    uint32_t count = 0;
    for (size_t at = 0; at < text.size; count++)
        if (!pl_is_plain_character(pl_utf8_next(text, &at))) return 0;
    return count;
}

static void add_to_mask(uint32_t *mask, uint32_t token) {
    mask[token / 32] |= UINT32_C(1) << token % 32;
}

static uint32_t *plain_mask(const pl_vocabulary *v, uint32_t index) {
    return v->plain_masks + (size_t)index * v->mask_words;
}

static void add_plain_token(pl_vocabulary *v, uint32_t token, uint32_t characters) {
    for (uint32_t i = PL_MIN(characters, MASK_COUNT - 1U); i < MASK_COUNT; i++)
        add_to_mask(plain_mask(v, i), token);
    if (characters > PL_SHORT_TOKEN_MASKS)
        v->long_tokens[v->long_token_count++] = (pl_long_token){.token = token, .characters = characters};
    v->longest_plain = PL_MAX(v->longest_plain, characters);
}

/* Returns the number of tokens that have a text. */
static size_t classify_tokens(pl_vocabulary *v, pl_controls controls, spelling *spellings) {
    size_t count = 0;
    for (int32_t token = 0; token < (int32_t)v->token_count; token++) {
        pl_slice text = pl_vocabulary_text(v, token);
        if (text.size == 0) continue;
        bool is_control = pl_tokenizer_is_special(v->tokenizer, token) || pl_is_control(controls, token);
        uint32_t characters = is_control ? 0 : plain_characters(text);
        if (is_control) add_to_mask(v->controls, (uint32_t)token);
        if (characters > 0) add_plain_token(v, (uint32_t)token, characters);
        spellings[count++] = (spelling){.text = text.data,
                                        .token = (uint32_t)token,
                                        .size = (uint16_t)(text.size + is_control),
                                        .is_control = is_control,
                                        .is_plain = characters > 0};
    }
    return count;
}

/* How many of a token's nodes are those of the token before it. Its last node is always its own. */
static size_t shared_nodes(const spelling *sorted, size_t index) {
    return index == 0
               ? 0
               : PL_MIN(common_prefix(&sorted[index - 1], &sorted[index]), sorted[index].size - (size_t)1);
}

static size_t count_nodes(const spelling *sorted, size_t count) {
    size_t nodes = 0;
    for (size_t i = 0; i < count; i++) nodes += sorted[i].size - shared_nodes(sorted, i);
    return nodes;
}

static bool build_trie(pl_token_trie *trie, const spelling *sorted, size_t count) {
    pl_token_node *nodes = trie->nodes = calloc(count_nodes(sorted, count) + 1, sizeof *nodes);
    if (!nodes) return false;
    uint32_t path[PL_MAX_TRIE_DEPTH] = {0}, used = 0;
    for (size_t i = 0; i < count; i++) {
        const spelling *s = &sorted[i];
        for (size_t depth = shared_nodes(sorted, i); depth < s->size; depth++) {
            path[depth] = used;
            nodes[used++] = (pl_token_node){.token = s->token,
                                            .depth = (uint32_t)depth,
                                            .byte = byte_at(s, depth),
                                            .ends_token = depth + 1 == s->size};
        }
        for (size_t depth = 0; depth < s->size; depth++) nodes[path[depth]].size = used - path[depth];
        trie->starts[byte_at(s, 0) + 1] = used;
    }
    for (size_t i = 1; i < PL_COUNT(trie->starts); i++)
        trie->starts[i] = PL_MAX(trie->starts[i], trie->starts[i - 1]);
    return true;
}

static size_t most_nodes(uint32_t token_count) {
    return PL_MIN((size_t)token_count * MOST_NODES_PER_TOKEN + SPARE_NODES,
                  ((size_t)1 << PL_TRIE_SIZE_BITS) - 1);
}

static bool fill(pl_vocabulary *v, pl_controls controls, spelling *spellings, pl_status *st) {
    v->controls = calloc(v->mask_words, sizeof *v->controls);
    v->plain_masks = calloc((size_t)MASK_COUNT * v->mask_words, sizeof *v->plain_masks);
    v->long_tokens = malloc(v->token_count * sizeof *v->long_tokens);
    if (!spellings || !v->controls || !v->plain_masks || !v->long_tokens) return pl_fail_memory(st);
    size_t count = classify_tokens(v, controls, spellings), plain = 0;
    qsort(spellings, count, sizeof *spellings, plain_first_then_by_bytes);
    while (plain < count && spellings[plain].is_plain) plain++;
    size_t nodes = count_nodes(spellings, plain) + count_nodes(spellings + plain, count - plain);
    if (nodes > most_nodes(v->token_count) || v->token_count > 1U << PL_TRIE_TOKEN_BITS)
        return pl_fail(
            st, PL_INVALID,
            "the tokenizer has too many tokens, or too long ones, for constrained decoding: %u tokens "
            "with %zu different beginnings",
            v->token_count, nodes);
    return (build_trie(&v->plain, spellings, plain) &&
            build_trie(&v->others, spellings + plain, count - plain)) ||
           pl_fail_memory(st);
}

pl_vocabulary *pl_vocabulary_create(const pl_tokenizer *tokenizer, pl_controls controls, uint32_t token_count,
                                    pl_status *st) {
    pl_vocabulary *v = malloc(sizeof *v);
    if (!v) {
        pl_fail_memory(st);
        return NULL;
    }
    *v = (pl_vocabulary){.tokenizer = tokenizer,
                         .token_count = token_count,
                         .mask_words = (uint32_t)pl_ceil_div(token_count, 32)};
    spelling *spellings = malloc(token_count * sizeof *spellings);
    bool ok = fill(v, controls, spellings, st);
    free(spellings);
    if (ok) return v;
    pl_vocabulary_free(v);
    return NULL;
}

void pl_vocabulary_free(pl_vocabulary *v) {
    if (!v) return;
    free(v->controls);
    free(v->plain_masks);
    free(v->long_tokens);
    free(v->plain.nodes);
    free(v->others.nodes);
    free(v);
}

/* Sorting may take a second copy of the spellings, but gives it back before the larger tries are made. */
size_t pl_vocabulary_host_bytes(uint32_t token_count) {
    size_t masks = (MASK_COUNT + 1) * pl_ceil_div(token_count, 32) * sizeof(uint32_t);
    return sizeof(pl_vocabulary) + masks + token_count * (sizeof(spelling) + sizeof(pl_long_token)) +
           (most_nodes(token_count) + 2) * sizeof(pl_token_node);
}

pl_slice pl_vocabulary_text(const pl_vocabulary *v, int32_t token) {
    pl_slice text;
    text.data = pl_tokenizer_token_bytes(v->tokenizer, token, &text.size);
    if ((uint32_t)token >= v->token_count || text.size >= PL_MAX_TRIE_DEPTH) text.size = 0;
    return text;
}

size_t pl_vocabulary_control_at(const pl_vocabulary *v, pl_slice text) {
    const pl_token_trie *trie = &v->others;
    size_t longest = 0;
    for (uint32_t i = trie->starts[PL_CONTROL_BYTE] + 1; i < trie->starts[PL_CONTROL_BYTE + 1];) {
        pl_token_node node = trie->nodes[i];
        bool matches = node.depth <= text.size && (uint8_t)text.data[node.depth - 1] == node.byte;
        if (matches && node.ends_token) longest = node.depth;
        i += matches ? 1 : node.size;
    }
    return longest;
}

void pl_vocabulary_plain_mask(const pl_vocabulary *v, uint32_t characters, uint32_t *mask) {
    bool has_all = characters >= v->longest_plain;
    uint32_t index = has_all ? MASK_COUNT - 1 : PL_MIN(characters, (uint32_t)PL_SHORT_TOKEN_MASKS);
    memcpy(mask, plain_mask(v, index), v->mask_words * sizeof *mask);
    if (has_all || characters <= PL_SHORT_TOKEN_MASKS) return;
    for (const pl_long_token *t = v->long_tokens; t < v->long_tokens + v->long_token_count; t++)
        if (t->characters <= characters) add_to_mask(mask, t->token);
}
