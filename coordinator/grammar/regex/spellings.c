/* spellings.c: the bytes of characters. A set becomes a trie of its UTF-8, in which the bytes that have the
 * same continuations share a branch, so that one byte always leaves one branch. */
#include "common/base/utf8.h"
#include "coordinator/grammar/regex/speller_state.h"

enum { TAIL_BITS = 6, TAIL_VALUES = 64, MOST_ESCAPE_BYTES = 6, WORK_PER_BLOCK = 48 };

/* The branches of one node of a trie. */
typedef struct {
    pl_byte_set bytes[TAIL_VALUES];
    pl_term rests[TAIL_VALUES];
    size_t count;
} branches;

static void add_branch(branches *b, uint8_t byte, pl_term rest) {
    if (rest == PL_NOTHING) return;
    size_t i = 0;
    while (i < b->count && b->rests[i] != rest) i++;
    if (i == b->count) {
        PL_ASSERT(b->count < TAIL_VALUES);
        b->bytes[i] = (pl_byte_set){0};
        b->rests[b->count++] = rest;
    }
    pl_byte_set_add(&b->bytes[i], byte);
}

static pl_term join_branches(pl_terms *t, branches *b) {
    for (size_t i = 0; i < b->count; i++)
        b->rests[i] = PL_SEQUENCE(t, pl_term_bytes(t, b->bytes[i]), b->rests[i]);
    return pl_term_any_of(t, b->rests, b->count);
}

/* ---- Beyond ASCII, where the spellings agree ---- */

typedef struct {
    pl_speller *speller;
    pl_characters set;
    uint32_t least;       /* Below this, a character of the size in hand would be overlong. */
    pl_term any_tails[4]; /* [n] is any n bytes that continue a character */
} trie;

/* Whether `code` is in the set and has this size in UTF-8. The same goes up to `*run_last`. */
static bool is_spelled(const trie *r, uint32_t code, uint32_t *run_last) {
    if (code < r->least || code > PL_LAST_CODE_POINT) {
        *run_last = code < r->least ? r->least - 1 : UINT32_MAX;
        return false;
    }
    if (code >= PL_FIRST_SURROGATE && code <= PL_LAST_SURROGATE) {
        *run_last = PL_LAST_SURROGATE;
        return false;
    }
    bool inside = pl_characters_have(r->set, code, run_last);
    if (code < PL_FIRST_SURROGATE && *run_last >= PL_FIRST_SURROGATE) *run_last = PL_FIRST_SURROGATE - 1;
    return inside;
}

/* The last `tails` bytes of the set's characters whose other bytes are those of `first`. */
static pl_term spell_block(const trie *r, uint32_t first, unsigned tails) {
    uint32_t last = first + (UINT32_C(1) << TAIL_BITS * tails) - 1, run_last;
    bool inside = is_spelled(r, first, &run_last);
    if (run_last >= last) return inside ? r->any_tails[tails] : PL_NOTHING;
    pl_speller_spend(r->speller, WORK_PER_BLOCK);
    if (tails == 1) {
        pl_byte_set bytes = {0};
        for (uint32_t code = first; code <= last; code = run_last + 1) {
            inside = is_spelled(r, code, &run_last);
            if (run_last > last) run_last = last;
            if (inside)
                pl_byte_set_add_range(&bytes, (uint8_t)(0x80 + code - first),
                                      (uint8_t)(0x80 + run_last - first));
        }
        return pl_term_bytes(r->speller->terms, bytes);
    }
    branches b;
    b.count = 0;
    for (uint32_t i = 0; i < TAIL_VALUES; i++)
        add_branch(&b, (uint8_t)(0x80 + i),
                   spell_block(r, first + (i << TAIL_BITS * (tails - 1)), tails - 1));
    return join_branches(r->speller->terms, &b);
}

static pl_term spell_beyond_ascii(pl_speller *s, pl_characters set) {
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
    if (set.count == 0 || set.ranges[set.count - 1].last < PL_ASCII_CHARACTERS) return PL_NOTHING;
    trie r = {.speller = s, .set = set, .any_tails = {PL_EMPTY_TEXT}};
    for (size_t n = 1; n < PL_COUNT(r.any_tails); n++)
        r.any_tails[n] = PL_SEQUENCE(s->terms, pl_term_range(s->terms, 0x80, 0xBF), r.any_tails[n - 1]);
    branches b;
    b.count = 0;
    for (uint8_t lead = 0xC2; pl_utf8_size(lead) > 0; lead++) {
        unsigned tails = (unsigned)pl_utf8_size(lead) - 1;
        r.least = least[tails];
        add_branch(&b, lead, spell_block(&r, (lead & (0x3FU >> tails)) << TAIL_BITS * tails, tails));
    }
    return join_branches(s->terms, &b);
}

/* ---- ASCII ---- */

static bool is_escaped(pl_spelling spelling, uint32_t code) {
    return spelling == PL_SPELLING_JSON && (code < 0x20 || code == '"' || code == '\\');
}

/* Returns the size of JSON's escape for the byte. */
static size_t write_escape(uint8_t byte, char out[MOST_ESCAPE_BYTES]) {
    static const char letters[] = {
        ['\b'] = 'b', ['\f'] = 'f', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't', ['"'] = '"', ['\\'] = '\\'};
    out[0] = '\\';
    out[1] = letters[byte];
    if (out[1]) return 2;
    out[1] = 'u';
    out[2] = out[3] = '0';
    out[4] = (char)('0' + (byte >> 4));
    out[5] = "0123456789abcdef"[byte & 0xF];
    return MOST_ESCAPE_BYTES;
}

static pl_term spell_ascii(pl_terms *t, pl_spelling spelling, pl_characters set) {
    pl_byte_set plain = {0}, letters = {0}, last_digits[2] = {0}; /* of \u000X and of \u001X */
    bool escapes = false;
    for (uint32_t i = 0; i < set.count && set.ranges[i].first < PL_ASCII_CHARACTERS; i++) {
        for (uint32_t code = set.ranges[i].first; code <= set.ranges[i].last && code < PL_ASCII_CHARACTERS;
             code++) {
            if (!is_escaped(spelling, code)) {
                pl_byte_set_add(&plain, (uint8_t)code);
                continue;
            }
            char escape[MOST_ESCAPE_BYTES];
            size_t size = write_escape((uint8_t)code, escape);
            pl_byte_set_add(size == 2 ? &letters : &last_digits[code >> 4], (uint8_t)escape[size - 1]);
            escapes = true;
        }
    }
    if (!escapes) return pl_term_bytes(t, plain);
    pl_term digits = PL_ANY_OF(t, PL_SEQUENCE(t, pl_term_literal(t, "0"), pl_term_bytes(t, last_digits[0])),
                               PL_SEQUENCE(t, pl_term_literal(t, "1"), pl_term_bytes(t, last_digits[1])));
    pl_term escape =
        PL_ANY_OF(t, pl_term_bytes(t, letters), PL_SEQUENCE(t, pl_term_literal(t, "u00"), digits));
    return PL_ANY_OF(t, pl_term_bytes(t, plain), PL_SEQUENCE(t, pl_term_literal(t, "\\"), escape));
}

/* ---- What the headers offer ---- */

pl_term pl_spell_set(pl_speller *s, pl_spelling spelling, pl_characters set) {
    if (set.count == 0) return PL_NOTHING;
    if (set.count == 1 && set.ranges->first == set.ranges->last && set.ranges->first < PL_ASCII_CHARACTERS) {
        pl_term *known = &s->ascii[spelling][set.ranges->first];
        if (*known == PL_NOTHING) *known = spell_ascii(s->terms, spelling, set);
        return *known;
    }
    pl_memo_key key = {.kind = PL_MEMO_SET,
                       .variant = spelling,
                       .bytes = {.data = (const char *)set.ranges, .size = set.count * sizeof *set.ranges}};
    pl_speller_spend(s, set.count);
    pl_term term;
    if (pl_speller_recall(s, key, &term)) return term;
    term = PL_ANY_OF(s->terms, spell_ascii(s->terms, spelling, set), spell_beyond_ascii(s, set));
    return pl_speller_remember(s, key, term);
}

pl_term pl_spell_any_character(pl_speller *s, pl_spelling spelling) {
    static const pl_code_range all = {.first = 0, .last = PL_LAST_CODE_POINT};
    return pl_spell_set(s, spelling, (pl_characters){.ranges = &all, .count = 1});
}

pl_term pl_spell_text(pl_speller *s, pl_spelling spelling, pl_slice text) {
    if (pl_utf8_valid_size(text) != text.size) return PL_NOTHING;
    pl_term rest = PL_EMPTY_TEXT;
    size_t end = text.size;
    for (size_t at = end; at-- > 0;) {
        if (!is_escaped(spelling, (uint8_t)text.data[at])) continue;
        char bytes[MOST_ESCAPE_BYTES];
        pl_slice escape = {.data = bytes, .size = write_escape((uint8_t)text.data[at], bytes)};
        rest = PL_SEQUENCE(s->terms, pl_term_text(s->terms, escape),
                           pl_term_text(s->terms, pl_slice_between(text, at + 1, end)), rest);
        end = at;
    }
    pl_term start = pl_term_text(s->terms, (pl_slice){.data = text.data, .size = end});
    return end == text.size ? start : PL_SEQUENCE(s->terms, start, rest);
}

static pl_term one_of(pl_terms *t, const char *bytes) {
    pl_byte_set set = {0};
    for (; *bytes; bytes++) pl_byte_set_add(&set, (uint8_t)*bytes);
    return pl_term_bytes(t, set);
}

pl_term pl_spell_free_json_character(pl_speller *s) {
    static const pl_code_range unescaped[] = {
        {' ', '"' - 1}, {'"' + 1, '\\' - 1}, {'\\' + 1, PL_LAST_CODE_POINT}};
    pl_memo_key key = {.kind = PL_MEMO_FREE_CHARACTER};
    pl_term term;
    if (pl_speller_recall(s, key, &term)) return term;

    pl_terms *t = s->terms;
    pl_term hex = one_of(t, "0123456789abcdefABCDEF"), hex2 = PL_SEQUENCE(t, hex, hex), d = one_of(t, "dD");
    pl_term low = PL_SEQUENCE(t, pl_term_literal(t, "\\u"), d, one_of(t, "cdefCDEF"), hex2);
    pl_term after_d = PL_ANY_OF(t, PL_SEQUENCE(t, one_of(t, "01234567"), hex2),
                                PL_SEQUENCE(t, one_of(t, "89abAB"), hex2, low));
    pl_term unit = PL_ANY_OF(t, PL_SEQUENCE(t, one_of(t, "0123456789abcefABCEF"), hex, hex2),
                             PL_SEQUENCE(t, d, after_d));
    pl_term escape = PL_ANY_OF(t, one_of(t, "\"\\/bfnrt"), PL_SEQUENCE(t, pl_term_literal(t, "u"), unit));
    pl_characters plain = {.ranges = unescaped, .count = PL_COUNT(unescaped)};
    term = PL_ANY_OF(t, pl_spell_set(s, PL_SPELLING_RAW, plain),
                     PL_SEQUENCE(t, pl_term_literal(t, "\\"), escape));
    return pl_speller_remember(s, key, term);
}
