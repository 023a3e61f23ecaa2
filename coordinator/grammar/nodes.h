/* nodes.h: makes each kind of node, in a form in which equal sets of texts mostly get equal terms. That keeps
 * the number of a term's derivatives finite and small.
 *     uint32_t base = s->stack_size;
 *     for (...) pl_add_alternative(s, term);
 *     pl_term any = pl_make_any_of(s, base); */
#pragma once

#include "coordinator/grammar/store.h"

pl_term pl_make_bytes(pl_store *s, pl_byte_set set);
pl_term pl_make_text(pl_store *s, pl_term blob, uint32_t start, uint32_t end);
pl_term pl_make_concat(pl_store *s, pl_term head, pl_term tail);
/* The same texts, with a head that is not itself a concatenation. The tail then acts as a parser's stack: the
 * next byte changes only the head, however deep the nesting is. */
pl_term pl_make_stacked(pl_store *s, pl_term head, pl_term tail);
pl_term pl_make_both(pl_store *s, pl_term first, pl_term second);
pl_term pl_make_except(pl_store *s, pl_term term, pl_term excluded);
pl_term pl_make_repeat(pl_store *s, pl_term term, uint32_t min, uint32_t max);

void pl_add_alternative(pl_store *s, pl_term term);
/* Takes the alternatives that were added since the stack had the size `base`. */
pl_term pl_make_any_of(pl_store *s, uint32_t base);
