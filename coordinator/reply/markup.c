#include "coordinator/reply/markup.h"

#include "common/base/size.h"
#include "coordinator/reply/parts.h"

static bool is_symbol(char c) {
    return (c >= PL_SYMBOL_GAP && c <= PL_SYMBOL_ID) || (c >= PL_SYMBOL_EITHER && c <= PL_SYMBOL_THEN);
}

pl_slice pl_markup_marker(const char *pattern) {
    size_t size = 0;
    while (pattern[size] && !is_symbol(pattern[size])) size++;
    return (pl_slice){pattern, size};
}

const char *pl_markup_skip_branch(const char *pattern) {
    for (int depth = 0;; pattern++) {
        if (depth == 0 && (*pattern == PL_SYMBOL_OR || *pattern == PL_SYMBOL_END_EITHER)) return pattern + 1;
        depth += (*pattern == PL_SYMBOL_EITHER) - (*pattern == PL_SYMBOL_END_EITHER);
    }
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_in_word(char c) {
    return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static size_t run_size(pl_slice text, bool (*belongs)(char), size_t max) {
    size_t size = 0;
    while (size < PL_MIN(text.size, max) && belongs(text.data[size])) size++;
    return size;
}

/* How much of the text a symbol takes. `next` is the byte after it in the pattern. */
static size_t symbol_size(char symbol, char next, pl_slice text) {
    size_t size = 0;
    switch (symbol) {
    case PL_SYMBOL_GAP: return run_size(text, pl_is_gap, PL_MAX_GAP_BYTES);
    case PL_SYMBOL_NAME: return run_size(text, pl_may_be_in_name, PL_MAX_TOOL_NAME_BYTES);
    case PL_SYMBOL_NUMBER: return run_size(text, is_digit, PL_MAX_NUMBER_BYTES);
    case PL_SYMBOL_KEY:
        while (size < PL_MIN(text.size, (size_t)PL_MAX_KEY_BYTES) && text.data[size] != next) size++;
        return size;
    case PL_SYMBOL_QUOTED_NAME:
        while (size < PL_MIN(text.size, (size_t)PL_MAX_TOOL_NAME_BYTES) && text.data[size] != '"')
            size += text.data[size] == '\\' ? 2 : 1;
        return PL_MIN(size, text.size);
    default: return run_size(text, is_in_word, PL_MAX_WORD_BYTES);
    }
}

/* A place in the patterns and in the text, with what has been found on the way there. */
typedef struct {
    const char *pattern;
    pl_patterns later;
    pl_slice text;
    size_t at;
    bool looks_ahead;
    pl_markup found;
} search;

static pl_markup go_on(search s);

static pl_markup better(pl_markup first, pl_markup second) {
    return second.outcome > first.outcome ? second : first;
}

/* A name may hold what follows it, as "a:1" does in "functions.a:1:0", so each end is tried. */
static pl_markup go_on_after_name(search s, size_t longest) {
    pl_markup best = {.outcome = s.at + longest == s.text.size ? PL_MARKUP_POSSIBLE : PL_MARKUP_ABSENT};
    for (size_t size = longest, start = s.at; size > 0 && best.outcome != PL_MARKUP_FOUND; size--) {
        s.at = start + size;
        s.found.name = pl_slice_between(s.text, start, s.at);
        best = better(best, go_on(s));
    }
    return best;
}

static pl_markup go_on(search s) {
    for (;;) {
        char c = *s.pattern++;
        if (!s.looks_ahead) s.found.size = s.at;
        if (c == '\0') {
            if (!*s.later) return s.found;
            s.pattern = *s.later++;
        } else if (c == PL_SYMBOL_EITHER) {
            search second = s;
            second.pattern = pl_markup_skip_branch(s.pattern);
            return better(go_on(s), go_on(second));
        } else if (c == PL_SYMBOL_OR) {
            s.pattern = pl_markup_skip_branch(s.pattern);
        } else if (c == PL_SYMBOL_AHEAD) {
            s.looks_ahead = true;
        } else if (c == PL_SYMBOL_END_EITHER || c == PL_SYMBOL_THEN) {
            continue;
        } else if (s.at == s.text.size) {
            return (pl_markup){.outcome = PL_MARKUP_POSSIBLE};
        } else if (!is_symbol(c)) {
            if (s.text.data[s.at++] != c) return (pl_markup){.outcome = PL_MARKUP_ABSENT};
        } else {
            pl_slice taken = pl_slice_between(s.text, s.at, s.text.size);
            taken.size = symbol_size(c, *s.pattern, taken);
            if (c == PL_SYMBOL_NAME) return go_on_after_name(s, taken.size);
            if (taken.size == 0 && c >= PL_SYMBOL_TYPE) return (pl_markup){.outcome = PL_MARKUP_ABSENT};
            if (c == PL_SYMBOL_QUOTED_NAME || c == PL_SYMBOL_KEY) s.found.name = taken;
            if (c == PL_SYMBOL_TYPE) s.found.type = taken;
            s.at += taken.size;
        }
    }
}

pl_markup pl_markup_match(pl_patterns patterns, pl_slice text) {
    return go_on((search){.pattern = "", .later = patterns, .text = text, .found.outcome = PL_MARKUP_FOUND});
}
