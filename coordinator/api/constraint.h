/* constraint.h: reads what an answer is held to, from whichever of these fields a request has:
 *     response_format      {"type": "text" | "json_object"},
 *                          {"type": "json_schema", "json_schema": {"name", "schema", "strict", ...}}
 *     structured_outputs   {"json": schema or its text} | {"json_object": true} | {"regex"} | {"choice"}
 *     guided_json, guided_regex, guided_choice   vLLM's older names for those
 * Two constraints at once are refused. The engine checks the schema or pattern itself. */
#pragma once

#include "coordinator/api/form.h"

/* Leaves `out` as it is if there is none. Its text borrows from the form's object and scratch. */
void pl_read_constraint(pl_form *f, pl_constraint *out);
