/* command_table.c: one row for each command. */
#include "coordinator/options/command_table.h"

#include <string.h>

#include "common/base/buffer.h"

const pl_cli_command_row pl_cli_commands[] = {
    {.command = PL_SERVE_COMMAND,
     .name = "serve",
     .operand = "MODEL",
     .purpose = "Serve a model over gRPC and HTTP."},
    {.command = PL_RUN_COMMAND,
     .name = "run",
     .operand = "MODEL",
     .purpose = "Complete one prompt, or chat on the terminal."},
    {.command = PL_PLAN_COMMAND,
     .name = "plan",
     .operand = "MODEL",
     .purpose = "Say whether a model fits, and where every byte goes. A `config.json` is enough."},
    {.command = PL_VERIFY_COMMAND,
     .name = "verify",
     .operand = "MODEL",
     .purpose = "Stream a whole checkpoint through the loader and check it, in little memory."},
    {.command = PL_BENCH_COMMAND,
     .name = "bench",
     .operand = "MODEL",
     .purpose = "Measure speed as a share of this machine's ceilings."},
    {.command = PL_DOCTOR_COMMAND,
     .name = "doctor",
     .operand = "[MODEL]",
     .purpose = "Map this machine, check every kernel and collective, and show which kernels a GPU chooses."},
    {.command = PL_JOIN_COMMAND,
     .name = "join",
     .operand = "HOST:PORT",
     .purpose = "Add this host's GPUs to the node that serves at HOST:PORT."},
    {0},
};

const pl_cli_command_row *pl_cli_command_row_of(pl_cli_command command) {
    const pl_cli_command_row *row = pl_cli_commands;
    while (row->name && row->command != command) row++;
    PL_ASSERT(row->name);
    return row;
}

bool pl_cli_command_find(const char *name, pl_cli_command *command, pl_status *st) {
    for (const pl_cli_command_row *row = pl_cli_commands; row->name; row++) {
        if (strcmp(name, row->name) != 0) continue;
        *command = row->command;
        return true;
    }
    pl_buffer names = {0};
    for (const pl_cli_command_row *row = pl_cli_commands; row->name; row++)
        pl_buffer_printf(&names, "%s%s",
                         row == pl_cli_commands ? ""
                         : row[1].name          ? ", "
                                                : " or ",
                         row->name);
    /* The word may be a flag with its value, or a whole quoted command line. Either could hold an API key, so
     * only its start is quoted. */
    pl_fail(st, PL_INVALID, "'%.*s' is not a command; use %s, or see `plimsoll --help`",
            (int)strcspn(name, "= "), name, pl_buffer_text(&names));
    pl_buffer_free(&names);
    return false;
}
