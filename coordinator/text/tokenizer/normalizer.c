#include "coordinator/text/tokenizer/normalizer.h"

#include "common/base/utf8.h"
#include "coordinator/text/tokenizer/unicode.h"

static bool read_step(void *context, const json_t *json, pl_status *st) {
    pl_normalizer *n = context;
    if (n->count == PL_COUNT(n->steps)) return pl_unsupported(st, "a normalizer of over %zu steps", n->count);
    pl_normalizer_step *step = &n->steps[n->count++];
    if (pl_step_is(json, "NFC")) {
        step->kind = PL_NORMALIZE_NFC;
        return true;
    }
    if (pl_step_is(json, "Prepend")) {
        step->kind = PL_NORMALIZE_PREPEND;
        step->to = pl_field_text(json, "prepend");
        step->first_only = pl_field_flag(json, "first_only", false);
        step->unless_spaced = pl_field_flag(json, "unless_spaced", false);
        return true;
    }
    if (pl_step_is(json, "Replace")) {
        step->kind = PL_NORMALIZE_REPLACE;
        return pl_read_replace(json, &step->from, &step->to, st);
    }
    return pl_unsupported(st, "the normalizer \"%s\"", pl_field_text(json, "type").data);
}

bool pl_normalizer_read(pl_normalizer *n, const json_t *section, pl_status *st) {
    return pl_each_step(section, "normalizers", read_step, n, st);
}

static bool takes_prefix(const pl_normalizer_step *step, pl_slice text, bool first) {
    bool spaced = text.data[0] == ' ' || pl_slice_starts_with(text, step->to);
    return (first || !step->first_only) && !(spaced && step->unless_spaced);
}

static bool joins_previous_at(pl_slice text, size_t at) {
    return at < text.size && pl_unicode_may_join_previous(pl_utf8_next(text, &at));
}

/* Returns the longest prefix that is all trusted or all tainted, and that NFC keeps apart from the rest. If
 * there is none, the taint changes within the first character and its marks, and those are returned. */
static pl_slice first_piece(pl_slice text, pl_taint_slice taint) {
    size_t run = pl_taint_run_size(taint, text), end = run;
    while (end > 0 && joins_previous_at(text, end)) pl_utf8_previous(text, &end);
    if (end == 0)
        for (end = run; joins_previous_at(text, end);) pl_utf8_next(text, &end);
    return pl_slice_between(text, 0, end);
}

/* Returns how much of the start of a piece's normal form is trusted. A request's combining mark after the
 * template's marker leaves the marker whole, unless the two combine. */
static size_t trusted_start(pl_slice piece, pl_taint_slice taint, pl_slice normal) {
    pl_slice run = pl_slice_between(piece, 0, pl_taint_run_size(taint, piece));
    if (!pl_is_trusted(taint, run)) return 0;
    if (run.size == piece.size) return normal.size;
    return pl_slice_starts_with(normal, run) ? run.size : 0;
}

static void append_nfc(pl_taint_buffer *out, pl_slice text, pl_taint_slice taint) {
    while (text.size > 0) {
        pl_slice piece = first_piece(text, taint);
        size_t start = out->text.size;
        pl_unicode_append_nfc(&out->text, piece);
        pl_slice normal = pl_slice_between(pl_slice_of_buffer(&out->text), start, out->text.size);
        pl_taint_mark_appended(out, start, trusted_start(piece, taint, normal));
        text = pl_slice_between(text, piece.size, text.size);
    }
}

static void append_replaced(pl_taint_buffer *out, pl_slice text, pl_taint_slice taint,
                            const pl_normalizer_step *step) {
    size_t at = 0;
    for (size_t found; (found = pl_slice_find(text, at, step->from)) != SIZE_MAX;) {
        pl_taint_append(out, pl_slice_between(text, at, found), taint);
        at = found + step->from.size;
        pl_taint_append_as(out, step->to, pl_is_trusted(taint, pl_slice_between(text, found, at)));
    }
    pl_taint_append(out, pl_slice_between(text, at, text.size), taint);
}

bool pl_normalize(const pl_normalizer *n, pl_slice *text, pl_taint_slice *taint, bool first,
                  pl_taint_buffer scratch[2], pl_status *st) {
    for (size_t i = 0; i < n->count && text->size > 0; i++) {
        const pl_normalizer_step *step = &n->steps[i];
        pl_taint_buffer *out = &scratch[i % 2];
        pl_buffer_truncate(&out->text, 0);
        switch (step->kind) {
        case PL_NORMALIZE_NFC: append_nfc(out, *text, *taint); break;
        case PL_NORMALIZE_REPLACE: append_replaced(out, *text, *taint, step); break;
        case PL_NORMALIZE_PREPEND:
            if (takes_prefix(step, *text, first)) pl_taint_append_as(out, step->to, true);
            pl_taint_append(out, *text, *taint);
            break;
        }
        if (out->text.failed) return pl_fail_memory(st);
        *taint = pl_taint_view(out);
        *text = taint->text;
    }
    return true;
}
