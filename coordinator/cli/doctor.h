/* doctor.h: what `plimsoll doctor` says of the machine, for the ranks that `serve` would start on it. */
#pragma once

#include "coordinator/plan/planner.h"

/* machine_report.c */
void pl_machine_print(const pl_machine *m);
bool pl_machine_describe(const pl_machine *m, json_t *into); /* false if memory runs out */

/* concerns.c: what will hurt, as objects with a `problem` and a `remedy`. NULL if memory runs out. */
json_t *pl_find_concerns(const pl_setup *setup);
