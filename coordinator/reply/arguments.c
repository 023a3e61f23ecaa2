/* arguments.c: turns a call's arguments into JSON as they arrive, from any of the ways to write them:
 *     JSON       {"a": ["x"], "b": 1}
 *     marked     {a:[MxM],b:1}
 *     tagged     <a>["x"]</a><b>1</b>
 *     elements   <a><item>x</item></a><b>1</b>
 * The grammar has checked the values, so this only finds their ends and their types. */
#include "common/base/size.h"
#include "common/base/utf8.h"
#include "coordinator/reply/reading.h"

_Static_assert(PL_MAX_ELEMENT_KEY_BYTES <= PL_MAX_KEY_BYTES, "the parser reads every key of a schema's term");

enum {
    IN_JSON,
    IN_MARKED,     /* outside strings and keys */
    IN_MARKED_KEY, /* that has no markers */
    BETWEEN_TAGS,
    IN_UNTYPED, /* a bare value whose type is not known yet */
    IN_STRING,
    IN_LITERAL, /* a value between tags that is JSON already */
};

static const pl_argument_format *format_of(const pl_reply_parser *p) {
    return &p->format.calls->arguments;
}

static const pl_outline *outline_of(const pl_reply_parser *p) {
    return p->rules->tools[p->arguments.tool].outline;
}

static void write_json(pl_reading_state *r, const char *json) {
    pl_write_part(r, PL_ARGUMENTS_PART, pl_slice_of(json));
}

static void write_escaped(pl_reading_state *r, pl_slice text) {
    for (size_t at = 0, end; at < text.size; at = end) {
        char spelling[7];
        end = at + 1;
        while (end < text.size && pl_utf8_is_tail((uint8_t)text.data[end])) end++;
        pl_write_part(r, PL_ARGUMENTS_PART,
                      end - at > 1 ? pl_slice_between(text, at, end)
                                   : (pl_slice){spelling, pl_escape_byte(text.data[at], spelling)});
    }
}

static pl_parser_step pass_character(pl_reading_state *r, bool escapes) {
    pl_slice c = pl_held_character(r->parser);
    if (escapes)
        write_escaped(r, c);
    else
        pl_write_part(r, PL_ARGUMENTS_PART, c);
    pl_drop_held(r->parser, c.size);
    return PL_STEP_TAKEN;
}

/* Writes `json` in place of the first `size` bytes that are held. */
static pl_parser_step replace(pl_reading_state *r, size_t size, const char *json, uint8_t next_phase) {
    write_json(r, json);
    pl_drop_held(r->parser, size);
    r->parser->arguments.phase = next_phase;
    return PL_STEP_TAKEN;
}

static pl_markup find(const pl_reply_parser *p, const char *pattern) {
    return pl_markup_match(PL_PATTERNS(pattern), pl_held(p));
}

/* Nesting */

static bool in_array(const pl_reply_parser *p) {
    return p->arguments.arrays & 1;
}

static pl_parser_step open_level(pl_reading_state *r, bool is_array) {
    pl_reply_parser *p = r->parser;
    if (p->arguments.depth + 1 == PL_PARSER_DEPTH) return PL_STEP_FAILED;
    p->arguments.depth++;
    p->arguments.arrays = p->arguments.arrays << 1 | is_array;
    p->arguments.has_member = false;
    p->arguments.wants_key = !is_array;
    write_json(r, is_array ? "[" : "{");
    return PL_STEP_TAKEN;
}

static pl_parser_step close_level(pl_reading_state *r) {
    pl_reply_parser *p = r->parser;
    write_json(r, in_array(p) ? "]" : "}");
    p->arguments.arrays >>= 1;
    p->arguments.has_member = true;
    p->arguments.wants_key = false;
    return --p->arguments.depth == 0 ? PL_STEP_LAST : PL_STEP_TAKEN;
}

/* JSON */

static pl_parser_step read_json(pl_reading_state *r) {
    pl_reply_parser *p = r->parser;
    char c = p->held[0];
    if (p->arguments.escaped)
        p->arguments.escaped = false;
    else if (c == '"')
        p->arguments.in_string = !p->arguments.in_string;
    else if (p->arguments.in_string)
        p->arguments.escaped = c == '\\';
    else if (c == '{')
        p->arguments.depth++;
    else if (c == '}')
        p->arguments.depth--;
    pass_character(r, false);
    return p->arguments.depth == 0 ? PL_STEP_LAST : PL_STEP_TAKEN;
}

/* Marked strings */

static pl_parser_step read_marked(pl_reading_state *r) {
    pl_reply_parser *p = r->parser;
    char c = p->held[0];
    if (pl_is_gap(c)) return replace(r, 1, "", IN_MARKED);
    pl_markup marker = find(p, format_of(p)->marker);
    if (marker.outcome == PL_MARKUP_POSSIBLE) return PL_STEP_WAITS;
    if (p->arguments.wants_key && c != '}') {
        p->arguments.wants_key = false;
        if (marker.outcome == PL_MARKUP_ABSENT) return replace(r, 0, "\"", IN_MARKED_KEY);
    }
    if (marker.outcome == PL_MARKUP_FOUND) return replace(r, marker.size, "\"", IN_STRING);
    if (c == '{' || c == '[' || c == '}' || c == ']') {
        pl_drop_held(p, 1);
        return c == '{' || c == '[' ? open_level(r, c == '[') : close_level(r);
    }
    p->arguments.wants_key = c == ',' && !in_array(p);
    if (c == ',' || c == ':') return replace(r, 1, c == ',' ? ", " : ": ", IN_MARKED);
    pl_markup none = find(p, "None");
    if (none.outcome == PL_MARKUP_ABSENT) return pass_character(r, false);
    return none.outcome == PL_MARKUP_FOUND ? replace(r, none.size, "null", IN_MARKED) : PL_STEP_WAITS;
}

static pl_parser_step read_marked_key(pl_reading_state *r) {
    return r->parser->held[0] == ':' ? replace(r, 0, "\"", IN_MARKED) : pass_character(r, true);
}

/* Tags and elements */

static pl_parser_step open_member(pl_reading_state *r, pl_markup opening) {
    pl_reply_parser *p = r->parser;
    if (p->arguments.has_member) write_json(r, ", ");
    p->arguments.has_member = true;
    pl_place *place = &p->arguments.places[p->arguments.depth];
    if (in_array(p)) {
        *place = pl_outline_item(outline_of(p), place[-1]);
    } else {
        *place = pl_outline_property(outline_of(p), place[-1], opening.name);
        write_json(r, "\"");
        write_escaped(r, opening.name);
        write_json(r, "\": ");
    }
    const char *string_word = format_of(p)->type_words[PL_VALUE_STRING];
    if (!string_word) return replace(r, opening.size, "", IN_UNTYPED);
    return pl_slice_is(opening.type, string_word) ? replace(r, opening.size, "\"", IN_STRING)
                                                  : replace(r, opening.size, "", IN_LITERAL);
}

/* The call's tail ends the outermost level, and is left for parser.c. */
static pl_parser_step read_between_tags(pl_reading_state *r) {
    pl_reply_parser *p = r->parser;
    bool nested = p->arguments.depth > 1;
    pl_markup end =
        pl_markup_match(PL_PATTERNS(GAP, nested ? format_of(p)->closing : p->format.calls->tail), pl_held(p));
    if (end.outcome == PL_MARKUP_FOUND) {
        pl_drop_held(p, nested ? end.size : 0);
        return close_level(r);
    }
    pl_markup opening = pl_markup_match(PL_PATTERNS(GAP, format_of(p)->opening), pl_held(p));
    if (opening.outcome == PL_MARKUP_FOUND) return open_member(r, opening);
    bool possible = end.outcome == PL_MARKUP_POSSIBLE || opening.outcome == PL_MARKUP_POSSIBLE;
    return possible ? PL_STEP_WAITS : PL_STEP_FAILED;
}

static bool allows(const pl_reply_parser *p, pl_value_type type) {
    return pl_outline_allows(outline_of(p), p->arguments.places[p->arguments.depth], type);
}

/* For a value that is all there, and is one word or none. */
static pl_parser_step read_word(pl_reading_state *r, pl_slice word, size_t closing_size) {
    pl_reply_parser *p = r->parser;
    for (size_t i = 0; format_of(p)->python_words && i < PL_COUNT(pl_python_words); i++)
        if (pl_slice_is(word, pl_python_words[i].python) && allows(p, pl_python_words[i].type))
            return replace(r, word.size + closing_size, pl_python_words[i].json, BETWEEN_TAGS);
    pl_value_type type = pl_outline_bare_type(outline_of(p), p->arguments.places[p->arguments.depth], word);
    if (type == PL_VALUE_STRING) return replace(r, 0, "\"", IN_STRING);
    return replace(r, 0, type == PL_VALUE_ARRAY ? "[]" : type == PL_VALUE_OBJECT ? "{}" : "", IN_LITERAL);
}

static bool may_be_in_word(char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '+' ||
           c == '-' || c == '.';
}

/* Waits only while the value may be one word, such as a number, or an element with children. */
static pl_parser_step read_untyped(pl_reading_state *r) {
    pl_reply_parser *p = r->parser;
    const pl_argument_format *f = format_of(p);
    pl_slice word = {p->held, 0};
    while (word.size < p->held_size && may_be_in_word(p->held[word.size])) word.size++;
    if (word.size <= PL_MAX_BARE_NUMBER_BYTES) {
        pl_markup closing =
            pl_markup_match(PL_PATTERNS(f->closing), pl_slice_between(pl_held(p), word.size, p->held_size));
        if (closing.outcome == PL_MARKUP_POSSIBLE) return PL_STEP_WAITS;
        if (closing.outcome == PL_MARKUP_FOUND) return read_word(r, word, closing.size);
    }
    bool is_string = allows(p, PL_VALUE_STRING);
    if (f->notation == PL_NOTATION_ELEMENTS) {
        pl_markup child = find(p, f->opening);
        if (child.outcome == PL_MARKUP_POSSIBLE) return PL_STEP_WAITS;
        if (child.outcome == PL_MARKUP_FOUND) {
            p->arguments.phase = BETWEEN_TAGS;
            return open_level(r, allows(p, PL_VALUE_ARRAY) && pl_slice_is(child.name, "item"));
        }
    } else if (p->held[0] == '[' || p->held[0] == '{') {
        is_string &= !allows(p, p->held[0] == '[' ? PL_VALUE_ARRAY : PL_VALUE_OBJECT);
    }
    return is_string ? replace(r, 0, "\"", IN_STRING) : replace(r, 0, "", IN_LITERAL);
}

static pl_parser_step read_value(pl_reading_state *r, bool is_string) {
    const pl_argument_format *f = format_of(r->parser);
    pl_markup end = find(r->parser, f->closing ? f->closing : f->marker);
    if (end.outcome == PL_MARKUP_ABSENT) return pass_character(r, is_string);
    if (end.outcome == PL_MARKUP_POSSIBLE) return PL_STEP_WAITS;
    return replace(r, end.size, is_string ? "\"" : "", f->closing ? BETWEEN_TAGS : IN_MARKED);
}

void pl_begin_arguments(pl_reading_state *r, uint32_t tool) {
    pl_reply_parser *p = r->parser;
    const pl_argument_format *f = format_of(p);
    memset(&p->arguments, 0, sizeof p->arguments);
    p->arguments.open = true;
    p->arguments.tool = tool;
    p->arguments.places[0] = PL_OUTERMOST;
    p->arguments.phase = f->opening ? BETWEEN_TAGS : f->notation == PL_NOTATION_MARKED ? IN_MARKED : IN_JSON;
    if (f->opening) open_level(r, false);
}

pl_parser_step pl_read_arguments(pl_reading_state *r) {
    switch (r->parser->arguments.phase) {
    case IN_JSON: return read_json(r);
    case IN_MARKED: return read_marked(r);
    case IN_MARKED_KEY: return read_marked_key(r);
    case BETWEEN_TAGS: return read_between_tags(r);
    case IN_UNTYPED: return read_untyped(r);
    default: return read_value(r, r->parser->arguments.phase == IN_STRING);
    }
}
