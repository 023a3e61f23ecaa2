/* commands.h: what `plimsoll` can do. Results go to standard output, and everything else to standard
 * error. */
#pragma once

#include "coordinator/options/options.h"

bool pl_command_serve(const pl_options *o, pl_status *st);
bool pl_command_run(const pl_options *o, pl_status *st);
bool pl_command_plan(const pl_options *o, pl_status *st);
bool pl_command_verify(const pl_options *o, pl_status *st);
bool pl_command_bench(const pl_options *o, pl_status *st);
bool pl_command_doctor(const pl_options *o, pl_status *st);
bool pl_command_join(const pl_options *o, pl_status *st); /* also `serve` and `plan`, on further hosts */

/* help.c */
typedef struct {
    pl_cli_command command;
    const char *name, *operand, *purpose; /* the operand is empty, or ends with a space */
} pl_command_entry;
extern const pl_command_entry pl_commands[]; /* ended by a NULL name */

const char *pl_command_name(pl_cli_command command);
bool pl_command_find(const char *name, pl_cli_command *command, pl_status *st);
void pl_print_overview(void);
void pl_print_help(pl_cli_command command);
