/* command_table.h: the commands of `plimsoll`, by name and purpose. coordinator/cli carries them out. */
#pragma once

#include "common/base/status.h"

/* Each is a bit, so that a flag can belong to several commands. */
typedef enum {
    PL_SERVE_COMMAND = 1,
    PL_RUN_COMMAND = 2,
    PL_PLAN_COMMAND = 4,
    PL_BENCH_COMMAND = 8,
    PL_VERIFY_COMMAND = 16,
    PL_DOCTOR_COMMAND = 32,
    PL_JOIN_COMMAND = 64,
} pl_cli_command;

typedef struct {
    pl_cli_command command;
    const char *name;
    const char *operand; /* what follows the name in a line of usage, or NULL */
    const char *purpose; /* full sentences */
} pl_cli_command_row;

extern const pl_cli_command_row pl_cli_commands[]; /* ends with a NULL name */

const pl_cli_command_row *pl_cli_command_row_of(pl_cli_command command);
bool pl_cli_command_find(const char *name, pl_cli_command *command, pl_status *st);
