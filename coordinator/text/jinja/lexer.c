#include "coordinator/text/jinja/lexer.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "coordinator/text/jinja/strings.h"

/* As in Jinja, every line end becomes \n, and a final one is dropped. */
pl_lexer pl_lexer_start(pl_sandbox *s, pl_slice source) {
    size_t text_start = s->text_end;
    source = pl_string_replace(s, source, pl_slice_of("\r\n"), pl_slice_of("\n"), pl_value_none());
    source = pl_string_replace(s, source, pl_slice_of("\r"), pl_slice_of("\n"), pl_value_none());
    source.size -= pl_slice_ends_with(source, pl_slice_of("\n"));
    char *copy = memcpy(pl_sandbox_take(s, source.size + 1, 1), source.data, source.size);
    s->text_end = text_start; /* the text of a compiled template is its literals alone */
    return (pl_lexer){.sandbox = s, .source = {copy, source.size}, .line = 1};
}

static const char *here(const pl_lexer *l) {
    return l->source.data + l->at;
}

static bool take(pl_lexer *l, const char *text) {
    bool found = strncmp(here(l), text, strlen(text)) == 0;
    if (found) l->at += strlen(text);
    return found;
}

static void skip_spaces(pl_lexer *l) {
    pl_slice rest = pl_slice_between(l->source, l->at, l->source.size);
    l->at = l->source.size - pl_string_strip(l->sandbox, rest, pl_value_none(), PL_STRIP_LEFT).size;
}

static pl_lexeme lexeme(const pl_lexer *l, pl_lexeme_kind kind, pl_slice text) {
    return (pl_lexeme){.kind = kind, .line = l->line, .text = text};
}

/* Passes the end of a tag, and the white space that goes with it. `closer` is one of } % and #. */
static bool take_tag_end(pl_lexer *l, char closer) {
    if (take(l, (const char[]){'-', closer, '}', '\0'})) {
        skip_spaces(l);
        return true;
    }
    if (closer == '}') return take(l, "}}");
    return take(l, (const char[]){'+', closer, '}', '\0'}) ||
           take(l, (const char[]){closer, '}', '\n', '\0'}) || take(l, (const char[]){closer, '}', '\0'});
}

/* Returns the text from `start` up to the tag at `tag`, less the white space that the tag takes. */
static pl_slice text_before_tag(const pl_lexer *l, size_t start, size_t tag) {
    pl_slice text = pl_slice_between(l->source, start, tag);
    char kind = l->source.data[tag + 1], sign = l->source.data[tag + 2];
    if (sign == '+' || (sign != '-' && kind == '{')) return text;
    pl_slice stripped = pl_string_strip(l->sandbox, text, pl_value_none(), PL_STRIP_RIGHT);
    if (sign == '-') return stripped;
    const char *newline = memrchr(text.data + stripped.size, '\n', text.size - stripped.size);
    if (newline) return (pl_slice){text.data, (size_t)(newline + 1 - text.data)};
    bool starts_line = start == 0 || l->source.data[start - 1] == '\n';
    return starts_line && stripped.size == 0 ? stripped : text;
}

static bool is_at_tag(const pl_lexer *l) {
    return here(l)[0] == '{' && (here(l)[1] == '{' || here(l)[1] == '%' || here(l)[1] == '#');
}

static void pass_tag_start(pl_lexer *l) {
    l->at += 2;
    l->at += *here(l) == '-' || *here(l) == '+';
}

/* Passes "{% word" and the spaces after it, if the tag ends there. */
static bool take_lone_word(pl_lexer *l, const char *word) {
    if (strncmp(here(l), "{%", 2) != 0) return false;
    pl_lexer ahead = *l;
    pass_tag_start(&ahead);
    skip_spaces(&ahead);
    if (!take(&ahead, word)) return false;
    skip_spaces(&ahead);
    size_t end = ahead.at;
    if (!take_tag_end(&ahead, '%')) return false;
    l->at = end;
    return true;
}

static pl_slice read_raw(pl_lexer *l) {
    if (!take(l, "%}")) take_tag_end(l, '%'); /* this tag alone keeps its newline */
    for (size_t start = l->at; l->at < l->source.size; l->at++) {
        size_t tag = l->at;
        if (!take_lone_word(l, "endraw")) continue;
        take_tag_end(l, '%');
        return text_before_tag(l, start, tag);
    }
    pl_sandbox_fail(l->sandbox, "'raw' has no 'endraw'");
}

static void skip_comment(pl_lexer *l) {
    for (; !take_tag_end(l, '#'); l->at++)
        if (l->at == l->source.size) pl_sandbox_fail(l->sandbox, "a comment has no end");
}

static pl_lexeme next_outside_tag(pl_lexer *l) {
    size_t start = l->at;
    while (l->at < l->source.size && !is_at_tag(l)) l->at++;
    if (l->at == l->source.size)
        return lexeme(l, l->at > start ? PL_LEXEME_TEXT : PL_LEXEME_END,
                      pl_slice_between(l->source, start, l->at));
    if (l->at > start) return lexeme(l, PL_LEXEME_TEXT, text_before_tag(l, start, l->at));
    if (take_lone_word(l, "raw")) return lexeme(l, PL_LEXEME_TEXT, read_raw(l));
    char kind = here(l)[1];
    pass_tag_start(l);
    if (kind == '#') {
        skip_comment(l);
        return lexeme(l, PL_LEXEME_TEXT, pl_slice_of(""));
    }
    l->closer = kind == '{' ? '}' : '%';
    return lexeme(l, PL_LEXEME_SYMBOL, pl_slice_between(l->source, start, start + 2));
}

static int32_t read_code(pl_lexer *l, size_t fewest, size_t most, int base) {
    char digits[9] = {0};
    size_t count = 0;
    for (; count < most && isxdigit((unsigned char)*here(l)) && (base == 16 || *here(l) < '8'); l->at++)
        digits[count++] = *here(l);
    long code = strtol(digits, NULL, base);
    if (count < fewest || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000))
        pl_sandbox_fail(l->sandbox, "an escape in a string is not a character");
    return (int32_t)code;
}

/* Reads what follows a backslash. A backslash that begins no known escape stands for itself. */
static void read_escape(pl_lexer *l) {
    static const char letters[] = "\\'\"abfnrtv", codes[] = "\\'\"\a\b\f\n\r\t\v";
    unsigned char c = (unsigned char)*here(l);
    const char *letter = memchr(letters, c, sizeof letters - 1);
    int32_t code = '\\';
    if (c == 'N' || c >= 0x80) pl_sandbox_fail(l->sandbox, "the escape \\%c is not supported", c);
    if (take(l, "\n")) return;
    if (letter) {
        code = (unsigned char)codes[letter - letters];
        l->at++;
    } else if (c >= '0' && c <= '7') {
        code = read_code(l, 1, 3, 8);
    } else if (c == 'x' || c == 'u' || c == 'U') {
        size_t digits = c == 'x' ? 2 : c == 'u' ? 4 : 8;
        l->at++;
        code = read_code(l, digits, digits, 16);
    }
    pl_sandbox_write_character(l->sandbox, code);
}

static pl_value read_string(pl_lexer *l) {
    size_t start = l->sandbox->text_end;
    const char quote[] = {l->source.data[l->at++], '\0'};
    while (!take(l, quote)) {
        if (l->at == l->source.size) pl_sandbox_fail(l->sandbox, "a string has no end");
        if (take(l, "\\"))
            read_escape(l);
        else
            pl_sandbox_write(l->sandbox, (pl_slice){l->source.data + l->at++, 1});
    }
    return pl_value_string(pl_sandbox_written(l->sandbox, start));
}

/* If `lead` and a digit come next, copies them and the digits that follow, less any underscores. */
static bool copy_digits(pl_lexer *l, const char *lead) {
    if (strncasecmp(here(l), lead, strlen(lead)) != 0 || !isdigit((unsigned char)here(l)[strlen(lead)]))
        return false;
    pl_sandbox_write_text(l->sandbox, lead);
    for (l->at += strlen(lead); isdigit((unsigned char)here(l)[*here(l) == '_']); l->at++)
        if (*here(l) != '_') pl_sandbox_write(l->sandbox, (pl_slice){here(l), 1});
    return true;
}

static pl_value read_number(pl_lexer *l) {
    const char *digits = l->sandbox->block + l->sandbox->text_end;
    bool is_subscript = here(l)[-1] == '.'; /* as in pairs.0.1 */
    copy_digits(l, "");
    bool fraction = !is_subscript && copy_digits(l, ".");
    bool exponent = !is_subscript && (copy_digits(l, "e") || copy_digits(l, "e-") || copy_digits(l, "e+"));
    pl_sandbox_write_character(l->sandbox, '\0');
    if (fraction || exponent) return pl_value_float(strtod(digits, NULL));
    errno = 0;
    int64_t integer = strtoll(digits, NULL, 10);
    if (errno != 0) pl_sandbox_fail(l->sandbox, "an integer of over 64 bits is not supported");
    return pl_value_trusted_integer(integer);
}

static void read_symbol(pl_lexer *l) {
    static const char *const pairs[] = {"==", "!=", "<=", ">=", "//", "**"};
    for (size_t i = 0; i < PL_COUNT(pairs); i++)
        if (take(l, pairs[i])) return;
    char c = *here(l);
    if (c == '\0' || !strchr("+-*/%~<>=.,:|()[]{}", c))
        pl_sandbox_fail(l->sandbox, "a character is out of place at \"%.20s\"", here(l));
    if (strchr("([{", c)) l->open_brackets++;
    if (strchr(")]}", c) && l->open_brackets > 0) l->open_brackets--;
    l->at++;
}

static pl_lexeme next_inside_tag(pl_lexer *l) {
    size_t start = l->at;
    if (start == l->source.size) return lexeme(l, PL_LEXEME_END, pl_slice_of(""));
    if (l->open_brackets == 0 && take_tag_end(l, l->closer)) {
        pl_slice end = pl_slice_of(l->closer == '}' ? "}}" : "%}");
        l->closer = '\0';
        return lexeme(l, PL_LEXEME_SYMBOL, end);
    }
    pl_lexeme result = lexeme(l, PL_LEXEME_LITERAL, pl_slice_of(""));
    unsigned char c = (unsigned char)*here(l);
    if (c == '\'' || c == '"') {
        result.literal = read_string(l);
    } else if (isdigit(c)) {
        result.literal = read_number(l);
    } else if (isalpha(c) || c == '_') {
        result.kind = PL_LEXEME_NAME;
        while (isalnum((unsigned char)*here(l)) || *here(l) == '_') l->at++;
    } else {
        result.kind = PL_LEXEME_SYMBOL;
        read_symbol(l);
    }
    result.text = pl_slice_between(l->source, start, l->at);
    return result;
}

pl_lexeme pl_lexer_next(pl_lexer *l) {
    if (l->closer) skip_spaces(l);
    for (; l->counted < l->at; l->counted++) l->line += l->source.data[l->counted] == '\n';
    l->sandbox->line = l->line;
    return l->closer ? next_inside_tag(l) : next_outside_tag(l);
}
