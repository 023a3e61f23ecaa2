/* keywords.h: reads one level of a schema into cases. Its subschemas become formulas, to be read later.
 *     const pl_cases *cases = pl_formula_expand(j, pl_formula_of_schema(j, pl_site_root(j, document))); */
#pragma once

#include "coordinator/grammar/schema/algebra.h"

pl_formula *pl_formula_of_schema(pl_schema_job *j, const pl_site *schema);
