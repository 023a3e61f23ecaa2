/* help.c: the commands' names, and --help. */
#include <stdio.h>
#include <string.h>

#include "coordinator/cli/commands.h"
#include "coordinator/options/option_table.h"

enum { FLAG_COLUMNS = 36 };

const pl_command_entry pl_commands[] = {
    {PL_SERVE_COMMAND, "serve", "MODEL ", "Serve a model over gRPC and HTTP"},
    {PL_RUN_COMMAND, "run", "MODEL ", "Complete one prompt, or chat on the terminal"},
    {PL_PLAN_COMMAND, "plan", "MODEL ",
     "Say whether a model fits, and where every byte goes; a config.json is enough"},
    {PL_VERIFY_COMMAND, "verify", "MODEL ",
     "Stream a whole checkpoint through the loader and check it, in little memory"},
    {PL_BENCH_COMMAND, "bench", "MODEL ", "Measure speed as a share of this machine's ceilings"},
    {PL_DOCTOR_COMMAND, "doctor", "",
     "Map this machine, and check every kernel and collective; it takes no model"},
    {PL_JOIN_COMMAND, "join", "HOST:PORT ", "Add this host's GPUs to the node that serves at HOST:PORT"},
    {0},
};

static const pl_command_entry *entry_of(pl_cli_command command) {
    const pl_command_entry *c = pl_commands;
    while (c[1].name && c->command != command) c++;
    return c;
}

const char *pl_command_name(pl_cli_command command) {
    return entry_of(command)->name;
}

bool pl_command_find(const char *name, pl_cli_command *command, pl_status *st) {
    for (const pl_command_entry *c = pl_commands; c->name; c++) {
        *command = c->command;
        if (strcmp(name, c->name) == 0) return true;
    }
    /* A flag's value, or the rest of a quoted command line, may be a key. */
    return pl_fail(st, PL_INVALID,
                   "'%.*s' is not a command; use serve, run, plan, verify, bench, doctor or join, or see "
                   "`plimsoll --help`",
                   (int)strcspn(name, "= "), name);
}

void pl_print_overview(void) {
    printf("Plimsoll " PL_VERSION
           ", a tensor-parallel LLM serving node\n\nUsage: plimsoll COMMAND MODEL [options]\n\n");
    for (const pl_command_entry *c = pl_commands; c->name; c++) printf("  %-8s%s\n", c->name, c->purpose);
    printf("\nMODEL is a folder, a GGUF file or a Hugging Face name. `plimsoll COMMAND --help` lists the "
           "options.\n"
           "Exit status: 0 success, 1 failure at run time, 2 bad usage or input, 3 does not fit.\n");
}

static void print_option(const pl_option *option) {
    int width = printf("  ");
    if (option->alias) width += printf("%s%s, ", option->alias[1] ? "--" : "-", option->alias);
    width += printf("--%s", option->name);
    if (option->value_name) width += printf(" %s", option->value_name);
    for (const pl_option_choice *choice = option->choices; choice && choice->word; choice++)
        if (pl_choice_is_listed(option->choices, choice))
            width += printf("%c%s", choice == option->choices ? ' ' : '|', choice->word);
    if (width >= FLAG_COLUMNS) {
        putchar('\n');
        width = 0;
    }
    printf("%*s%s\n", FLAG_COLUMNS - width, "", option->help);
}

void pl_print_help(pl_cli_command command) {
    const pl_command_entry *c = entry_of(command);
    printf("Usage: plimsoll %s %s[options]\n%s.\n\n", c->name, c->operand, c->purpose);
    for (size_t i = 0; i < pl_option_count; i++)
        if (pl_option_table[i].commands & command) print_option(&pl_option_table[i]);
    printf(
        "\nDefaults are in brackets, and --no-NAME turns a switch off. --max-model-len can also be given as\n"
        "PLIMSOLL_MAX_MODEL_LEN, and so on; flags override variables, which override --config.\n");
}
