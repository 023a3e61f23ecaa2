/* tool_calls.c: text is held while it might be the start of a call, and released as prose once it cannot
 * be. */
#include "coordinator/text/tool_calls.h"

#include "common/base/size.h"
#include "common/base/utf8.h"

static const char opening_tag[] = "<tool_call>", closing_tag[] = "</tool_call>";

static bool is_space(char c) {
    return c == ' ' || c == '\n' || c == '\t' || c == '\r';
}

static pl_slice held_part(const pl_tool_parser *p, pl_tool_range range) {
    return (pl_slice){p->held + range.start, range.end - range.start};
}

static void hold(pl_tool_parser *p, pl_slice character) {
    memcpy(p->held + p->held_size, character.data, character.size);
    p->held_size += character.size;
}

static void release_as_prose(pl_tool_parser *p, const pl_tool_callbacks *callbacks) {
    if (p->held_size > 0) callbacks->prose(callbacks->context, (pl_slice){p->held, p->held_size});
    p->had_prose = true;
    p->phase = PL_TOOL_PROSE;
    p->held_size = p->tag_matched = 0;
}

static void release_arguments(pl_tool_parser *p, pl_slice json, const pl_tool_callbacks *callbacks) {
    if (json.size == 0) return;
    callbacks->arguments(callbacks->context, p->calls - 1, json);
    p->object.had_arguments = true;
}

/* From here on, `held` gathers the arguments that have yet to be released, or the key at hand. */
static void begin_call(pl_tool_parser *p, const pl_tool_callbacks *callbacks) {
    callbacks->call(callbacks->context, p->calls++, held_part(p, p->object.name));
    release_arguments(p, held_part(p, p->object.arguments), callbacks);
    p->object.begun = true;
    p->held_size = 0;
}

static void end_object(pl_tool_parser *p, const pl_tool_callbacks *callbacks) {
    /* Without tags, an object that only has a name is more likely an answer than a call. */
    bool bare = p->object.name.end && !p->object.bad_arguments && p->format == PL_HERMES_TOOLS;
    if (!p->object.begun && bare) begin_call(p, callbacks);
    if (!p->object.begun) {
        release_as_prose(p, callbacks);
        return;
    }
    if (!p->object.had_arguments) release_arguments(p, pl_slice_of("{}"), callbacks);
    p->phase = PL_TOOL_CLOSED;
    p->held_size = p->tag_matched = 0;
}

static bool key_is(const pl_tool_parser *p, const char *name) {
    return pl_slice_is(held_part(p, p->object.key), name);
}

/* Follows strings and brackets. Returns whether the character is part of a string, quotes included. */
static bool track_nesting(pl_tool_parser *p, char c) {
    bool was_in_string = p->object.in_string;
    if (c == '"' && !p->object.escaped) p->object.in_string = !was_in_string;
    p->object.escaped = was_in_string && c == '\\' && !p->object.escaped;
    if (was_in_string || p->object.in_string) return true;
    p->object.depth += c == '{' || c == '[';
    p->object.depth -= c == '}' || c == ']';
    return false;
}

/* Records where a top-level key, or the value of "name", starts or ends. `at` is the place of the quote in
 * `held`. */
static void note_quote(pl_tool_parser *p, size_t at) {
    pl_tool_range *range = !p->object.in_value ? &p->object.key : key_is(p, "name") ? &p->object.name : NULL;
    if (!range) return;
    if (p->object.in_string) range->start = at + 1;
    range->end = p->object.in_string && range == &p->object.name ? 0 : PL_MAX(at, range->start);
}

static void read_arguments(pl_tool_parser *p, const pl_tool_callbacks *callbacks) {
    if (p->object.depth > 1) return;
    p->object.in_arguments = false;
    p->object.arguments.end = p->held_size;
    if (p->object.begun) release_arguments(p, (pl_slice){p->held, p->held_size}, callbacks);
    if (p->object.begun) p->held_size = 0;
}

static void read_object(pl_tool_parser *p, pl_slice character, const pl_tool_callbacks *callbacks) {
    char c = character.data[0];
    size_t at = p->held_size;
    uint32_t depth = p->object.depth;
    bool escaped = p->object.escaped, quoted = track_nesting(p, c);
    if (!p->object.begun || p->object.in_arguments) hold(p, character);
    if (p->object.in_arguments) {
        read_arguments(p, callbacks);
    } else if (p->object.depth == 0) {
        end_object(p, callbacks);
        return;
    } else if (p->object.begun || depth > 1) {
        return;
    } else if (quoted) {
        if (c == '"' && !escaped) note_quote(p, at);
    } else if (c == ':' || c == ',') {
        p->object.in_value = c == ':';
        p->object.bad_arguments |= key_is(p, "arguments"); /* an object would have begun the call */
    } else if (c == '{' && (key_is(p, "arguments") || key_is(p, "parameters"))) {
        p->object.in_arguments = true;
        p->object.arguments = (pl_tool_range){at, p->held_size};
    }
    if (!p->object.begun && p->object.name.end && p->object.arguments.end) begin_call(p, callbacks);
}

static void open_object(pl_tool_parser *p, pl_slice brace) {
    hold(p, brace);
    memset(&p->object, 0, sizeof p->object);
    p->object.depth = 1;
    p->phase = PL_TOOL_OBJECT;
}

/* Spaces are held too, since those before a call are no part of the prose. */
static void read_prose(pl_tool_parser *p, pl_slice character, const pl_tool_callbacks *callbacks) {
    char c = character.data[0];
    if (p->format == PL_LLAMA3_TOOLS && c == '{' && !p->had_prose) {
        open_object(p, character);
        return;
    }
    if (p->tag_matched > 0 && c != opening_tag[p->tag_matched]) release_as_prose(p, callbacks);
    hold(p, character);
    if (p->format == PL_HERMES_TOOLS && c == opening_tag[p->tag_matched]) {
        if (++p->tag_matched == strlen(opening_tag)) p->phase = PL_TOOL_OPENED;
    } else if (!is_space(c)) {
        release_as_prose(p, callbacks);
    }
}

/* After a call come its closing tag, or a semicolon before the next. Returns false for anything else. */
static bool read_ending(pl_tool_parser *p, pl_slice character) {
    char c = character.data[0];
    if (p->format == PL_HERMES_TOOLS && c == closing_tag[p->tag_matched]) {
        hold(p, character);
        if (++p->tag_matched == strlen(closing_tag)) p->held_size = p->tag_matched = 0;
        return true;
    }
    if (p->tag_matched == 0 && (is_space(c) || c == ';')) return true;
    p->phase = PL_TOOL_PROSE;
    p->tag_matched = p->tag_matched == 1; /* a lone '<' may start the next opening tag */
    return false;
}

static void flush_arguments(pl_tool_parser *p, const pl_tool_callbacks *callbacks) {
    if (p->phase != PL_TOOL_OBJECT || !p->object.begun) return;
    release_arguments(p, (pl_slice){p->held, p->held_size}, callbacks);
    p->held_size = 0;
}

static void read_character(pl_tool_parser *p, pl_slice character, const pl_tool_callbacks *callbacks) {
    if (p->held_size + character.size > sizeof p->held) flush_arguments(p, callbacks);
    if (p->held_size + character.size > sizeof p->held) release_as_prose(p, callbacks);
    if (p->phase == PL_TOOL_CLOSED && read_ending(p, character)) return;
    if (p->phase == PL_TOOL_OBJECT) {
        read_object(p, character, callbacks);
    } else if (p->phase == PL_TOOL_OPENED && character.data[0] == '{') {
        open_object(p, character);
    } else if (p->phase == PL_TOOL_OPENED && is_space(character.data[0])) {
        hold(p, character);
    } else {
        if (p->phase == PL_TOOL_OPENED) release_as_prose(p, callbacks);
        read_prose(p, character, callbacks);
    }
}

void pl_tool_parser_feed(pl_tool_parser *p, pl_slice text, const pl_tool_callbacks *callbacks) {
    for (size_t at = 0, start = 0; at < text.size; start = at) {
        pl_utf8_next(text, &at);
        read_character(p, pl_slice_between(text, start, at), callbacks);
    }
    flush_arguments(p, callbacks);
}

void pl_tool_parser_finish(pl_tool_parser *p, const pl_tool_callbacks *callbacks) {
    if (p->phase != PL_TOOL_CLOSED) release_as_prose(p, callbacks);
}

void pl_tool_call_opening(pl_tool_format format, pl_slice name, pl_buffer *text) {
    pl_buffer_printf(text, "%s{\"name\": \"", format == PL_HERMES_TOOLS ? "<tool_call>\n" : "");
    if (name.size > 0)
        pl_buffer_printf(text, "%.*s\", \"%s\":", (int)name.size, name.data,
                         format == PL_HERMES_TOOLS ? "arguments" : "parameters");
}
