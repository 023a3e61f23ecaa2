#include "coordinator/reply/format.h"

#include "common/base/size.h"
#include "coordinator/reply/table.h"
#include "coordinator/text/chat/prefill.h"

/* Choosing */

/* Gives the identity of one of a table's rows. */
typedef const pl_format_identity *table(size_t row);

static const pl_format_identity *call_table(size_t row) {
    return &pl_call_formats[row].identity;
}

static const pl_format_identity *reasoning_table(size_t row) {
    return &pl_reasoning_formats[row].identity;
}

#define NO_ROW SIZE_MAX

/* Where the name comes among the row's, or SIZE_MAX. */
static size_t rank_of(const pl_format_identity *identity, const char *name) {
    for (size_t i = 0; i < PL_COUNT(identity->names) && identity->names[i]; i++)
        if (strcmp(identity->names[i], name) == 0) return i;
    return SIZE_MAX;
}

static bool mentions(pl_slice source, const char *text) {
    return text && source.size > 0 && pl_slice_find(source, 0, pl_slice_of(text)) != SIZE_MAX;
}

static bool shows(pl_slice source, const pl_format_identity *identity) {
    return (mentions(source, identity->signs[0]) || mentions(source, identity->signs[1])) &&
           (!identity->with || mentions(source, identity->with)) && !mentions(source, identity->unless[0]) &&
           !mentions(source, identity->unless[1]);
}

/* The row that lists the name earliest. */
static size_t row_named(table *rows, const char *name) {
    size_t best = NO_ROW, best_rank = SIZE_MAX;
    for (size_t row = 0; rows(row)->names[0]; row++) {
        size_t rank = rank_of(rows(row), name);
        if (rank >= best_rank) continue;
        best = row;
        best_rank = rank;
    }
    return best;
}

static const char *name_at(table *rows, size_t index) {
    if (index < 2) return index == 0 ? "auto" : "none";
    index -= 2;
    for (size_t row = 0; rows(row)->names[0]; row++)
        for (size_t i = 0; i < PL_COUNT(rows(row)->names) && rows(row)->names[i]; i++)
            if (row_named(rows, rows(row)->names[i]) == row && index-- == 0) return rows(row)->names[i];
    return NULL;
}

static bool is_auto(const char *name) {
    return !name || strcmp(name, "auto") == 0;
}

/* One name may cover several generations of a format, and then the template tells which it is. */
static bool choose_row(table *rows, const char *flag, pl_slice source, const char *name, size_t *row,
                       pl_status *st) {
    for (*row = 0; rows(*row)->names[0]; ++*row)
        if ((is_auto(name) || rank_of(rows(*row), name) != SIZE_MAX) && shows(source, rows(*row)))
            return true;
    *row = is_auto(name) ? NO_ROW : row_named(rows, name);
    return *row != NO_ROW || is_auto(name) || strcmp(name, "none") == 0 ||
           pl_fail(st, PL_INVALID, "%s has no format named '%.64s'; see --help for the names", flag, name);
}

bool pl_reply_format_choose(pl_slice template_source, const char *calls_name, const char *reasoning_name,
                            pl_reply_format *format, pl_status *st) {
    size_t calls_row, reasoning_row;
    if (!choose_row(call_table, "--tool-call-parser", template_source, calls_name, &calls_row, st))
        return false;
    const pl_call_format *calls = calls_row == NO_ROW ? NULL : &pl_call_formats[calls_row];
    if (calls && calls->frames && is_auto(reasoning_name)) reasoning_name = calls->frames;
    if (!choose_row(reasoning_table, "--reasoning-parser", template_source, reasoning_name, &reasoning_row,
                    st))
        return false;
    const pl_reasoning_format *reasoning =
        reasoning_row == NO_ROW ? NULL : &pl_reasoning_formats[reasoning_row];
    *format = (pl_reply_format){.reasoning = reasoning, .calls = calls};
    if (!calls) return true;
    bool fit = calls->frames ? strcmp(calls->frames, pl_reasoning_format_name(reasoning)) == 0
                             : !pl_is_framed(reasoning);
    return fit || pl_fail(st, PL_INVALID,
                          "tool calls in the format '%s' cannot go with reasoning in the format '%s'; give "
                          "--tool-call-parser and --reasoning-parser the same family, or leave both out",
                          pl_call_format_name(calls), pl_reasoning_format_name(reasoning));
}

const char *pl_call_format_names(size_t index) {
    return name_at(call_table, index);
}

const char *pl_reasoning_format_names(size_t index) {
    return name_at(reasoning_table, index);
}

const char *pl_call_format_name(const pl_call_format *calls) {
    return calls ? calls->identity.names[0] : "none";
}

const char *pl_reasoning_format_name(const pl_reasoning_format *reasoning) {
    return reasoning ? reasoning->identity.names[0] : "none";
}

const char *pl_reply_format_end_token(pl_reply_format format, size_t index) {
    return format.calls && index < PL_MAX_FORMAT_END_TOKENS ? format.calls->end_tokens[index] : NULL;
}

pl_slice pl_reply_format_reasoning_end(pl_reply_format format) {
    const pl_reasoning_format *r = format.reasoning;
    return pl_slice_of(!r ? "" : r->forced_closing ? r->forced_closing : r->closing);
}

/* Where a reply starts */

#define LONGEST_PROMPT_MARKUP 64

static bool is_all(const char *pattern, pl_slice text) {
    if (!pattern) return false;
    pl_markup m = pl_markup_match(PL_PATTERNS(pattern), text);
    return m.outcome == PL_MARKUP_FOUND && m.size == text.size;
}

/* Returns false unless the text is markup that tells. What closes a frame may also end any other turn. */
static bool start_after(const pl_reasoning_format *r, pl_slice markup, bool has_text, pl_reply_start *start) {
    if (!r) return false;
    if (is_all(r->opening, markup))
        *start = has_text ? PL_IN_REASONING : PL_AT_REASONING;
    else if (!pl_is_framed(r) && is_all(r->closing, markup))
        *start = has_text ? PL_IN_CONTENT : PL_AFTER_REASONING;
    else if (is_all(r->content_opening, markup))
        *start = PL_IN_CONTENT;
    else
        return false;
    return true;
}

/* Goes back over white space and a prefill, as far as the template's last word. */
pl_reply_start pl_reply_start_of(pl_reply_format format, pl_taint_slice prompt) {
    bool has_text = false;
    for (size_t end = prompt.text.size; end > 0;) {
        pl_slice last = pl_slice_between(prompt.text, end - 1, end);
        if (pl_is_gap(last.data[0]) || !pl_is_trusted(prompt, last)) {
            has_text |= !pl_is_gap(last.data[0]);
            end--;
            continue;
        }
        size_t prefilled = 0;
        for (size_t size = 1; size <= PL_MIN(end, (size_t)LONGEST_PROMPT_MARKUP) && !prefilled; size++) {
            pl_slice markup = pl_slice_between(prompt.text, end - size, end);
            pl_reply_start start;
            if (!pl_is_trusted(prompt, markup)) break;
            if (start_after(format.reasoning, markup, has_text, &start)) return start;
            if (pl_prefill_marker_size(markup) == size) prefilled = size;
        }
        if (prefilled == 0) break;
        has_text = true;
        end -= prefilled;
    }
    return has_text ? PL_IN_CONTENT : PL_BEFORE_REASONING;
}
