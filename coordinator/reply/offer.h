/* offer.h: the part of a reply's rules that the parser reads. */
#pragma once

#include "coordinator/grammar/schema/outline.h"
#include "coordinator/reply/rules.h"

typedef struct {
    pl_slice name;
    pl_slice spelling;   /* of the name in the format's markup */
    pl_outline *outline; /* NULL unless the format has bare strings */
} pl_offered_tool;

struct pl_reply_rules {
    pl_grammar *grammar;
    size_t bytes;
    bool constrains_content; /* Content that has begun then has no markup, whatever it looks like. */
    char *names;             /* follows the tools in the same block */
    size_t tool_count;
    pl_offered_tool tools[];
};
