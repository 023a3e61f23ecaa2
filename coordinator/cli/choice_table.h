/* choice_table.h: a GPU's choice of kernels, as `doctor` shows it. A NULL record is that of a rank which has
 * timed nothing. */
#pragma once

#include "common/choice/board.h"
#include "coordinator/util/json_writer.h"

/* A line for each run of trials that one candidate won, and for each bar. */
void pl_print_choices(const pl_choice_record *record);
/* Adds `choices`, with every trial, and `barred` to the open object. */
void pl_put_choices(pl_json_writer *w, const pl_choice_record *record);
