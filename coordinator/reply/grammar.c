#include "coordinator/reply/grammar.h"

#include "common/base/size.h"
#include "coordinator/reply/table.h"

static pl_term markup(pl_terms *t, pl_patterns patterns) {
    return pl_markup_term(t, patterns, (pl_markup_fillers){0});
}

static pl_term gap(pl_terms *t) {
    return markup(t, PL_PATTERNS(GAP));
}

/* The pattern after a gap, or the empty text if the format leaves it out. */
static pl_term padded(pl_terms *t, const char *pattern) {
    return pattern ? markup(t, PL_PATTERNS(GAP, pattern)) : PL_EMPTY_TEXT;
}

static pl_term any_number(pl_terms *t, pl_term term) {
    return pl_term_repeat(t, term, 0, PL_UNBOUNDED);
}

/* Arguments */

/* Where a word of Python's means what JSON's does, it is no longer a string. */
static pl_term with_python_words(pl_terms *t, const pl_argument *argument) {
    pl_term typed[PL_VALUE_TYPES];
    memcpy(typed, argument->typed, sizeof typed);
    for (size_t i = 0; i < PL_COUNT(pl_python_words); i++) {
        const pl_python_word *word = &pl_python_words[i];
        if (!argument->outlined[word->type]) continue;
        pl_term python = pl_term_literal(t, word->python);
        typed[PL_VALUE_STRING] = pl_term_except(t, typed[PL_VALUE_STRING], python);
        if (pl_term_matches(t, typed[word->type], pl_slice_of(word->json)))
            typed[word->type] = PL_ANY_OF(t, typed[word->type], python);
    }
    return pl_term_any_of(t, typed, PL_VALUE_TYPES);
}

static pl_term spell_argument(void *context, pl_terms *t, const pl_argument *argument) {
    const pl_argument_format *f = context;
    pl_markup_fillers fillers = {.key = argument->key};
    pl_term opened = PL_NOTHING;
    if (f->type_words[PL_VALUE_STRING]) {
        for (pl_value_type type = 0; type < PL_VALUE_TYPES; type++) {
            if (argument->typed[type] == PL_NOTHING) continue;
            fillers.type = pl_term_literal(t, f->type_words[type]);
            pl_term opening = pl_markup_term(t, PL_PATTERNS(f->opening), fillers);
            opened = PL_ANY_OF(t, opened, PL_SEQUENCE(t, opening, argument->typed[type]));
        }
    } else {
        opened = PL_SEQUENCE(t, pl_markup_term(t, PL_PATTERNS(f->opening), fillers),
                             f->python_words ? with_python_words(t, argument) : argument->value);
    }
    return PL_SEQUENCE(t, gap(t), opened, markup(t, PL_PATTERNS(f->closing)));
}

bool pl_arguments_term(pl_terms *t, const pl_call_format *calls, const json_t *schema, bool strict,
                       pl_term *term, pl_outline **outline, pl_status *st) {
    const pl_argument_format *f = &calls->arguments;
    bool states_type = f->type_words[PL_VALUE_STRING] != NULL;
    pl_tagged_arguments tagged = {.spell = spell_argument,
                                  .context = (void *)f,
                                  .separator = PL_EMPTY_TEXT,
                                  .states_type = states_type};
    pl_schema_options options = {.lenient = !strict,
                                 .any_order = true,
                                 .only_listed = true,
                                 .objects_only = true,
                                 .notation = f->notation,
                                 .marker = pl_slice_of(pl_pattern_or_empty(f->marker)),
                                 .tagged = f->opening && f->notation == PL_NOTATION_JSON ? &tagged : NULL,
                                 .outline = f->opening && !states_type ? outline : NULL};
    if (!pl_schema_term(t, schema, &options, term, st)) return false;
    if (!f->opening) *term = PL_SEQUENCE(t, gap(t), *term);
    return true;
}

/* Replies */

typedef struct {
    pl_terms *t;
    const pl_reasoning_format *reasoning;
    const pl_call_format *calls; /* NULL unless there are tools */
    pl_markup_fillers tools;
    bool required, single, constrained;
    pl_term content;
} reply;

static pl_term prose_before(pl_terms *t, const char *pattern) {
    pl_slice marker = pl_markup_marker(pl_pattern_or_empty(pattern));
    return pl_term_prose(t, &marker, marker.size > 0);
}

static pl_term after_prose(pl_terms *t, const char *pattern) {
    return pl_markup_term(t, PL_PATTERNS(pattern), (pl_markup_fillers){.follows_prose = true});
}

/* The texts in which the parser may find this markup before any content. */
static pl_term opening_with(pl_terms *t, pl_term markup_start) {
    return PL_SEQUENCE(t, any_number(t, pl_markup_space(t)), markup_start, pl_term_any_bytes(t));
}

static pl_term marker_of(pl_terms *t, const char *pattern) {
    pl_slice marker = pl_markup_marker(pl_pattern_or_empty(pattern));
    return marker.size > 0 ? pl_term_marker_or_text(t, marker) : PL_NOTHING;
}

/* From the first call's head to the closing. */
static pl_term call_list(const reply *r) {
    pl_terms *t = r->t;
    const pl_call_format *f = r->calls;
    pl_term call = PL_SEQUENCE(t, pl_markup_term(t, PL_PATTERNS(f->head), r->tools), padded(t, f->tail));
    pl_term more = f->separator && !r->single ? PL_SEQUENCE(t, padded(t, f->separator), call) : PL_NOTHING;
    return PL_SEQUENCE(t, call, any_number(t, more), padded(t, f->closing));
}

static pl_term opened_calls(const reply *r, bool follows_prose) {
    pl_terms *t = r->t;
    const char *opening = r->calls->opening;
    return PL_SEQUENCE(t, follows_prose ? after_prose(t, opening) : markup(t, PL_PATTERNS(opening)),
                       opening[0] ? gap(t) : PL_EMPTY_TEXT, call_list(r));
}

static pl_term unopened_calls(const reply *r) {
    return r->calls && r->calls->may_omit_opening ? PL_SEQUENCE(r->t, gap(r->t), call_list(r)) : PL_NOTHING;
}

/* What makes the parser take an answer for calls that have no opening: a head that names a tool on offer. */
static pl_term unopened_head(const reply *r) {
    if (!r->calls || !r->calls->may_omit_opening) return PL_NOTHING;
    pl_markup_fillers names = r->tools;
    names.arguments = NULL;
    return pl_markup_term(r->t, PL_PATTERNS(r->calls->head, GAP "{"), names);
}

static bool may_open_again(const reply *r) {
    return !r->single && !r->calls->ends_reply;
}

/* An answer that is calls and nothing else. */
static pl_term only_calls(const reply *r) {
    pl_terms *t = r->t;
    if (!r->calls) return PL_NOTHING;
    pl_term calls = PL_SEQUENCE(t, gap(t), opened_calls(r, false));
    if (may_open_again(r) && !r->calls->separator) calls = pl_term_repeat(t, calls, 1, PL_UNBOUNDED);
    pl_term end = r->calls->ends_reply ? PL_EMPTY_TEXT : gap(t);
    return PL_SEQUENCE(t, PL_ANY_OF(t, calls, unopened_calls(r)), end);
}

/* The parser drops the first line breaks, so content that starts with one comes only after them all. */
static pl_term with_padding(pl_terms *t, pl_term content) {
    pl_term line_break = pl_term_literal(t, "\n");
    pl_term unbroken = pl_term_except(t, content, PL_SEQUENCE(t, line_break, pl_term_any_bytes(t)));
    return PL_ANY_OF(
        t, PL_SEQUENCE(t, pl_term_repeat(t, line_break, 0, PL_PADDING_BREAKS - 1), unbroken),
        PL_SEQUENCE(t, pl_term_repeat(t, line_break, PL_PADDING_BREAKS, PL_PADDING_BREAKS), content));
}

/* All that follows reasoning, where content has no frame. It does not start with `other_markup`. */
static pl_term bare_answer(const reply *r, bool has_padding, pl_term other_markup) {
    pl_terms *t = r->t;
    if (r->required) return only_calls(r);
    pl_term misread = PL_ANY_OF(t, other_markup, unopened_head(r));
    if (r->constrained) {
        if (r->calls) misread = PL_ANY_OF(t, misread, marker_of(t, r->calls->opening));
        pl_term content = pl_term_except(t, r->content, opening_with(t, misread));
        return PL_ANY_OF(t, has_padding ? with_padding(t, content) : content, only_calls(r));
    }
    pl_term prose = prose_before(t, r->calls->opening), calls = opened_calls(r, true);
    pl_term rest = may_open_again(r)      ? any_number(t, PL_SEQUENCE(t, calls, prose))
                   : r->calls->ends_reply ? pl_term_optional(t, calls)
                                          : pl_term_optional(t, PL_SEQUENCE(t, calls, gap(t)));
    return PL_ANY_OF(t, PL_SEQUENCE(t, pl_term_except(t, prose, opening_with(t, misread)), rest),
                     unopened_calls(r));
}

/* The same where it has one, which the prompt may have opened. */
static pl_term framed_answer(const reply *r, bool is_open) {
    pl_terms *t = r->t;
    const pl_reasoning_format *f = r->reasoning;
    pl_term opening = padded(t, f->content_opening), first_opening = is_open ? PL_EMPTY_TEXT : opening;
    pl_term ending = pl_term_optional(t, padded(t, f->ending));
    pl_term calls = r->calls ? PL_SEQUENCE(t, gap(t), opened_calls(r, false), ending) : PL_NOTHING;
    if (r->required || r->constrained) {
        pl_term no_content = PL_SEQUENCE(t, first_opening, padded(t, f->content_closing));
        pl_term content = pl_term_except(t, r->content, opening_with(t, marker_of(t, f->content_closing)));
        return PL_ANY_OF(t, PL_SEQUENCE(t, is_open ? no_content : pl_term_optional(t, no_content), calls),
                         r->required ? PL_NOTHING : PL_SEQUENCE(t, first_opening, content));
    }
    pl_term prose = prose_before(t, f->content_closing), closing = after_prose(t, f->content_closing);
    pl_term between = PL_SEQUENCE(t, any_number(t, PL_SEQUENCE(t, opening, prose, closing)),
                                  PL_ANY_OF(t, ending, calls, PL_SEQUENCE(t, opening, prose)));
    return is_open ? PL_SEQUENCE(t, prose, pl_term_optional(t, PL_SEQUENCE(t, closing, between))) : between;
}

static pl_term answer_after_reasoning(const reply *r) {
    return pl_is_framed(r->reasoning) ? framed_answer(r, false) : bare_answer(r, true, PL_NOTHING);
}

/* A reply that owes no particular answer may end while it reasons. */
static pl_term from_reasoning(const reply *r) {
    pl_terms *t = r->t;
    pl_term rest = PL_SEQUENCE(t, after_prose(t, r->reasoning->closing), answer_after_reasoning(r));
    return PL_SEQUENCE(t, prose_before(t, r->reasoning->closing),
                       r->required || r->constrained ? rest : pl_term_optional(t, rest));
}

/* A model that decides not to reason may write just the closing. */
static pl_term from_before_reasoning(const reply *r) {
    pl_terms *t = r->t;
    const pl_reasoning_format *f = r->reasoning;
    pl_term reasons = PL_SEQUENCE(t, gap(t), after_prose(t, f->opening), from_reasoning(r));
    if (pl_is_framed(f)) return PL_ANY_OF(t, reasons, framed_answer(r, false));
    return PL_ANY_OF(t, reasons,
                     PL_SEQUENCE(t, gap(t), after_prose(t, f->closing), answer_after_reasoning(r)),
                     bare_answer(r, false, PL_ANY_OF(t, marker_of(t, f->opening), marker_of(t, f->closing))));
}

pl_term pl_reply_term(pl_terms *t, const pl_reply_terms *request, pl_markup_fillers tools, pl_term content) {
    const reply r = {.t = t,
                     .reasoning = request->format.reasoning,
                     .calls = tools.tool_count > 0 ? request->format.calls : NULL,
                     .tools = tools,
                     .required = tools.tool_count > 0 && request->tool_use.required,
                     .single = request->tool_use.single,
                     .constrained = request->constraint.kind != PL_ANY_ANSWER,
                     .content = content};
    if (!r.calls && !r.constrained) return pl_term_any_bytes(t);
    switch (r.reasoning ? request->start : PL_IN_CONTENT) {
    case PL_BEFORE_REASONING: return from_before_reasoning(&r);
    case PL_AT_REASONING:
    case PL_IN_REASONING: return from_reasoning(&r);
    case PL_AFTER_REASONING: return answer_after_reasoning(&r);
    default: return pl_is_framed(r.reasoning) ? framed_answer(&r, true) : bare_answer(&r, false, PL_NOTHING);
    }
}
