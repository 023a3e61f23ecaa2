/* pretokenizer.h: cuts text into the words that are merged one at a time. Its steps are ByteLevel, Split,
 * Digits, Punctuation and Metaspace. Words go to a callback as they are found, so no list is kept.
 * ByteLevel's mapping of bytes to characters is left out, since the vocabulary is mapped back to bytes at
 * loading. */
#pragma once

#include "coordinator/text/tokenizer/fields.h"
#include "coordinator/text/tokenizer/pattern.h"

#define PL_MAX_PRETOKENIZER_STEPS 8

/* What becomes of a pattern's matches. */
typedef enum {
    PL_SPLIT_ISOLATED,
    PL_SPLIT_REMOVED,
    PL_SPLIT_WITH_PREVIOUS,
    PL_SPLIT_WITH_NEXT,
    PL_SPLIT_CONTIGUOUS
} pl_split_behavior;

/* A step may replace each space by `mark`, put `mark` before the text, and then split by its pattern. */
typedef struct {
    pl_slice mark;
    bool marks_spaces;
    pl_prepend prepend;
    pl_pattern *pattern;
    pl_split_behavior behavior;
    bool invert;
} pl_pretokenizer_step;

/* Borrows strings from the section that it was read from. */
typedef struct {
    pl_pretokenizer_step steps[PL_MAX_PRETOKENIZER_STEPS];
    size_t count;
    bool byte_level;
} pl_pretokenizer;

bool pl_pretokenizer_read(pl_pretokenizer *p, const json_t *section, pl_status *st);
void pl_pretokenizer_free(pl_pretokenizer *p);

/* One thread's use of a pre-tokenizer. Set `pretokenizer`, `take_word` and `context`, and zero the rest. */
typedef struct {
    const pl_pretokenizer *pretokenizer;
    bool (*take_word)(void *context, pl_slice word, pl_status *st);
    void *context;
    pl_buffer marked[PL_MAX_PRETOKENIZER_STEPS];
    pl_pattern_matcher matchers[PL_MAX_PRETOKENIZER_STEPS];
} pl_pretokenizing;

/* `first`: nothing, not even an added token, comes before this text. */
bool pl_pretokenize(pl_pretokenizing *run, pl_slice text, bool first, pl_status *st);
void pl_pretokenizing_free(pl_pretokenizing *run);
