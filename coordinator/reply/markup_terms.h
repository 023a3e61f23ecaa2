/* markup_terms.h: turns patterns (markup.h) into terms. */
#pragma once

#include "coordinator/grammar/terms.h"
#include "coordinator/reply/markup.h"

/* What stands for the symbols that depend on the request. */
typedef struct {
    pl_term key, type;
    /* The term of a pattern that has a NAME goes on with the arguments of whichever tool it has named. */
    const pl_term *names, *arguments; /* [tool_count]; the second may be NULL */
    pl_term *scratch;                 /* [tool_count] */
    size_t tool_count;
    /* The pattern's marker may be spelled by ordinary tokens, as it may be in the prose that it ends. */
    bool follows_prose;
} pl_markup_fillers;

pl_term pl_markup_space(pl_terms *t); /* one character of a gap */
pl_term pl_markup_term(pl_terms *t, pl_patterns patterns, pl_markup_fillers fillers);
