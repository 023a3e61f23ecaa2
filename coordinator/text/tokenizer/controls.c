/* controls.c: finds which of a tokenizer's tokens are control tokens. */
#include <stdlib.h>

#include "common/base/utf8.h"
#include "coordinator/text/tokenizer/pipeline.h"
#include "coordinator/text/tokenizer/unicode.h"

/* Vocabularies also add plain words, punctuation and runs of spaces, which a template may have by chance. */
static bool looks_like_markup(pl_slice spelling) {
    bool has_letter = false, has_symbol = false;
    for (size_t at = 0; at < spelling.size;) {
        bool is_space_mark =
            pl_slice_starts_with(pl_slice_between(spelling, at, spelling.size), pl_slice_of(PL_SPACE_MARK));
        int32_t code = pl_utf8_next(spelling, &at);
        has_letter |= pl_unicode_is_word(code);
        has_symbol |= !pl_unicode_is_word(code) && !pl_unicode_is_space(code) && !is_space_mark;
    }
    return (has_letter && has_symbol) ||
           (spelling.size > 2 && spelling.data[0] == '<' && pl_slice_ends_with(spelling, pl_slice_of(">")));
}

static void add_if_markup(void *controls, int32_t id, pl_slice spelling) {
    if (id >= 0 && looks_like_markup(spelling)) pl_add_control(controls, id);
}

static bool start_with_special_tokens(const pl_tokenizer *t, pl_controls *controls, pl_status *st) {
    controls->bits = calloc(pl_tokenizer_id_count(t) / 8 + 1, 1);
    if (!controls->bits) return pl_fail_memory(st);
    for (int32_t id = 0; id < (int32_t)pl_tokenizer_id_count(t); id++)
        if (pl_tokenizer_is_special(t, id)) pl_add_control(controls, id);
    return true;
}

bool pl_tokenizer_add_controls(const pl_tokenizer *t, pl_slice text, pl_controls *controls, pl_status *st) {
    if (!controls->bits && !start_with_special_tokens(t, controls, st)) return false;
    pl_added_visit(&t->added_raw, "", text, add_if_markup, controls);
    pl_taint_buffer scratch[2] = {0};
    bool ok = pl_normalize(&t->normalizer, &text, &PL_ALL_TAINTED, true, scratch, st);
    if (ok) {
        pl_added_visit(&t->added_normalized, "", text, add_if_markup, controls);
        pl_added_visit(&t->added_normalized, PL_SPACE_MARK, text, add_if_markup, controls);
    }
    pl_taint_buffer_free(&scratch[0]);
    pl_taint_buffer_free(&scratch[1]);
    return ok;
}

void pl_controls_free(pl_controls *controls) {
    free(controls->bits);
    controls->bits = NULL;
}
