#include "coordinator/reply/markup_terms.h"

pl_term pl_markup_space(pl_terms *t) {
    pl_byte_set set = {0};
    for (const char *c = PL_GAP_CHARACTERS; *c; c++) pl_byte_set_add(&set, (uint8_t)*c);
    return pl_term_bytes(t, set);
}

/* A key that cannot be written gives PL_NOTHING at once, so that its schema can be refused or relaxed. */
static pl_term key_term(pl_terms *t, pl_term key, char end) {
    pl_byte_set bytes = PL_ALL_BYTES;
    pl_byte_set_remove(&bytes, (uint8_t)end);
    pl_term written = pl_term_both(t, key, pl_term_repeat(t, pl_term_bytes(t, bytes), 0, PL_MAX_KEY_BYTES));
    return pl_term_is_empty(t, written) ? PL_NOTHING : written;
}

/* `next` is the byte after the symbol in the pattern. */
static pl_term symbol_term(pl_terms *t, char symbol, char next, const pl_markup_fillers *fillers) {
    switch (symbol) {
    case PL_SYMBOL_GAP: return pl_term_repeat(t, pl_markup_space(t), 0, PL_MAX_GAP_BYTES);
    case PL_SYMBOL_NUMBER: return pl_term_repeat(t, pl_term_range(t, '0', '9'), 1, PL_MAX_NUMBER_BYTES);
    case PL_SYMBOL_ID:
        return pl_term_repeat(
            t,
            PL_ANY_OF(t, pl_term_range(t, '0', '9'), pl_term_range(t, 'a', 'z'), pl_term_range(t, 'A', 'Z')),
            1, PL_MAX_WORD_BYTES);
    case PL_SYMBOL_KEY: return key_term(t, fillers->key, next);
    case PL_SYMBOL_TYPE: return fillers->type;
    default: return PL_EMPTY_TEXT;
    }
}

/* The term for all that is left. Each branch of an EITHER gets its own copy of what follows, since a NAME in
 * one of them decides on the arguments at the very end. */
static pl_term rest_term(pl_terms *t, const char *pattern, pl_patterns later, pl_markup_fillers f) {
    while (!*pattern && *later) pattern = *later++;
    if (!*pattern || *pattern == PL_SYMBOL_AHEAD) return PL_EMPTY_TEXT;
    pl_slice literal = pl_markup_marker(pattern);
    if (literal.size > 0) {
        pl_term first = f.follows_prose ? pl_term_marker_or_text(t, literal) : pl_term_marker(t, literal);
        f.follows_prose = false;
        return PL_SEQUENCE(t, first, rest_term(t, pattern + literal.size, later, f));
    }
    char symbol = *pattern++;
    if (symbol == PL_SYMBOL_OR) return rest_term(t, pl_markup_skip_branch(pattern), later, f);
    pl_term rest = rest_term(t, pattern, later, f);
    if (symbol == PL_SYMBOL_EITHER)
        return PL_ANY_OF(t, rest, rest_term(t, pl_markup_skip_branch(pattern), later, f));
    if (symbol != PL_SYMBOL_NAME && symbol != PL_SYMBOL_QUOTED_NAME)
        return PL_SEQUENCE(t, symbol_term(t, symbol, *pattern, &f), rest);
    for (size_t i = 0; i < f.tool_count; i++)
        f.scratch[i] = PL_SEQUENCE(t, f.names[i], rest, f.arguments ? f.arguments[i] : PL_EMPTY_TEXT);
    return pl_term_any_of(t, f.scratch, f.tool_count);
}

pl_term pl_markup_term(pl_terms *t, pl_patterns patterns, pl_markup_fillers fillers) {
    return rest_term(t, "", patterns, fillers);
}
