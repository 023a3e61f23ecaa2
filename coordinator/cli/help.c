/* help.c: lays out the commands and their flags for a terminal. */
#include "coordinator/cli/help.h"

#include <stdio.h>
#include <string.h>

#include "coordinator/options/flag_text.h"

enum { USAGE_COLUMNS = 36, LINE_COLUMNS = 100 };

void pl_print_overview(void) {
    printf("Plimsoll " PL_VERSION
           ", a tensor-parallel LLM serving node\n\nUsage: plimsoll COMMAND MODEL [options]\n\n");
    for (const pl_cli_command_row *row = pl_cli_commands; row->name; row++)
        printf("  %-8s%s\n", row->name, row->purpose);
    printf("\nMODEL is a folder, a GGUF file or a Hugging Face name. `plimsoll COMMAND --help` lists the "
           "options.\n"
           "Exit status: 0 success, 1 failure at run time, 2 bad usage or input, 3 does not fit.\n");
}

/* Prints the usage on the left, and wraps the description in a column to its right. */
static void print_columns(const char *usage, const char *description) {
    int column = printf("  %s", usage);
    if (column >= USAGE_COLUMNS) column = LINE_COLUMNS; /* The description starts on the next line. */
    for (const char *word = description; *word; word += strspn(word, " ")) {
        int length = (int)strcspn(word, " ");
        if (column + 1 + length > LINE_COLUMNS) {
            putchar('\n');
            column = 0;
        }
        column += printf("%*s%.*s", PL_MAX(USAGE_COLUMNS - column, 1), "", length, word);
        word += length;
    }
    putchar('\n');
}

static bool print_flag(const pl_flag *flag, pl_status *st) {
    pl_buffer usage = {0}, description = {0};
    pl_flag_write_usage(flag, &usage);
    pl_flag_write_description(flag, &description);
    bool ok = !usage.failed && !description.failed;
    if (ok) print_columns(usage.data, description.data);
    pl_buffer_free(&usage);
    pl_buffer_free(&description);
    return ok || pl_fail_memory(st);
}

bool pl_print_help(pl_cli_command command, pl_status *st) {
    const pl_cli_command_row *row = pl_cli_command_row_of(command);
    printf("Usage: plimsoll %s", row->name);
    if (row->operand) printf(" %s", row->operand);
    printf(" [options]\n%s\n", row->purpose);
    const pl_flag_section *section = NULL;
    for (pl_flag_walk w = {0}; pl_flag_next(&w);) {
        if (!(w.flag->commands & command)) continue;
        if (w.section != section) printf("\n%s:\n", w.section->title);
        section = w.section;
        if (!print_flag(w.flag, st)) return false;
    }
    printf(
        "\n--no-NAME turns a switch off. Each flag can also be a variable, such as PLIMSOLL_MAX_MODEL_LEN.\n"
        "Flags override variables, which override --config.\n");
    return true;
}
