/* refusals.c: the words in which every stage of the compiler refuses an expression. */
#include "common/base/utf8.h"
#include "coordinator/grammar/regex/syntax.h"

bool pl_regex_refuse(const pl_regex *regex, size_t offset, const char *what, const char *why, pl_status *st) {
    size_t place = pl_utf8_count(pl_slice_between(regex->pattern, 0, offset)) + 1;
    return pl_fail(st, PL_INVALID, "%s at character %zu of the expression %s", what, place, why);
}

bool pl_regex_refuse_size(pl_status *st) {
    return pl_fail(st, PL_INVALID,
                   "the regular expressions are too large or complex; use fewer or simpler ones");
}
