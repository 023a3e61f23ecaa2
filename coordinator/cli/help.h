/* help.h: prints --help on standard output, from the tables of commands and flags. */
#pragma once

#include "coordinator/options/command_table.h"

void pl_print_overview(void);
bool pl_print_help(pl_cli_command command, pl_status *st);
