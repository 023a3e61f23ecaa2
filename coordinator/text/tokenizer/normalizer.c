#include "coordinator/text/tokenizer/normalizer.h"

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

bool pl_normalize(const pl_normalizer *n, pl_slice *text, bool first, pl_buffer scratch[2], pl_status *st) {
    for (size_t i = 0; i < n->count && text->size > 0; i++) {
        const pl_normalizer_step *step = &n->steps[i];
        pl_buffer *out = &scratch[i % 2];
        pl_buffer_truncate(out, 0);
        switch (step->kind) {
        case PL_NORMALIZE_NFC: pl_unicode_append_nfc(out, *text); break;
        case PL_NORMALIZE_REPLACE: pl_append_replaced(out, *text, step->from, step->to); break;
        case PL_NORMALIZE_PREPEND:
            if (takes_prefix(step, *text, first)) pl_buffer_append_slice(out, step->to);
            pl_buffer_append_slice(out, *text);
            break;
        }
        if (out->failed) return pl_fail_memory(st);
        *text = pl_slice_of_buffer(out);
    }
    return true;
}
