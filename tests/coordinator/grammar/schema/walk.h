/* walk.h: writes random texts of a grammar, as a model that means harm would.
 *     if (walk_grammar(g, workspace, &dice, schema_text, &text) == WALK_ENDED) validate(text); */
#pragma once

#include "common/base/random.h"
#include "coordinator/grammar/matcher.h"

typedef enum {
    WALK_ENDED,
    WALK_TOO_LONG,
    WALK_TOO_DEEP,
    WALK_STUCK, /* The grammar led to a text that it cannot finish, which is a bug. */
} walk_result;

/* `hints` is a text whose quoted words and numbers are tried whole, since no chance would spell them. */
walk_result walk_grammar(const pl_grammar *g, pl_workspace *w, pl_random *dice, pl_slice hints,
                         pl_buffer *text);
