/* builder.h: the inside of a pl_terms, for the files that implement terms.h. */
#pragma once

#include "coordinator/grammar/store.h"

enum { PL_CONSTANT_TERMS = 2 }; /* PL_NOTHING and PL_EMPTY_TEXT, with which every grammar begins */

struct pl_terms {
    pl_store store;
    const pl_vocabulary *vocabulary;
};
