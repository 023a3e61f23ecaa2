/* parser.c: follows the outline of a reply. grammar.c describes the same outline as terms. */
#include "coordinator/reply/parser.h"

#include "common/base/size.h"
#include "common/base/utf8.h"
#include "coordinator/reply/reading.h"

_Static_assert(PL_PARSER_HELD_BYTES >= PL_MAX_MARKUP_BYTES, "markup is held until it is whole");

typedef enum {
    UNDECIDED, /* Reasoning, content or calls may begin. */
    IN_REASONING,
    IN_CONTENT,
    IN_ARGUMENTS,
    IN_TAIL,
    AFTER_CALL, /* A separator or the closing comes next. */
    LOST,       /* A call could not be followed. It stays unfinished, and the rest is dropped. */
} phase;

pl_reply_parser pl_reply_parser_start(pl_reply_format format, pl_reply_start start,
                                      const pl_reply_rules *rules) {
    pl_reply_parser p = {.format = format, .rules = rules, .phase = UNDECIDED};
    if (!rules || rules->tool_count == 0) p.format.calls = NULL;
    if (!format.reasoning) return p;
    p.may_reason = start == PL_BEFORE_REASONING;
    p.padding = start == PL_AT_REASONING      ? PL_MAX_GAP_BYTES
                : start == PL_AFTER_REASONING ? PL_PADDING_BREAKS
                                              : 0;
    if (start == PL_AT_REASONING || start == PL_IN_REASONING) p.phase = IN_REASONING;
    if (start == PL_IN_CONTENT && pl_is_framed(format.reasoning)) p.phase = IN_CONTENT;
    return p;
}

/* The markup that may come next */

/* After a gap, `pattern` leads to `next`. If that is IN_ARGUMENTS, a call's head comes between. */
typedef struct {
    const char *pattern;
    phase next;
} turn;

typedef struct {
    turn items[5];
    size_t count;
} turns;

static void add(turns *list, const char *pattern, phase next) {
    if (pattern) list->items[list->count++] = (turn){.pattern = pattern, .next = next};
}

static turns turns_of(const pl_reply_parser *p) {
    static const pl_reasoning_format unmarked = {0};
    const pl_reasoning_format *reasoning = p->format.reasoning ? p->format.reasoning : &unmarked;
    const pl_call_format *calls = p->format.calls;
    bool framed = pl_is_framed(reasoning);
    turns list = {0};
    if (p->phase == UNDECIDED) {
        if (p->may_reason || framed) add(&list, reasoning->opening, IN_REASONING);
        if (p->may_reason && !framed) add(&list, reasoning->closing, UNDECIDED);
        add(&list, reasoning->content_opening, IN_CONTENT);
        add(&list, reasoning->ending, UNDECIDED);
        if (calls) add(&list, calls->opening, IN_ARGUMENTS);
        if (calls && calls->may_omit_opening && !p->had_content) add(&list, "", IN_ARGUMENTS);
    } else if (p->phase == IN_REASONING) {
        add(&list, reasoning->closing, UNDECIDED);
        if (p->padding > 0)
            add(&list, reasoning->opening, IN_REASONING); /* Some models repeat the prompt's. */
    } else if (p->phase == IN_CONTENT && !(p->had_content && p->rules && p->rules->constrains_content)) {
        add(&list, reasoning->content_closing, UNDECIDED);
        if (calls && !framed) add(&list, calls->opening, IN_ARGUMENTS);
    } else if (p->phase == IN_TAIL) {
        add(&list, calls->tail, AFTER_CALL);
    } else if (p->phase == AFTER_CALL) {
        add(&list, calls->separator, IN_ARGUMENTS);
        add(&list, calls->closing, UNDECIDED);
    }
    return list;
}

static uint32_t tool_spelled(const pl_reply_rules *rules, pl_slice spelling) {
    uint32_t tool = 0;
    while (tool < rules->tool_count && !pl_slice_equal(rules->tools[tool].spelling, spelling)) tool++;
    return tool;
}

static pl_markup find(const pl_reply_parser *p, turn t) {
    if (t.next != IN_ARGUMENTS) return pl_markup_match(PL_PATTERNS(GAP, t.pattern), pl_held(p));
    const pl_call_format *calls = p->format.calls;
    const char *gap = p->phase == AFTER_CALL || !t.pattern[0] ? "" : GAP;
    pl_markup m = pl_markup_match(PL_PATTERNS(GAP, t.pattern, gap, calls->head, pl_before_arguments(calls)),
                                  pl_held(p));
    if (m.outcome == PL_MARKUP_FOUND && tool_spelled(p->rules, m.name) == p->rules->tool_count)
        m.outcome = PL_MARKUP_ABSENT;
    return m;
}

/* Whether what is held is surely the start of markup, or else padding, and not text that looks like it. */
static bool holds_markup(const pl_reply_parser *p) {
    if (p->phase >= IN_ARGUMENTS) return true;
    pl_slice text = pl_held(p);
    while (text.size > 0 && pl_is_gap(text.data[0])) text = pl_slice_between(text, 1, text.size);
    bool is_constrained = p->rules && p->rules->constrains_content;
    if (p->phase == UNDECIDED && pl_is_framed(p->format.reasoning)) return true;
    if (p->phase == UNDECIDED && text.size == 0) return p->padding > 0 && (p->calls > 0 || !is_constrained);
    turns list = turns_of(p);
    for (size_t i = 0; i < list.count; i++) {
        pl_slice marker = pl_markup_marker(list.items[i].pattern);
        if (marker.size > 0 && pl_slice_starts_with(text, marker) &&
            find(p, list.items[i]).outcome == PL_MARKUP_POSSIBLE)
            return true;
    }
    return false;
}

/* Steps */

/* Goes on to the next phase that has any markup to read. */
static void enter(pl_reply_parser *p, phase next) {
    const pl_call_format *calls = p->format.calls;
    if (next == IN_TAIL && !calls->tail) next = AFTER_CALL;
    if (next == AFTER_CALL && !calls->separator && !calls->closing) next = UNDECIDED;
    p->phase = (uint8_t)next;
    p->may_reason = false;
    p->padding = next == IN_REASONING ? PL_MAX_GAP_BYTES : next == UNDECIDED ? PL_PADDING_BREAKS : 0;
}

static void take_turn(pl_reading_state *r, turn t, pl_markup m) {
    pl_reply_parser *p = r->parser;
    if (t.next == IN_ARGUMENTS) {
        uint32_t tool = tool_spelled(p->rules, m.name);
        pl_flush_part(r);
        p->calls++;
        pl_write_part(r, PL_CALL_PART, p->rules->tools[tool].name);
        pl_flush_part(r);
        pl_begin_arguments(r, tool);
    }
    pl_drop_held(p, m.size);
    enter(p, t.next);
}

/* The first character that is held turns out to be no markup. */
static void release_character(pl_reading_state *r) {
    pl_reply_parser *p = r->parser;
    bool reasons = p->phase == IN_REASONING, hidden = p->hidden[0] & 1;
    pl_slice c = pl_held_character(p);
    if (!reasons) p->phase = IN_CONTENT;
    p->may_reason = false;
    if (p->padding > 0 && (reasons ? pl_is_gap(c.data[0]) : c.data[0] == '\n')) {
        p->padding--;
    } else if (!hidden) {
        p->padding = 0;
        p->had_content |= !reasons;
        pl_write_part(r, reasons ? PL_REASONING_PART : PL_CONTENT_PART, c);
    }
    pl_drop_held(p, c.size);
}

/* Returns false if it needs more text. Without `may_wait`, it does not. */
static bool step(pl_reading_state *r, bool may_wait) {
    pl_reply_parser *p = r->parser;
    if (p->phase == LOST) {
        pl_drop_held(p, p->held_size);
        return true;
    }
    if (p->phase == IN_ARGUMENTS) {
        pl_parser_step result = pl_read_arguments(r);
        if (result == PL_STEP_WAITS && may_wait) return false;
        p->arguments.open = result != PL_STEP_LAST;
        if (result != PL_STEP_TAKEN) enter(p, result == PL_STEP_LAST ? IN_TAIL : LOST);
        return true;
    }
    turns list = turns_of(p);
    bool possible = false;
    for (size_t i = 0; i < list.count; i++) {
        pl_markup m = find(p, list.items[i]);
        possible |= m.outcome == PL_MARKUP_POSSIBLE;
        if (m.outcome != PL_MARKUP_FOUND) continue;
        take_turn(r, list.items[i], m);
        return true;
    }
    if (possible && may_wait) return false;
    release_character(r);
    return true;
}

static void feed(pl_reply_parser *p, pl_slice text, bool hidden, pl_part_sink sink) {
    pl_reading_state r = {.parser = p, .sink = sink};
    for (size_t at = 0, size; at < text.size; at += size) {
        size = PL_MIN(PL_MAX(pl_utf8_size((uint8_t)text.data[at]), (size_t)1), text.size - at);
        while (p->held_size + size > sizeof p->held) step(&r, false);
        for (size_t i = 0; i < size; i++, p->held_size++) {
            p->held[p->held_size] = text.data[at + i];
            p->hidden[p->held_size / 8] |= (uint8_t)(hidden << p->held_size % 8);
            p->hidden_count += hidden;
        }
        while (p->held_size > 0 && step(&r, true)) continue;
    }
    pl_flush_part(&r);
}

void pl_reply_parser_feed(pl_reply_parser *p, pl_slice text, pl_part_sink sink) {
    feed(p, text, false, sink);
}

void pl_reply_parser_feed_hidden(pl_reply_parser *p, pl_slice text, pl_part_sink sink) {
    feed(p, text, true, sink);
}

void pl_reply_parser_finish(pl_reply_parser *p, pl_part_sink sink) {
    pl_reading_state r = {.parser = p, .sink = sink};
    while (p->held_size > 0 && !holds_markup(p)) step(&r, false);
    pl_drop_held(p, p->held_size);
    pl_flush_part(&r);
}

bool pl_reply_parser_in_reasoning(const pl_reply_parser *p) {
    return p->phase == IN_REASONING && !holds_markup(p);
}

bool pl_reply_parser_in_call(const pl_reply_parser *p) {
    return p->arguments.open;
}
