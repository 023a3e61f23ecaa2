/* pattern.h: the regular expressions of tokenizer.json. They are written for Oniguruma and run here on PCRE2,
 * so what the two read differently is rewritten or refused. Threads may share a pattern, but not a search.
 *     pl_search search = {0};
 *     bool ok = pl_search_start(&search, pattern, text, st);
 *     while (ok && (ok = pl_search_next(&search, &start, &end, st)) && start < text.size) use(start, end);
 *     pl_search_free(&search);   // or start it again */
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
} pl_search;

/* The text is valid UTF-8. */
bool pl_search_start(pl_search *s, const pl_pattern *p, pl_slice text, pl_status *st);
/* A match is never empty. When there are no more, `start` and `end` are the text's size. */
bool pl_search_next(pl_search *s, size_t *start, size_t *end, pl_status *st);
void pl_search_free(pl_search *s);
