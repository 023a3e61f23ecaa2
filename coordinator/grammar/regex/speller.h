/* speller.h: turns characters into terms over bytes. A speller belongs to one pl_terms, and remembers what it
 * has built there, so make one for each grammar and share it. regex.h, string_formats.h and numbers.h build
 * on it, and all the work that they do for one speller has one bound.
 *     pl_speller *s = pl_speller_create(t, st);
 *     pl_term up_to_8 = pl_term_repeat(t, pl_spell_any_character(s, PL_SPELLING_JSON), 0, 8);
 *     pl_speller_free(s);
 * No term here includes the quotes around a JSON string. */
#pragma once

#include "coordinator/grammar/terms.h"

typedef struct pl_speller pl_speller;

/* In either spelling a character is written in exactly one way. That makes pl_term_both and pl_term_except
 * act on the texts that are meant, and lets a repeat count characters. */
typedef enum {
    PL_SPELLING_RAW,  /* UTF-8 */
    PL_SPELLING_JSON, /* the inside of a string, as Python's json.dumps(ensure_ascii=False) writes it */
} pl_spelling;

/* Validators differ on some texts, such as whether \d matches an Arabic digit. */
typedef enum {
    PL_NARROW, /* only texts that they all accept; this is the one to generate from */
    PL_WIDE,   /* every text that any of them may accept; this is the one to subtract */
} pl_reading;

pl_speller *pl_speller_create(pl_terms *t, pl_status *st); /* The terms are borrowed. */
void pl_speller_free(pl_speller *s);
/* For the plan: the most memory that one speller takes, with the expression that it is compiling. */
size_t pl_speller_host_bytes(void);
pl_terms *pl_speller_terms(const pl_speller *s);

/* PL_NOTHING if the text is not valid UTF-8. */
pl_term pl_spell_text(pl_speller *s, pl_spelling spelling, pl_slice text);
pl_term pl_spell_any_character(pl_speller *s, pl_spelling spelling);

/* One character of a JSON string in any of its spellings, such as / or \/ or \u002F. Surrogates come only in
 * pairs, which count as one. Use it only for strings that are neither intersected nor subtracted from. */
pl_term pl_spell_free_json_character(pl_speller *s);
