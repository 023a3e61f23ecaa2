/* pattern.h: the regular expressions of tokenizer.json. They are written for Oniguruma and run here on PCRE2,
 * so what the two read differently is rewritten or refused. Threads may share a pattern, but not a matcher.
 *     pl_pattern_matcher matcher = {0};
 *     bool ok = pl_pattern_matcher_start(&matcher, pattern, text, st);
 *     while (ok && (ok = pl_pattern_matcher_next(&matcher, &start, &end, st)) && start < text.size)
 * use(start, end); pl_pattern_matcher_free(&matcher);   // or start it again */
#pragma once

#include "common/base/slice.h"
#include "common/base/status.h"

typedef struct pl_pattern pl_pattern;

pl_pattern *pl_pattern_compile(pl_slice source, bool literal, pl_status *st);
void pl_pattern_free(pl_pattern *p);

typedef struct { /* private */
    const pl_pattern *pattern;
    pl_slice subject;
    size_t at;
    pl_buffer copy;
    void *match, *limits;
} pl_pattern_matcher;

/* The text is valid UTF-8. */
bool pl_pattern_matcher_start(pl_pattern_matcher *m, const pl_pattern *p, pl_slice text, pl_status *st);
/* A match is never empty. When there are no more, `start` and `end` are the text's size. */
bool pl_pattern_matcher_next(pl_pattern_matcher *m, size_t *start, size_t *end, pl_status *st);
void pl_pattern_matcher_free(pl_pattern_matcher *m);
