/* help.c: the commands' names, and --help. */
#include <stdio.h>
#include <string.h>

#include "coordinator/cli/commands.h"
#include "coordinator/cli/option_table.h"

enum { FLAG_COLUMNS = 36 };

static const struct {
    pl_cli_command command;
    const char *name, *purpose;
} commands[] = {
    {PL_SERVE_COMMAND, "serve", "Serve a model over gRPC and HTTP"},
    {PL_RUN_COMMAND, "run", "Complete one prompt, or chat on the terminal"},
    {PL_PLAN_COMMAND, "plan", "Say whether a model fits, and where every byte goes; a config.json is enough"},
    {PL_VERIFY_COMMAND, "verify",
     "Stream a whole checkpoint through the loader and check it, in little memory"},
    {PL_BENCH_COMMAND, "bench", "Measure speed as a share of this machine's ceilings"},
    {PL_DOCTOR_COMMAND, "doctor", "Check every kernel and collective on this machine; it takes no model"},
};

static size_t index_of(pl_cli_command command) {
    size_t i = 0;
    while (i + 1 < PL_COUNT(commands) && commands[i].command != command) i++;
    return i;
}

const char *pl_command_name(pl_cli_command command) {
    return commands[index_of(command)].name;
}

bool pl_command_find(const char *name, pl_cli_command *command, pl_status *st) {
    for (size_t i = 0; i < PL_COUNT(commands); i++) {
        *command = commands[i].command;
        if (strcmp(name, commands[i].name) == 0) return true;
    }
    return pl_fail(
        st, PL_INVALID,
        "'%s' is not a command; use serve, run, plan, verify, bench or doctor, or see `plimsoll --help`",
        name);
}

void pl_print_overview(void) {
    printf("Plimsoll " PL_VERSION
           ", a tensor-parallel LLM serving node\n\nUsage: plimsoll COMMAND MODEL [options]\n\n");
    for (size_t i = 0; i < PL_COUNT(commands); i++)
        printf("  %-8s%s\n", commands[i].name, commands[i].purpose);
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
        if (choice == option->choices || choice->value != choice[-1].value)
            width += printf("%c%s", choice == option->choices ? ' ' : '|', choice->word);
    if (width >= FLAG_COLUMNS) {
        putchar('\n');
        width = 0;
    }
    printf("%*s%s\n", FLAG_COLUMNS - width, "", option->help);
}

void pl_print_help(pl_cli_command command) {
    printf("Usage: plimsoll %s %s[options]\n%s.\n\n", pl_command_name(command),
           command == PL_DOCTOR_COMMAND ? "" : "MODEL ", commands[index_of(command)].purpose);
    for (size_t i = 0; i < pl_option_count; i++)
        if (pl_option_table[i].commands & command) print_option(&pl_option_table[i]);
    printf(
        "\nDefaults are in brackets, and --no-NAME turns a switch off. --max-model-len can also be given as\n"
        "PLIMSOLL_MAX_MODEL_LEN, and so on; flags override variables, which override --config.\n");
}
