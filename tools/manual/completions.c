/* completions.c: writes the scripts with which bash, zsh and fish complete commands, flags and choices. */
#include "coordinator/options/command_table.h"
#include "coordinator/options/flag_text.h"
#include "tools/manual/manual.h"

#define ALL_COMMANDS (~0U)

static bool takes_path(const pl_flag *flag) {
    const char *name = flag->value_name;
    return name && (strcmp(name, "FILE") == 0 || strcmp(name, "DIR") == 0 || strcmp(name, "MODEL") == 0);
}

/* Writes the first sentence of `text`, without its full stop and backticks, for use between single quotes.
 * Each of the `special` characters gets a backslash, and `quote` is how that shell spells a single quote. */
static void write_summary(const char *text, const char *special, const char *quote, pl_buffer *out) {
    for (; *text && !(text[0] == '.' && (text[1] == ' ' || text[1] == '\0')); text++) {
        if (*text == '\'') {
            pl_buffer_append_text(out, quote);
        } else if (*text != '`') {
            pl_buffer_printf(out, "%s%c", strchr(special, *text) ? "\\" : "", *text);
        }
    }
}

void pl_write_bash_completion(pl_buffer *out) {
    pl_buffer_append_text(out, "_plimsoll() {\n"
                               "    local words\n"
                               "    if [[ $COMP_CWORD -eq 1 ]]; then\n"
                               "        words='");
    pl_flag_write_commands(ALL_COMMANDS, " ", out);
    pl_buffer_append_text(out, "'\n"
                               "    elif [[ $2 == -* ]]; then\n"
                               "        case ${COMP_WORDS[1]} in\n");
    for (const pl_cli_command_row *row = pl_cli_commands; row->name; row++) {
        pl_buffer_printf(out, "        %s) words='", row->name);
        for (pl_flag_walk w = {0}; pl_flag_next(&w);)
            if (w.flag->commands & row->command) pl_buffer_printf(out, "--%s ", w.flag->name);
        pl_buffer_append_text(out, "' ;;\n");
    }
    pl_buffer_append_text(out, "        esac\n"
                               "    else\n"
                               "        case $3 in\n");
    for (pl_flag_walk w = {0}; pl_flag_next(&w);) {
        if (!w.flag->choices && !w.flag->words) continue;
        pl_buffer_printf(out, "        --%s) words='", w.flag->name);
        pl_flag_write_words(w.flag, " ", out);
        pl_buffer_append_text(out, "' ;;\n");
    }
    pl_buffer_append_text(out, "        esac\n"
                               "    fi\n"
                               "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$2\")\n"
                               "}\n"
                               "complete -o default -F _plimsoll plimsoll\n");
}

static void write_zsh_flag(const pl_flag *flag, pl_buffer *out) {
    bool takes_value = flag->kind != PL_FLAG_SWITCH;
    pl_buffer_printf(out, " \\\n    '--%s%s[", flag->name, takes_value ? "=" : "");
    write_summary(flag->help, "[]:\\", "'\\''", out);
    pl_buffer_append_text(out, "]");
    if (flag->choices || flag->words) {
        pl_buffer_append_text(out, ":value:(");
        pl_flag_write_words(flag, " ", out);
        pl_buffer_append_text(out, ")");
    } else if (takes_value) {
        pl_buffer_append_text(out, takes_path(flag) ? ":value:_files" : ":value: ");
    }
    pl_buffer_append_text(out, "'");
}

void pl_write_zsh_completion(pl_buffer *out) {
    pl_buffer_append_text(out, "#compdef plimsoll\n"
                               "if (( CURRENT == 2 )); then\n"
                               "  compadd ");
    pl_flag_write_commands(ALL_COMMANDS, " ", out);
    pl_buffer_append_text(out, "\n"
                               "  return\n"
                               "fi\n"
                               "shift words\n"
                               "(( CURRENT-- ))\n"
                               "case $words[1] in\n");
    for (const pl_cli_command_row *row = pl_cli_commands; row->name; row++) {
        pl_buffer_printf(out, "%s)\n  _arguments '*:operand:_files'", row->name);
        for (pl_flag_walk w = {0}; pl_flag_next(&w);)
            if (w.flag->commands & row->command) write_zsh_flag(w.flag, out);
        pl_buffer_append_text(out, "\n  ;;\n");
    }
    pl_buffer_append_text(out, "esac\n");
}

static void end_fish_line(const char *description, pl_buffer *out) {
    pl_buffer_append_text(out, " -d '");
    write_summary(description, "\\", "\\'", out);
    pl_buffer_append_text(out, "'\n");
}

static void write_fish_flag(const pl_flag *flag, pl_buffer *out) {
    pl_buffer_append_text(out, "complete -c plimsoll -n '__fish_seen_subcommand_from ");
    pl_flag_write_commands(flag->commands, " ", out);
    pl_buffer_printf(out, "' -l %s", flag->name);
    /* Both say that a value follows, and -x also keeps fish from offering files for it. */
    if (flag->kind != PL_FLAG_SWITCH) pl_buffer_append_text(out, takes_path(flag) ? " -r" : " -x");
    if (flag->choices || flag->words) {
        pl_buffer_append_text(out, " -a '");
        pl_flag_write_words(flag, " ", out);
        pl_buffer_append_text(out, "'");
    }
    end_fish_line(flag->help, out);
}

void pl_write_fish_completion(pl_buffer *out) {
    for (const pl_cli_command_row *row = pl_cli_commands; row->name; row++) {
        pl_buffer_printf(out, "complete -c plimsoll -n __fish_use_subcommand -f -a %s", row->name);
        end_fish_line(row->purpose, out);
    }
    for (pl_flag_walk w = {0}; pl_flag_next(&w);) write_fish_flag(w.flag, out);
}
