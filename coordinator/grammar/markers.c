/* markers.c: the terms that know of control tokens. To a grammar, such a token is its text with a byte before
 * it that no other text has. */
#include "coordinator/grammar/builder.h"
#include "coordinator/grammar/nodes.h"
#include "coordinator/grammar/plain.h"
#include "coordinator/grammar/tries.h"

static pl_term control_byte(pl_terms *t) {
    pl_byte_set set = {0};
    pl_byte_set_add(&set, PL_CONTROL_BYTE);
    return pl_make_bytes(&t->store, set);
}

/* Puts `before_control` in front of each control token that the text spells. */
static pl_term spell(pl_terms *t, pl_slice text, pl_term before_control) {
    pl_term spelled = PL_EMPTY_TEXT;
    size_t written = 0;
    for (size_t at = 0; t->vocabulary && at < text.size;) {
        size_t size = pl_vocabulary_control_at(t->vocabulary, pl_slice_between(text, at, text.size));
        if (size > 0) {
            spelled =
                PL_SEQUENCE(t, spelled, pl_term_text(t, pl_slice_between(text, written, at)), before_control);
            written = at;
        }
        at += size > 0 ? size : 1;
    }
    return PL_SEQUENCE(t, spelled, pl_term_text(t, pl_slice_between(text, written, text.size)));
}

pl_term pl_term_marker(pl_terms *t, pl_slice text) {
    return spell(t, text, control_byte(t));
}

pl_term pl_term_marker_or_text(pl_terms *t, pl_slice text) {
    return spell(t, text, pl_term_optional(t, control_byte(t)));
}

pl_term pl_term_any_bytes(pl_terms *t) {
    return pl_term_repeat(t, pl_make_bytes(&t->store, PL_ALL_BYTES), 0, PL_UNBOUNDED);
}

/* A reader of the text finds a marker whichever tokens spell it, so a control token may begin at any byte. */
static pl_term occurrence(pl_terms *t, pl_slice marker) {
    pl_term rest = PL_EMPTY_TEXT, gap = pl_term_optional(t, control_byte(t));
    for (size_t at = marker.size; at-- > 0;) {
        uint8_t byte = (uint8_t)marker.data[at];
        rest = PL_SEQUENCE(t, at > 0 ? gap : PL_EMPTY_TEXT, pl_term_range(t, byte, byte), rest);
    }
    return rest;
}

static pl_term without(pl_terms *t, pl_term term, pl_term occurrences) {
    return pl_term_except(t, term, PL_SEQUENCE(t, pl_term_any_bytes(t), occurrences, pl_term_any_bytes(t)));
}

pl_term pl_term_prose(pl_terms *t, const pl_slice *markers, size_t count) {
    pl_term occurrences = PL_NOTHING;
    for (size_t i = 0; i < count; i++) occurrences = PL_ANY_OF(t, occurrences, occurrence(t, markers[i]));
    return without(t, pl_term_any_bytes(t), occurrences);
}

pl_term pl_term_avoiding(pl_terms *t, pl_term term, pl_slice marker) {
    return without(t, term, occurrence(t, marker));
}

pl_term pl_term_any_text(pl_terms *t) {
    pl_term tail = pl_term_range(t, 0x80, 0xBF), two_tails = PL_SEQUENCE(t, tail, tail);
    pl_term character =
        PL_ANY_OF(t, pl_term_range(t, 0, 0x7F), PL_SEQUENCE(t, pl_term_range(t, 0xC2, 0xDF), tail),
                  PL_SEQUENCE(t, pl_term_range(t, 0xE0, 0xE0), pl_term_range(t, 0xA0, 0xBF), tail),
                  PL_SEQUENCE(t, pl_term_range(t, 0xE1, 0xEC), two_tails),
                  PL_SEQUENCE(t, pl_term_range(t, 0xED, 0xED), pl_term_range(t, 0x80, 0x9F), tail),
                  PL_SEQUENCE(t, pl_term_range(t, 0xEE, 0xEF), two_tails),
                  PL_SEQUENCE(t, pl_term_range(t, 0xF0, 0xF0), pl_term_range(t, 0x90, 0xBF), two_tails),
                  PL_SEQUENCE(t, pl_term_range(t, 0xF1, 0xF3), tail, two_tails),
                  PL_SEQUENCE(t, pl_term_range(t, 0xF4, 0xF4), pl_term_range(t, 0x80, 0x8F), two_tails));
    return pl_term_repeat(t, character, 0, PL_UNBOUNDED);
}
