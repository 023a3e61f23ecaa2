/* rules.h: compiles what a request asks of its reply into the grammar of the whole reply, and into what the
 * parser must know of the tools. Rules own all that they use, apart from the vocabulary, and never change, so
 * any number of threads and choices may share them.
 *     pl_reply_rules *rules = pl_reply_rules_compile(&terms, vocabulary, st);
 *     pl_matcher *m = pl_matcher_start(block, pl_reply_rules_grammar(rules));
 *     pl_reply_parser p = pl_reply_parser_start(terms.format, terms.start, rules); */
#pragma once

#include "coordinator/grammar/terms.h"
#include "coordinator/reply/format.h"
#include "coordinator/reply/parts.h"

typedef struct pl_reply_rules pl_reply_rules;

typedef struct {
    pl_reply_format format; /* zeroed for a reply that is not split */
    pl_reply_start start;
    pl_tool_use tool_use;
    pl_constraint constraint;
    uint32_t max_terms; /* for pl_terms_create_sized; 0 stands for PL_MAX_TERMS */
} pl_reply_terms;

/* A request that has neither tools nor a constraint needs no rules. */
static inline bool pl_reply_needs_rules(pl_tool_use tool_use, pl_constraint constraint) {
    return tool_use.count > 0 || constraint.kind != PL_ANY_ANSWER;
}

/* It fails, as PL_INVALID and in words for the client, for what cannot be enforced or is too large, and as
 * PL_EXHAUSTED if a larger `max_terms` might do. The vocabulary may be NULL if only texts are to be
 * matched. */
pl_reply_rules *pl_reply_rules_compile(const pl_reply_terms *terms, const pl_vocabulary *vocabulary,
                                       pl_status *st);
void pl_reply_rules_free(pl_reply_rules *rules);

const pl_grammar *pl_reply_rules_grammar(const pl_reply_rules *rules);
size_t pl_reply_rules_bytes(const pl_reply_rules *rules); /* all that they hold, the grammar included */

/* For the plan: the most memory that one compilation takes, whatever the request, its result included. */
size_t pl_reply_rules_host_bytes(uint32_t max_terms);
