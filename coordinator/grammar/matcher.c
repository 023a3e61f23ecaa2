/* matcher.c: a workspace may forget a matcher's state at any time, so the matcher holds enough to find it
 * again: the image of a recent state, and the bytes that have come since. A state that is too large for an
 * image, such as the start of a key among hundreds, seldom lasts for more than a few bytes. */
#include "coordinator/grammar/matcher.h"

#include "common/base/size.h"
#include "coordinator/grammar/image.h"
#include "coordinator/grammar/mask.h"
#include "coordinator/grammar/plain.h"
#include "coordinator/grammar/tries.h"

enum {
    LEAST_MATCHER_BYTES = 8192, /* enough for about a hundred levels of nesting */
    BYTES_PER_GRAMMAR_NODE = 4,
    IMAGE_INTERVAL = 64,    /* bytes of text */
    FUEL = 2 * 1000 * 1000, /* for one call, at some ten nanoseconds for each step */
};

struct pl_matcher {
    const pl_grammar *grammar;
    uint64_t epoch; /* that of the workspace in which `state` holds */
    pl_state state;
    bool may_end;
    pl_term image_root;
    pl_store_size image_size;
    uint32_t text_size;
    pl_node image[]; /* the nodes, then their words, and then the text */
};

size_t pl_matcher_bytes(const pl_grammar *g) {
    size_t bytes = LEAST_MATCHER_BYTES + (size_t)g->node_count * BYTES_PER_GRAMMAR_NODE;
    return PL_MIN(pl_round_up(bytes, 8), PL_MAX_MATCHER_BYTES);
}

pl_matcher *pl_matcher_start(void *block, const pl_grammar *g) {
    pl_matcher *m = block;
    *m = (pl_matcher){.grammar = g, .may_end = g->nodes[g->root].flags & PL_NULLABLE, .image_root = g->root};
    return m;
}

bool pl_matcher_may_end(const pl_matcher *m) {
    return m->may_end;
}

static size_t room_bytes(const pl_matcher *m) {
    return pl_matcher_bytes(m->grammar) - sizeof *m;
}

static uint32_t *image_words(pl_matcher *m) {
    return (uint32_t *)(m->image + m->image_size.nodes);
}

static uint8_t *recent_text(pl_matcher *m) {
    return (uint8_t *)(image_words(m) + m->image_size.words);
}

/* Makes the workspace the matcher's for one call, and returns the matcher's state in it. */
static pl_state enter(pl_matcher *m, pl_workspace *w) {
    w->store.grammar = m->grammar;
    w->store.fuel = FUEL;
    if (m->epoch == w->epoch) return m->state;
    pl_state state = pl_state_of(
        w, pl_image_read(&w->store, m->image_root, m->image_size.nodes, m->image, image_words(m)));
    for (uint32_t i = 0; i < m->text_size; i++) state = pl_next_state(w, state, recent_text(m)[i]);
    m->state = state;
    m->epoch = w->epoch;
    return state;
}

/* Returns true if the call must be made again. Only a call that fails in an empty workspace is at fault. */
static bool must_retry(pl_workspace *w, unsigned attempt, pl_match *outcome) {
    if (!w->store.trouble) return false;
    bool was_full = w->store.trouble == PL_STORE_FULL;
    pl_workspace_forget(w);
    *outcome = PL_MATCH_TOO_DEEP;
    return attempt == 0 && was_full;
}

/* An image leaves a quarter of the room for text. */
static bool take_image(pl_matcher *m, pl_store *s, pl_term term) {
    pl_store_size size = pl_image_collect(s, term, PL_EVERY_TERM);
    if (pl_store_bytes(size) > room_bytes(m) / 4 * 3) return false;
    m->image_size = size;
    m->image_root = pl_image_write(s, term, size.nodes, PL_LOCAL, m->image, image_words(m));
    m->text_size = 0;
    return true;
}

static bool append_text(pl_matcher *m, bool is_control, pl_slice text) {
    if (pl_store_bytes(m->image_size) + m->text_size + is_control + text.size > room_bytes(m)) return false;
    if (is_control) recent_text(m)[m->text_size++] = PL_CONTROL_BYTE;
    for (size_t i = 0; i < text.size; i++) recent_text(m)[m->text_size++] = pl_ordinary_byte(text.data[i]);
    return true;
}

static pl_state state_after(pl_workspace *w, pl_state state, pl_slice text) {
    for (size_t i = 0; i < text.size; i++) state = pl_next_state(w, state, pl_ordinary_byte(text.data[i]));
    return state;
}

static pl_match advance(pl_matcher *m, pl_workspace *w, bool is_control, pl_slice text) {
    pl_state state = enter(m, w);
    if (is_control) state = pl_next_state(w, state, PL_CONTROL_BYTE);
    state = state_after(w, state, text);
    if (state == PL_DEAD_STATE || w->store.trouble) return PL_MATCH_REJECTED;
    pl_term term = w->states[state].term;
    bool has_image = m->text_size + text.size >= IMAGE_INTERVAL && take_image(m, &w->store, term);
    if (!has_image && !append_text(m, is_control, text)) return PL_MATCH_TOO_DEEP;
    m->state = state;
    m->may_end = pl_has_flag(&w->store, term, PL_NULLABLE);
    return PL_MATCH_OK;
}

static pl_match accept(pl_matcher *m, pl_workspace *w, bool is_control, pl_slice text) {
    for (unsigned attempt = 0;; attempt++) {
        pl_match outcome = advance(m, w, is_control, text);
        if (!must_retry(w, attempt, &outcome)) return outcome;
    }
}

pl_match pl_matcher_accept(pl_matcher *m, pl_workspace *w, int32_t token) {
    pl_slice text = pl_vocabulary_text(w->vocabulary, token);
    if (text.size == 0) return PL_MATCH_REJECTED;
    return accept(m, w, pl_mask_has(w->vocabulary->controls, (uint32_t)token), text);
}

/* A long text could need more states than a workspace has, so it goes in pieces, through a copy. */
pl_match pl_matcher_accept_text(pl_matcher *m, pl_workspace *w, pl_slice text) {
    if (text.size <= IMAGE_INTERVAL) return accept(m, w, false, text);
    size_t bytes = pl_matcher_bytes(m->grammar);
    pl_matcher *copy = memcpy(w->spare_matcher, m, bytes);
    for (size_t at = 0; at < text.size; at += IMAGE_INTERVAL) {
        pl_match outcome =
            accept(copy, w, false, pl_slice_between(text, at, PL_MIN(at + IMAGE_INTERVAL, text.size)));
        if (outcome != PL_MATCH_OK) return outcome;
    }
    memcpy(m, copy, bytes);
    return PL_MATCH_OK;
}

static bool allows_any(const uint32_t *mask, uint32_t words) {
    for (uint32_t i = 0; i < words; i++)
        if (mask[i]) return true;
    return false;
}

pl_match pl_matcher_fill_mask(pl_matcher *m, pl_workspace *w, uint32_t *mask) {
    for (unsigned attempt = 0;; attempt++) {
        pl_state state = enter(m, w);
        if (!w->store.trouble) pl_mask_of_state(w, state, mask);
        pl_match outcome = !w->store.trouble && allows_any(mask, w->vocabulary->mask_words)
                               ? PL_MATCH_OK
                               : PL_MATCH_REJECTED;
        if (!must_retry(w, attempt, &outcome)) return outcome;
    }
}

pl_match pl_matcher_judge_openings(pl_matcher *m, pl_workspace *w, const uint32_t *tokens, uint32_t *mask) {
    for (unsigned attempt = 0;; attempt++) {
        pl_state state = enter(m, w);
        for (uint32_t token = 0; token < w->vocabulary->token_count; token++) {
            if (!pl_mask_has(tokens, token)) continue;
            pl_slice text;
            text.data = pl_tokenizer_opening_bytes(w->vocabulary->tokenizer, (int32_t)token, &text.size);
            uint32_t bit = UINT32_C(1) << token % 32;
            mask[token / 32] =
                (mask[token / 32] & ~bit) | (state_after(w, state, text) == PL_DEAD_STATE ? 0 : bit);
        }
        pl_match outcome = PL_MATCH_OK;
        if (!must_retry(w, attempt, &outcome)) return outcome;
    }
}
