/* commands.h: carries out the commands of `plimsoll`. Results go to standard output, and everything else
 * goes to standard error. */
#pragma once

#include "coordinator/options/options.h"

bool pl_command_serve(const pl_options *o, pl_status *st);
bool pl_command_run(const pl_options *o, pl_status *st);
bool pl_command_plan(const pl_options *o, pl_status *st);
bool pl_command_verify(const pl_options *o, pl_status *st);
bool pl_command_bench(const pl_options *o, pl_status *st);
bool pl_command_doctor(const pl_options *o, pl_status *st);
bool pl_command_join(const pl_options *o, pl_status *st); /* also `serve` and `plan`, on further hosts */
