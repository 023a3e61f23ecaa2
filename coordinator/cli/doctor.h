/* doctor.h: what `plimsoll doctor` says of the machine, for the ranks that `serve` would start on it. */
#pragma once

#include "coordinator/plan/planner.h"

/* doctor_hardware.c */
void pl_hardware_print(const pl_hardware *hw);
bool pl_hardware_describe(const pl_hardware *hw, json_t *into); /* false if memory runs out */

/* doctor_concerns.c: what will hurt, as objects with a `problem` and a `remedy`. NULL if memory runs out. */
json_t *pl_find_concerns(const pl_planner *p);
