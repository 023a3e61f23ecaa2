#include "coordinator/text/tokenizer/pretokenizer.h"

static const char byte_level_words[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";

/* The Punctuation step of `tokenizers` takes ASCII's symbols, and the punctuation of Unicode 8. */
static const char punctuation[] =
    "[!-/:-@\\[-`\\{-~\\x{166D}\\x{111C9}]|(?![\\x{61D}\\x{9FD}\\x{A76}\\x{C77}\\x{C84}\\x{1B7D}\\x{1B7E}"
    "\\x{2E43}-\\x{2E5D}\\x{10EAD}-\\x{10F89}\\x{1144B}-\\x{1145D}\\x{11660}-\\x{116B9}\\x{1183B}-\\x{11FFF}"
    "\\x{12FF1}\\x{12FF2}\\x{16E97}-\\x{16FE2}\\x{1E95E}\\x{1E95F}])\\p{P}";

static bool set_pattern(pl_pretokenizer_step *step, pl_slice source, bool literal, pl_status *st) {
    step->pattern = pl_pattern_compile(source, literal, st);
    return step->pattern != NULL;
}

static bool read_behavior(pl_pretokenizer_step *step, const json_t *json, pl_status *st) {
    static const char *const names[] = {[PL_SPLIT_ISOLATED] = "Isolated",
                                        [PL_SPLIT_REMOVED] = "Removed",
                                        [PL_SPLIT_WITH_PREVIOUS] = "MergedWithPrevious",
                                        [PL_SPLIT_WITH_NEXT] = "MergedWithNext",
                                        [PL_SPLIT_CONTIGUOUS] = "Contiguous"};
    pl_slice name = pl_field_text(json, "behavior");
    if (name.size == 0) name = pl_slice_of(names[PL_SPLIT_ISOLATED]);
    for (size_t i = 0; i < PL_COUNT(names); i++)
        if (pl_slice_is(name, names[i])) {
            step->behavior = (pl_split_behavior)i;
            return true;
        }
    return pl_unsupported(st, "the split behavior \"%s\"", name.data);
}

static bool read_split(pl_pretokenizer_step *step, const json_t *json, pl_status *st) {
    const json_t *pattern = json_object_get(json, "pattern");
    bool literal = json_object_get(pattern, "String") != NULL;
    step->invert = pl_field_flag(json, "invert", false);
    return read_behavior(step, json, st) &&
           set_pattern(step, pl_field_text(pattern, literal ? "String" : "Regex"), literal, st);
}

static bool read_metaspace(pl_pretokenizer_step *step, const json_t *json, pl_status *st) {
    step->marks_spaces = true;
    step->behavior = PL_SPLIT_WITH_NEXT;
    if (!pl_read_metaspace(json, &step->mark, &step->prepend, st)) return false;
    return !pl_field_flag(json, "split", true) || set_pattern(step, step->mark, true, st);
}

static bool read_byte_level(pl_pretokenizer_step *step, const json_t *json, pl_status *st) {
    step->mark = pl_slice_of(" ");
    step->prepend = pl_field_flag(json, "add_prefix_space", true) ? PL_PREPEND_ALWAYS : PL_PREPEND_NEVER;
    return !pl_field_flag(json, "use_regex", true) ||
           set_pattern(step, pl_slice_of(byte_level_words), false, st);
}

static bool read_step(void *context, const json_t *json, pl_status *st) {
    pl_pretokenizer *p = context;
    const char *type = pl_field_text(json, "type").data;
    if (p->byte_level) return pl_unsupported(st, "the pre-tokenizer \"%s\" after ByteLevel", type);
    if (p->count == PL_COUNT(p->steps))
        return pl_unsupported(st, "a pre-tokenizer of over %zu steps", p->count);
    pl_pretokenizer_step *step = &p->steps[p->count++];
    p->byte_level = pl_step_is(json, "ByteLevel");
    if (p->byte_level) return read_byte_level(step, json, st);
    if (pl_step_is(json, "Split")) return read_split(step, json, st);
    if (pl_step_is(json, "Metaspace")) return read_metaspace(step, json, st);
    if (pl_step_is(json, "Punctuation"))
        return read_behavior(step, json, st) && set_pattern(step, pl_slice_of(punctuation), false, st);
    if (pl_step_is(json, "Digits"))
        return set_pattern(
            step, pl_slice_of(pl_field_flag(json, "individual_digits", false) ? "\\p{N}" : "\\p{N}+"), false,
            st);
    return pl_unsupported(st, "the pre-tokenizer \"%s\"", type);
}

bool pl_pretokenizer_read(pl_pretokenizer *p, const json_t *section, pl_status *st) {
    return pl_each_step(section, "pretokenizers", read_step, p, st);
}

void pl_pretokenizer_free(pl_pretokenizer *p) {
    for (size_t i = 0; i < p->count; i++) pl_pattern_free(p->steps[i].pattern);
}

static bool run_step(pl_pretokenizing *run, size_t index, pl_slice text, bool first, pl_status *st);

/* One step's pass over one text, which is a series of parts: matches, and the gaps between them. The piece
 * from `start` to `end` waits to see whether the next part joins it. */
typedef struct {
    pl_pretokenizing *run;
    size_t index;
    pl_slice text;
    bool first;
    size_t start, end;
    bool ends_in_match;
} split_pass;

static bool joins(pl_split_behavior behavior, bool previous_is_match, bool is_match) {
    switch (behavior) {
    case PL_SPLIT_WITH_PREVIOUS: return is_match && !previous_is_match;
    case PL_SPLIT_WITH_NEXT: return previous_is_match && !is_match;
    case PL_SPLIT_CONTIGUOUS: return previous_is_match == is_match;
    default: return false;
    }
}

static bool pass_piece_on(split_pass *c, pl_status *st) {
    size_t start = c->start;
    c->start = c->end;
    if (c->ends_in_match && c->run->pretokenizer->steps[c->index].behavior == PL_SPLIT_REMOVED) return true;
    return run_step(c->run, c->index + 1, pl_slice_between(c->text, start, c->end), c->first && start == 0,
                    st);
}

static bool add_part(split_pass *c, size_t end, bool matched, pl_status *st) {
    if (end == c->end) return true;
    const pl_pretokenizer_step *step = &c->run->pretokenizer->steps[c->index];
    bool is_match = matched != step->invert;
    if (!joins(step->behavior, c->ends_in_match, is_match) && !pass_piece_on(c, st)) return false;
    c->end = end;
    c->ends_in_match = is_match;
    return true;
}

static bool split(split_pass *c, pl_status *st) {
    pl_pattern_matcher *matcher = &c->run->matchers[c->index];
    if (!pl_pattern_matcher_start(matcher, c->run->pretokenizer->steps[c->index].pattern, c->text, st))
        return false;
    while (c->end < c->text.size) {
        size_t start, end;
        if (!pl_pattern_matcher_next(matcher, &start, &end, st) || !add_part(c, start, false, st) ||
            !add_part(c, end, true, st))
            return false;
    }
    return pass_piece_on(c, st);
}

static bool write_marks(const pl_pretokenizer_step *step, pl_slice *text, bool first, pl_buffer *out) {
    bool prepend = step->prepend == PL_PREPEND_ALWAYS || (step->prepend == PL_PREPEND_FIRST && first);
    if (!prepend && !step->marks_spaces) return true;
    pl_buffer_truncate(out, 0);
    if (prepend && text->data[0] != ' ' && !pl_slice_starts_with(*text, step->mark))
        pl_buffer_append_slice(out, step->mark);
    pl_append_replaced(out, *text, pl_slice_of(" "), step->mark);
    *text = pl_slice_of_buffer(out);
    return !out->failed;
}

static bool run_step(pl_pretokenizing *run, size_t index, pl_slice text, bool first, pl_status *st) {
    if (text.size == 0) return true;
    if (index == run->pretokenizer->count) return run->take_word(run->context, text, st);
    const pl_pretokenizer_step *step = &run->pretokenizer->steps[index];
    if (!write_marks(step, &text, first, &run->marked[index])) return pl_fail_memory(st);
    if (!step->pattern) return run_step(run, index + 1, text, first, st);
    return split(&(split_pass){.run = run, .index = index, .text = text, .first = first}, st);
}

bool pl_pretokenize(pl_pretokenizing *run, pl_slice text, bool first, pl_status *st) {
    return run_step(run, 0, text, first, st);
}

void pl_pretokenizing_free(pl_pretokenizing *run) {
    for (size_t i = 0; i < run->pretokenizer->count; i++) {
        pl_buffer_free(&run->marked[i]);
        pl_pattern_matcher_free(&run->matchers[i]);
    }
}
