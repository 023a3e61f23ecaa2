/* subtract.h: works exclusions into cases. To subtract a case from another is to list the ways in which a
 * value of the one can break the other. Most often there is no need, since the two are plainly disjoint, as
 * the branches of a tagged union are.
 *     const pl_cases *cases = pl_formula_settle(j, formula);    // none has an exclusion */
#pragma once

#include "coordinator/grammar/schema/algebra.h"

/* The result is only for making terms. It may lack a rare value of the formula, and must not be negated. */
const pl_cases *pl_formula_settle(pl_schema_job *j, pl_formula *f);
