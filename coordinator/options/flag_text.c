/* flag_text.c: describes a flag from its row. */
#include "coordinator/options/flag_text.h"

#include "coordinator/options/command_table.h"

void pl_flag_write_choices(const pl_flag_choice *choices, const char *separator, pl_buffer *out) {
    for (const pl_flag_choice *choice = choices; choice->word; choice++)
        if (!choice->is_alias)
            pl_buffer_printf(out, "%s%s", choice == choices ? "" : separator, choice->word);
}

void pl_flag_write_words(const pl_flag *flag, const char *separator, pl_buffer *out) {
    if (flag->choices) pl_flag_write_choices(flag->choices, separator, out);
    for (size_t i = 0; flag->words && flag->words(i); i++)
        pl_buffer_printf(out, "%s%s", i == 0 ? "" : separator, flag->words(i));
}

void pl_flag_write_usage(const pl_flag *flag, pl_buffer *out) {
    if (flag->alias) pl_buffer_printf(out, "%s%s, ", flag->alias[1] ? "--" : "-", flag->alias);
    pl_buffer_printf(out, "--%s", flag->name);
    if (flag->choices) {
        pl_buffer_append_text(out, " ");
        pl_flag_write_choices(flag->choices, "|", out);
    } else if (flag->value_name) {
        pl_buffer_printf(out, " %s", flag->value_name);
    }
}

void pl_flag_write_description(const pl_flag *flag, pl_buffer *out) {
    const char *default_text = flag->default_rule ? flag->default_rule : flag->default_value;
    pl_buffer_append_text(out, flag->help);
    if (flag->words) {
        pl_buffer_append_text(out, " The names are `");
        pl_flag_write_words(flag, "`, `", out);
        pl_buffer_append_text(out, "`.");
    }
    if (default_text) pl_buffer_printf(out, " Default: %s.", default_text);
}

void pl_flag_write_commands(unsigned commands, const char *separator, pl_buffer *out) {
    const char *before = "";
    for (const pl_cli_command_row *row = pl_cli_commands; row->name; row++) {
        if (!(commands & row->command)) continue;
        pl_buffer_printf(out, "%s%s", before, row->name);
        before = separator;
    }
}
