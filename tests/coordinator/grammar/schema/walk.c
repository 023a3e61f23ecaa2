#include "tests/coordinator/grammar/schema/walk.h"

#include <stdlib.h>

#include "common/base/size.h"

enum { MOST_BYTES = 6000, LONGEST_HINT = 40 };

typedef struct {
    pl_matcher *matcher;
    pl_workspace *workspace;
    pl_random *dice;
    pl_buffer *text;
    bool too_deep;
} walker;

static bool try_text(walker *w, pl_slice piece) {
    pl_match match = piece.size ? pl_matcher_accept_text(w->matcher, w->workspace, piece) : PL_MATCH_REJECTED;
    w->too_deep |= match == PL_MATCH_TOO_DEEP;
    if (match == PL_MATCH_OK) pl_buffer_append_slice(w->text, piece);
    return match == PL_MATCH_OK;
}

static bool try_one_of(walker *w, const char *const *pieces, uint32_t count) {
    uint32_t first = pl_random_below(w->dice, count);
    for (uint32_t i = 0; i < count; i++)
        if (try_text(w, pl_slice_of(pieces[(first + i) % count]))) return true;
    return false;
}

static bool is_delimiter(char c) {
    return c == '"' || c == ',' || c == ' ' || c == ']' || c == '}' || c == '[';
}

static bool try_hint(walker *w, pl_slice hints) {
    size_t start = pl_random_below(w->dice, (uint32_t)hints.size), end = start;
    while (start > 0 && end - start < LONGEST_HINT && !is_delimiter(hints.data[start - 1])) start--;
    while (end < hints.size && end - start < LONGEST_HINT && !is_delimiter(hints.data[end])) end++;
    if (start > 0 && end < hints.size && hints.data[start - 1] == '"' && hints.data[end] == '"' &&
        try_text(w, pl_slice_between(hints, start - 1, end + 1)))
        return true;
    return try_text(w, pl_slice_between(hints, start, end));
}

static bool try_any_byte(walker *w) {
    uint32_t first = pl_random_below(w->dice, 256), stride = 2 * pl_random_below(w->dice, 128) + 1;
    for (uint32_t i = 0; i < 256; i++) {
        char byte = (char)(first + i * stride);
        if (byte != '\xFF' && try_text(w, (pl_slice){&byte, 1})) return true;
    }
    return false;
}

static bool step(walker *w, pl_slice hints, bool hurried) {
    static const char *const closers[] = {"\"", "}", "]", "@", "@</", ">", ":"};
    static const char *const common[] = {",", ",", ":",   "[", "{", "\"",      "null", "true", "false",
                                         "-", "0", "1",   "2", "5", "9",       ".",    ".0",   "e",
                                         "a", "b", "\\n", "é", "x", "\\u0061", "<"};
    uint32_t roll = pl_random_below(w->dice, 100);
    if (hurried && roll < 90 && (try_text(w, pl_slice_of("}")) || try_text(w, pl_slice_of("]"))) && roll % 2)
        return true;
    if (roll < (hurried ? 80U : 25U) && try_one_of(w, closers, PL_COUNT(closers))) return true;
    for (unsigned tries = 0; hints.size > 0 && roll % 2 && tries < 3; tries++)
        if (try_hint(w, hints)) return true;
    return (roll % 8 != 0 && try_one_of(w, common, PL_COUNT(common))) || try_any_byte(w);
}

walk_result walk_grammar(const pl_grammar *g, pl_workspace *workspace, pl_random *dice, pl_slice hints,
                         pl_buffer *text) {
    void *block = malloc(pl_matcher_bytes(g));
    PL_ASSERT(block);
    walker w = {.matcher = pl_matcher_start(block, g), .workspace = workspace, .dice = dice, .text = text};
    size_t leisure = (size_t)10 << pl_random_below(dice, 6);
    walk_result result = WALK_TOO_LONG;
    while (result == WALK_TOO_LONG && text->size < MOST_BYTES) {
        bool hurried = text->size > leisure;
        if (pl_matcher_may_end(w.matcher) && pl_random_below(dice, hurried ? 1 : 4) == 0)
            result = WALK_ENDED;
        else if (!step(&w, hints, hurried))
            result = pl_matcher_may_end(w.matcher) ? WALK_ENDED : w.too_deep ? WALK_TOO_DEEP : WALK_STUCK;
    }
    free(block);
    return result;
}
