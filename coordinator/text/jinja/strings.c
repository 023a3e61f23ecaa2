#include "coordinator/text/jinja/strings.h"

#include <ctype.h>

#include "common/base/utf8.h"
#include "coordinator/text/jinja/print.h"
#include "coordinator/text/tokenizer/unicode.h"

bool pl_string_is_space(int32_t code) {
    return (code >= 0x1C && code <= 0x1F) || pl_unicode_is_space(code);
}

/* Takes the character at one end off a text that is not empty. */
static pl_slice take_character(pl_slice *text, bool from_end) {
    pl_slice whole = *text;
    size_t cut = from_end ? whole.size : 0;
    (from_end ? pl_utf8_previous : pl_utf8_next)(whole, &cut);
    pl_slice head = pl_slice_between(whole, 0, cut), tail = pl_slice_between(whole, cut, whole.size);
    *text = from_end ? head : tail;
    return from_end ? tail : head;
}

static bool is_among(pl_sandbox *s, pl_slice character, pl_value characters) {
    if (pl_value_is_given(characters))
        return pl_string_find(s, characters.text, character, false) != SIZE_MAX;
    pl_sandbox_spend(s, 1);
    return pl_string_is_space(pl_utf8_next(character, &(size_t){0}));
}

/* Drops characters from one end while they are in `characters` (or are not, if `among` is false). */
static pl_slice skip(pl_sandbox *s, pl_slice text, pl_value characters, bool among, bool from_end) {
    for (pl_slice rest = text;
         rest.size && is_among(s, take_character(&rest, from_end), characters) == among;)
        text = rest;
    return text;
}

pl_slice pl_string_strip(pl_sandbox *s, pl_slice text, pl_value characters, pl_strip_sides sides) {
    if (pl_value_is_given(characters)) pl_value_need_string(s, characters);
    if (sides & PL_STRIP_LEFT) text = skip(s, text, characters, true, false);
    return sides & PL_STRIP_RIGHT ? skip(s, text, characters, true, true) : text;
}

size_t pl_string_find(pl_sandbox *s, pl_slice text, pl_slice part, bool last) {
    if (part.size > text.size) return SIZE_MAX;
    if (!last) {
        size_t found = pl_slice_find(text, 0, part);
        pl_sandbox_spend_on(s, found == SIZE_MAX ? text : pl_slice_between(text, 0, found + part.size));
        return found;
    }
    for (size_t end = text.size + 1; end-- > part.size;) {
        pl_sandbox_spend_on(s, part);
        if (pl_slice_ends_with(pl_slice_between(text, 0, end), part)) return end - part.size;
    }
    return SIZE_MAX;
}

static size_t read_limit(pl_sandbox *s, pl_value limit) {
    return !pl_value_is_given(limit) || pl_value_need_integer(s, limit) < 0 ? SIZE_MAX
                                                                            : (size_t)limit.integer;
}

pl_slice pl_string_replace(pl_sandbox *s, pl_slice text, pl_slice from, pl_slice to, pl_value limit) {
    size_t start = s->text_end;
    for (size_t left = read_limit(s, limit); left > 0; left--) {
        size_t found = pl_string_find(s, text, from, false);
        if (found == SIZE_MAX) break;
        pl_sandbox_write(s, pl_slice_between(text, 0, found));
        pl_sandbox_write(s, to);
        text = pl_slice_between(text, found + from.size, text.size);
        if (from.size > 0) continue;
        if (text.size == 0) break;
        pl_sandbox_write(s, take_character(&text, false)); /* the empty string lies around each character */
    }
    return pl_sandbox_join(s, pl_sandbox_written(s, start), text);
}

/* A split runs twice: to count its pieces, and then to store them. */
static void add_piece(pl_value_list *pieces, pl_slice piece) {
    if (pieces->items) pieces->items[pieces->count] = pl_value_string(piece);
    pieces->count++;
}

static void split_at(pl_sandbox *s, pl_slice text, pl_slice separator, size_t cuts, bool from_end,
                     pl_value_list *pieces) {
    for (size_t found; cuts > 0 && (found = pl_string_find(s, text, separator, from_end)) != SIZE_MAX;
         cuts--) {
        pl_slice head = pl_slice_between(text, 0, found);
        pl_slice tail = pl_slice_between(text, found + separator.size, text.size);
        add_piece(pieces, from_end ? tail : head);
        text = from_end ? head : tail;
    }
    add_piece(pieces, text);
}

static void split_words(pl_sandbox *s, pl_slice text, size_t cuts, bool from_end, pl_value_list *pieces) {
    for (; (text = skip(s, text, pl_value_none(), true, from_end)).size > 0 && cuts > 0; cuts--) {
        pl_slice rest = skip(s, text, pl_value_none(), false, from_end);
        add_piece(pieces, (pl_slice){text.data + (from_end ? rest.size : 0), text.size - rest.size});
        text = rest;
    }
    if (text.size > 0) add_piece(pieces, text);
}

pl_value_list pl_string_split(pl_sandbox *s, pl_slice text, pl_value separator, pl_value limit,
                              bool from_end) {
    if (pl_value_is_given(separator) && pl_value_need_string(s, separator).size == 0)
        pl_sandbox_fail(s, "the separator is empty");
    pl_value_list pieces = {0};
    for (int pass = 0; pass < 2; pass++) {
        if (pass == 1) pieces = pl_value_reserve(s, pieces.count);
        if (pl_value_is_given(separator))
            split_at(s, text, separator.text, read_limit(s, limit), from_end, &pieces);
        else
            split_words(s, text, read_limit(s, limit), from_end, &pieces);
    }
    for (size_t i = 0; from_end && i < pieces.count / 2; i++) {
        pl_value piece = pieces.items[i];
        pieces.items[i] = pieces.items[pieces.count - 1 - i];
        pieces.items[pieces.count - 1 - i] = piece;
    }
    return pieces;
}

static bool is_line_break(int32_t code) {
    return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

static void split_lines(pl_slice text, bool keep_ends, pl_value_list *lines) {
    size_t start = 0;
    for (size_t at = 0; at < text.size;) {
        size_t end = at;
        int32_t code = pl_utf8_next(text, &at);
        if (!is_line_break(code)) continue;
        at += code == '\r' && at < text.size && text.data[at] == '\n';
        add_piece(lines, pl_slice_between(text, start, keep_ends ? at : end));
        start = at;
    }
    if (start < text.size) add_piece(lines, pl_slice_between(text, start, text.size));
}

pl_value_list pl_string_lines(pl_sandbox *s, pl_slice text, bool keep_ends) {
    pl_sandbox_spend(s, text.size / 2);
    pl_value_list lines = {0};
    split_lines(text, keep_ends, &lines);
    lines = pl_value_reserve(s, lines.count);
    split_lines(text, keep_ends, &lines);
    return lines;
}

pl_slice pl_string_repeat(pl_sandbox *s, pl_slice text, int64_t times) {
    size_t start = s->text_end;
    for (; text.size > 0 && times > 0; times--) pl_sandbox_write(s, text);
    return pl_sandbox_written(s, start);
}

pl_slice pl_string_interpolate(pl_sandbox *s, pl_slice format, pl_value_list values) {
    size_t start = s->text_end, used = 0;
    for (size_t at = 0; at < format.size; at++) {
        pl_slice rest = pl_slice_between(format, at, format.size);
        at += rest.data[0] == '%';
        if (rest.data[0] != '%' || pl_slice_starts_with(rest, pl_slice_of("%%"))) {
            pl_sandbox_write(s, pl_slice_between(rest, 0, 1));
            continue;
        }
        bool integer = pl_slice_starts_with(rest, pl_slice_of("%d"));
        if (!integer && !pl_slice_starts_with(rest, pl_slice_of("%s")))
            pl_sandbox_fail(s, "the format at \"%.*s\" is not supported", PL_EXCERPT(rest));
        if (used == values.count) pl_sandbox_fail(s, "a format has too few values");
        pl_value v = values.items[used++];
        if (integer && v.kind != PL_VALUE_INTEGER) v = pl_value_integer(pl_value_need_integer(s, v));
        pl_print_str(s, v);
    }
    if (used < values.count) pl_sandbox_fail(s, "a format has too many values");
    return pl_sandbox_written(s, start);
}

static pl_value field_value(pl_sandbox *s, pl_slice field, pl_value_list values, pl_value_dict named,
                            size_t *next) {
    const pl_value *by_name = pl_value_find(s, named, pl_value_string(field));
    if (by_name) return *by_name;
    size_t index = SIZE_MAX;
    if (field.size == 0) index = (*next)++;
    if (field.size == 1 && isdigit((unsigned char)field.data[0])) index = (size_t)(field.data[0] - '0');
    if (index < values.count) return values.items[index];
    pl_sandbox_fail(s, "the format field {%.*s} has no value, or is not supported", PL_EXCERPT(field));
}

pl_slice pl_string_format(pl_sandbox *s, pl_slice format, pl_value_list values, pl_value_dict named) {
    size_t start = s->text_end, next = 0;
    for (size_t at = 0; at < format.size; at++) {
        char c = format.data[at];
        bool brace = c == '{' || c == '}';
        if (!brace || (at + 1 < format.size && format.data[at + 1] == c)) {
            pl_sandbox_write(s, pl_slice_between(format, at, at + 1));
            at += brace;
            continue;
        }
        size_t end = pl_slice_find(format, at, pl_slice_of("}"));
        if (c == '}' || end == SIZE_MAX) pl_sandbox_fail(s, "a format has a lone '%c'", c);
        pl_print_str(s, field_value(s, pl_slice_between(format, at + 1, end), values, named, &next));
        at = end;
    }
    return pl_sandbox_written(s, start);
}
