#include "coordinator/text/tokenizer/added.h"

#include "common/base/utf8.h"
#include "coordinator/text/tokenizer/unicode.h"

bool pl_added_insert(pl_added_set *set, pl_slice content, pl_added_token token) {
    uint32_t node = pl_trie_insert(&set->trie, content);
    pl_buffer_append(&set->tokens, &token, sizeof token);
    if (!node || set->tokens.failed) return false;
    pl_trie_at(&set->trie, node)->value = (uint32_t)(set->tokens.size / sizeof token);
    return true;
}

void pl_added_free(pl_added_set *set) {
    pl_trie_free(&set->trie);
    pl_buffer_free(&set->tokens);
}

/* Returns the tokens that start at one place in the text, one for each call, from the shortest. For the first
 * call, `node` is 0 and `end` is that place. */
static const pl_added_token *next_longer(const pl_added_set *set, pl_slice text, uint32_t *node,
                                         size_t *end) {
    while (*end < text.size && (*node = pl_trie_child(&set->trie, *node, (uint8_t)text.data[(*end)++]))) {
        uint32_t value = pl_trie_at(&set->trie, *node)->value;
        if (value) return (const pl_added_token *)set->tokens.data + (value - 1);
    }
    return NULL;
}

void pl_added_visit(const pl_added_set *set, const char *lead, pl_slice text,
                    void (*visit)(void *context, int32_t id, pl_slice spelling), void *context) {
    uint32_t after_lead = 0;
    for (; *lead; lead++)
        if (!(after_lead = pl_trie_child(&set->trie, after_lead, (uint8_t)*lead))) return;
    for (size_t start = 0; start < text.size; start++) {
        uint32_t node = after_lead;
        size_t end = start;
        for (const pl_added_token *token; (token = next_longer(set, text, &node, &end));)
            visit(context, token->id, pl_slice_between(text, start, end));
    }
}

static const pl_added_token *longest_at(const pl_added_scan *scan, size_t start, size_t *end) {
    const pl_added_token *longest = NULL;
    uint32_t node = 0;
    size_t at = start;
    for (const pl_added_token *token; (token = next_longer(scan->set, scan->text, &node, &at));) {
        if (!token->stays_text &&
            !scan->allows(scan->context, token->id, pl_slice_between(scan->text, start, at)))
            continue;
        longest = token;
        *end = at;
    }
    return longest;
}

static bool touches_word(pl_slice text, size_t start, size_t end) {
    return (start > 0 && pl_unicode_is_word(pl_utf8_previous(text, &start))) ||
           (end < text.size && pl_unicode_is_word(pl_utf8_next(text, &end)));
}

static size_t widen_left(const pl_added_scan *scan, size_t start) {
    for (size_t at = start; at > scan->taken && pl_unicode_is_space(pl_utf8_previous(scan->text, &at));)
        start = at;
    return PL_MAX(start, scan->taken);
}

static size_t widen_right(pl_added_scan *scan, size_t end) {
    end = PL_MAX(end, scan->spaces_end);
    for (size_t at = end; at < scan->text.size && pl_unicode_is_space(pl_utf8_next(scan->text, &at));)
        end = at;
    scan->spaces_end = end;
    return end;
}

bool pl_added_next(pl_added_scan *scan, pl_slice *plain, int32_t *id) {
    if (scan->finished) return false;
    while (scan->set->tokens.size > 0 && scan->searched < scan->text.size) {
        size_t start = scan->searched;
        size_t end = start + 1;
        const pl_added_token *token = longest_at(scan, start, &end);
        scan->searched = end; /* as in `tokenizers`, the search goes on inside stripped white space */
        if (!token || token->stays_text || (token->single_word && touches_word(scan->text, start, end)))
            continue;
        if (token->lstrip) start = widen_left(scan, start);
        if (token->rstrip) end = widen_right(scan, end);
        if (start >= end) continue;
        *plain = pl_slice_between(scan->text, scan->taken, PL_MAX(start, scan->taken));
        *id = token->id;
        scan->taken = end;
        return true;
    }
    *plain = pl_slice_between(scan->text, scan->taken, scan->text.size);
    *id = -1;
    scan->finished = true;
    return true;
}
