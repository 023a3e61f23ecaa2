/* constants.h: judges the values that a schema spells out, in "const", "enum" and the names of properties. */
#pragma once

#include "coordinator/grammar/schema/algebra.h"

typedef enum {
    PL_VERDICT_NO,
    PL_VERDICT_UNSURE, /* Validators may differ. */
    PL_VERDICT_YES,
} pl_verdict;

pl_value_type pl_constant_type(const json_t *value);
bool pl_constant_is_finite(const json_t *number);
bool pl_constant_is_whole(const json_t *number);
int pl_compare_numbers(pl_schema_job *j, const json_t *a, const json_t *b);  /* exactly; both are finite */
bool pl_constants_equal(pl_schema_job *j, const json_t *a, const json_t *b); /* Neither holds other values. */

/* The shortest text that reads back as the number. A whole one has no point unless it needs an exponent. */
pl_slice pl_number_text(pl_schema_job *j, const json_t *number);

pl_verdict pl_text_has_pattern(pl_schema_job *j, pl_slice text, pl_slice pattern);
/* These leave the case's exclusions aside. */
pl_verdict pl_condition_admits(pl_schema_job *j, const pl_condition *k, const json_t *constant);
pl_verdict pl_case_admits(pl_schema_job *j, const pl_case *c, const json_t *constant);
