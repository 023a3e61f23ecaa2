/* classes.c: reads whatever stands for one character. Where only one dialect gives something a meaning, that
 * is its meaning. Where two give it different ones, it is refused, or the reading decides. */
#include <ctype.h>
#include <stdio.h>

#include "common/base/utf8.h"
#include "coordinator/grammar/regex/parser.h"
#include "coordinator/grammar/regex/unicode.h"

enum { WORK_PER_CATEGORY = 1000, WORK_PER_PROPERTY = 200000, WORK_PER_CASED = 8 };

static void add_range(pl_parser *p, pl_character_set *set, pl_code_range range, pl_reading reading) {
    if (p->flags & PL_IGNORE_CASE) {
        size_t cased = pl_add_in_any_case(set, range, reading, p->flags & PL_ASCII_ONLY);
        pl_speller_spend(p->speller, cased * WORK_PER_CASED);
    } else {
        pl_set_add(set, range.first, range.last);
    }
}

/* ---- Escapes of one character ---- */

static int digit_value(int byte) {
    return byte < 0 || !isxdigit(byte) ? 16 : isdigit(byte) ? byte - '0' : tolower(byte) - 'a' + 10;
}

static bool read_digits(pl_parser *p, int base, int least, int most, uint32_t *value) {
    int count = 0;
    for (*value = 0; count < most && digit_value(pl_peek(p, 0)) < base; count++, p->at++)
        *value = *value * (uint32_t)base + (uint32_t)digit_value(pl_peek(p, 0));
    return count >= least;
}

/* To ECMA-262 two escaped surrogates are one character. To Python they are two, which no text has, so the
 * narrow reading keeps just the first. */
static void read_low_surrogate(pl_parser *p, pl_reading reading, uint32_t *code) {
    if (*code < PL_FIRST_SURROGATE || *code >= PL_FIRST_LOW_SURROGATE) return;
    size_t start = p->at;
    uint32_t low;
    if (!pl_skip(p, "\\u") || !read_digits(p, 16, 4, 4, &low) || low < PL_FIRST_LOW_SURROGATE ||
        low > PL_LAST_SURROGATE)
        p->at = start;
    else if (reading == PL_WIDE)
        *code = 0x10000 + ((*code - PL_FIRST_SURROGATE) << 10) + (low - PL_FIRST_LOW_SURROGATE);
}

/* After \x, \u or \U. */
static bool read_hex_escape(pl_parser *p, int letter, pl_reading reading, uint32_t *code) {
    size_t start = p->at - 2;
    int digits = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
    bool braced = pl_skip(p, "{");
    bool whole =
        braced ? read_digits(p, 16, 1, 8, code) && pl_skip(p, "}") : read_digits(p, 16, digits, digits, code);
    if (!whole) return pl_parser_refuse(p, start, "the escape", "lacks some of its hexadecimal digits");
    if (*code > PL_LAST_CODE_POINT) return pl_parser_refuse(p, start, "the escape", "is beyond U+10FFFF");
    if (letter == 'u' && !braced) read_low_surrogate(p, reading, code);
    return true;
}

/* After the backslash. As in Python, a number outside a class is octal if it has three digits or starts with
 * 0, and is otherwise the number of a group. */
static bool read_numeric_escape(pl_parser *p, bool in_class, uint32_t *code) {
    size_t start = p->at - 1;
    bool surely_octal = in_class || pl_peek(p, 0) == '0';
    if (read_digits(p, 8, surely_octal ? 1 : 3, 3, code))
        return *code <= 0xFF || pl_parser_refuse(p, start, "the octal escape", "is beyond \\377");
    if (in_class) return pl_parser_refuse(p, start, "the escape", "is not octal");
    return pl_parser_refuse(p, start, "the backreference", "cannot be enforced; write out what it may match");
}

static bool read_character(pl_parser *p, bool in_class, pl_reading reading, uint32_t *code) {
    static const char letters[] = "abfnrtv", controls[] = "\a\b\f\n\r\t\v";
    size_t start = p->at;
    bool escaped = pl_skip(p, "\\");
    int letter = pl_peek(p, 0);
    if (letter < 0) return pl_parser_refuse(p, start, "the backslash", "escapes nothing; write \\\\ for one");
    if (!escaped || !isalnum(letter)) {
        *code = (uint32_t)pl_utf8_next(p->text, &p->at);
        return true;
    }
    if (isdigit(letter)) return read_numeric_escape(p, in_class, code);
    p->at++;
    if (strchr("xuU", letter)) return read_hex_escape(p, letter, reading, code);
    const char *control = strchr(letters, letter);
    if (control) {
        *code = (uint32_t)controls[control - letters];
        return true;
    }
    if (letter == 'c' && pl_peek(p, 0) > 0 && isalpha(pl_peek(p, 0))) {
        *code = (uint32_t)p->text.data[p->at++] % 32;
        return true;
    }
    if (letter == 'k')
        return pl_parser_refuse(p, start, "the backreference",
                                "cannot be enforced; write out what it may match");
    char what[32];
    snprintf(what, sizeof what, "the escape \\%c", letter);
    return pl_parser_refuse(p, start, what, "is not supported; write the character itself, or a class");
}

/* ---- Escapes of many characters ---- */

static bool at_set_escape(const pl_parser *p) {
    return pl_peek(p, 0) == '\\' && pl_peek(p, 1) > 0 && strchr("dDsSwWpP", pl_peek(p, 1));
}

/* After \p or \P. */
static bool read_property(pl_parser *p, pl_character_set *member, pl_reading reading) {
    size_t start = p->at - 2;
    bool braced = pl_skip(p, "{");
    size_t end = braced ? pl_slice_find(p->text, p->at, pl_slice_of("}")) : p->at + 1;
    if (end > p->text.size)
        return pl_parser_refuse(p, start, "the property", "needs a name, as in \\p{Letter}");
    pl_slice name = pl_slice_between(p->text, p->at, end);
    p->at = end + braced;

    pl_character_set *property = &p->speller->room.property;
    pl_set_clear(property);
    pl_speller_spend(p->speller, WORK_PER_CATEGORY);
    if (!pl_add_category(property, name, reading)) {
        if (!pl_speller_spend(p->speller, WORK_PER_PROPERTY)) return pl_regex_refuse_size(p->status);
        if (!pl_add_property(property, name, reading))
            return pl_parser_refuse(p, start, "the property",
                                    "is not a category, script or property of Unicode");
    }
    for (uint32_t i = 0; i < property->count; i++) add_range(p, member, property->ranges[i], reading);
    member->overflowed |= property->overflowed;
    return true;
}

static bool read_set_escape(pl_parser *p, pl_character_set *set, pl_reading reading) {
    pl_character_set *member = &p->speller->room.member;
    int letter = pl_peek(p, 1);
    bool negated = isupper(letter);
    p->at += 2;
    if (negated) reading = pl_opposite(reading);
    pl_set_clear(member);
    if (tolower(letter) != 'p')
        pl_add_shorthand(member, (char)tolower(letter), p->flags & PL_ASCII_ONLY ? PL_NARROW : reading);
    else if (!read_property(p, member, reading))
        return false;
    if (negated) pl_set_invert(member);
    pl_set_add_all(set, pl_set_view(member));
    set->overflowed |= member->overflowed;
    pl_speller_spend(p->speller, member->count);
    return true;
}

/* ---- Classes ---- */

/* Python takes these for plain characters, which is never what their writer meant. */
static bool check_foreign_syntax(pl_parser *p) {
    if (pl_looking_at(p, "[:")) {
        size_t end = 2 + (pl_peek(p, 2) == '^');
        while (pl_peek(p, end) >= 'a' && pl_peek(p, end) <= 'z') end++;
        if (end > 2 && pl_peek(p, end) == ':' && pl_peek(p, end + 1) == ']')
            return pl_parser_refuse(p, p->at, "the POSIX class",
                                    "is not supported; write ranges, such as a-z");
    }
    if (pl_looking_at(p, "&&[") || pl_looking_at(p, "--[") || pl_looking_at(p, "&&\\p") ||
        pl_looking_at(p, "--\\p"))
        return pl_parser_refuse(p, p->at, "the operation on classes", "is not supported; use a lookahead");
    return true;
}

static bool read_class_range(pl_parser *p, pl_character_set *set, pl_reading reading) {
    size_t start = p->at;
    pl_code_range range = {0};
    if (!read_character(p, true, reading, &range.first)) return false;
    range.last = range.first;
    if (!check_foreign_syntax(p)) return false;
    if (pl_peek(p, 0) == '-' && pl_peek(p, 1) != ']' && pl_peek(p, 1) >= 0) {
        p->at++;
        if (at_set_escape(p))
            p->at--; /* In [+-\d] the hyphen is itself. */
        else if (!read_character(p, true, reading, &range.last))
            return false;
    }
    if (range.last < range.first) return pl_parser_refuse(p, start, "the range", "runs backwards");
    add_range(p, set, range, reading);
    return true;
}

/* At a ] that comes first in a class. It ends the class in ECMA-262, and is a member in Python and Rust. If
 * no [ comes before the next ], that one would be an error in ECMA-262, so only one of them can be meant. */
static bool read_first_bracket(pl_parser *p, size_t start, bool *ends_class) {
    size_t next = p->at + 1;
    bool opens = false;
    for (; next < p->text.size && p->text.data[next] != ']'; next += p->text.data[next] == '\\' ? 2 : 1)
        opens |= p->text.data[next] == '[';
    *ends_class = next >= p->text.size;
    if (*ends_class || !opens || p->regex->use == PL_REGEX_WHOLE) return true;
    return pl_parser_refuse(p, start, "the class",
                            "ends in different places in Python and ECMA-262; write \\] for a bracket, or "
                            "[\\s\\S] for any character");
}

static bool read_class(pl_parser *p, pl_character_set *set) {
    size_t start = p->at++;
    bool negated = pl_skip(p, "^"), ended = false;
    pl_reading reading = negated ? pl_opposite(p->reading) : p->reading;
    if (pl_peek(p, 0) == ']' && !read_first_bracket(p, start, &ended)) return false;
    bool has_escape[PL_ASCII_CHARACTERS] = {false};
    for (; !ended; ended = pl_peek(p, 0) == ']') {
        if (pl_peek(p, 0) < 0) return pl_parser_refuse(p, start, "the class", "has no closing ]");
        if (!pl_speller_spend(p->speller, 1 + set->count / 64)) return pl_regex_refuse_size(p->status);
        if (!check_foreign_syntax(p)) return false;
        if (!at_set_escape(p)) {
            if (!read_class_range(p, set, reading)) return false;
            continue;
        }
        has_escape[pl_peek(p, 1)] = true;
        if (!read_set_escape(p, set, reading)) return false;
        if (pl_peek(p, 1) != '-' && pl_skip(p, "-")) pl_set_add(set, '-', '-'); /* [\w-.] has no range. */
    }
    p->at++;
    /* Dialects differ on which half of [\s\S] has a character, but not that one of them does. */
    for (const char *letter = "dsw"; *letter; letter++)
        if (has_escape[(int)*letter] && has_escape[toupper(*letter)]) pl_set_add(set, 0, PL_LAST_CODE_POINT);
    if (negated) pl_set_invert(set);
    return true;
}

static void add_dot(const pl_parser *p, pl_character_set *set) {
    if (!(p->flags & PL_DOT_ALL)) {
        pl_set_add(set, '\n', '\n');
        if (p->regex->use == PL_REGEX_SEARCH &&
            p->reading == PL_NARROW) { /* ECMA-262's other ends of lines */
            pl_set_add(set, '\r', '\r');
            pl_set_add(set, 0x2028, 0x2029);
        }
    }
    pl_set_invert(set);
}

bool pl_parse_characters(pl_parser *p) {
    pl_character_set *set = &p->speller->room.set;
    pl_set_clear(set);
    if (pl_peek(p, 0) == '[') return read_class(p, set);
    if (at_set_escape(p)) return read_set_escape(p, set, p->reading);
    if (pl_skip(p, ".")) {
        add_dot(p, set);
        return true;
    }
    uint32_t code = 0;
    if (!read_character(p, false, p->reading, &code)) return false;
    add_range(p, set, (pl_code_range){.first = code, .last = code}, p->reading);
    return true;
}
