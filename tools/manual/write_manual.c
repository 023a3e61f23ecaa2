/* write_manual.c: a tool of the build, which writes the man page and the shells' completions from the table
 * of options: write-manual man|bash|zsh|fish FILE */
#include <stdio.h>
#include <string.h>

#include "coordinator/cli/commands.h"
#include "coordinator/options/option_table.h"

#define EACH_COMMAND(c) for (const pl_command_entry *c = pl_commands; (c)->name; (c)++) /* NOLINT */
#define EACH_OPTION(o)                                                                                       \
    for (const pl_option *o = pl_option_table; (o) < pl_option_table + pl_option_count; (o)++) /* NOLINT */

/* With a backslash before each of `special`, and `quote` for each single quote. */
static void put_text(const char *text, const char *special, const char *quote) {
    for (; *text; text++) {
        if (strchr(special, *text)) putchar('\\');
        if (*text == '\'') {
            fputs(quote, stdout);
        } else {
            putchar(*text);
        }
    }
}

static void put_choices(const pl_option *o, const char *between) {
    for (const pl_option_choice *choice = o->choices; choice->word; choice++)
        if (pl_choice_is_listed(o->choices, choice))
            printf("%s%s", choice == o->choices ? "" : between, choice->word);
}

static void put_commands(unsigned commands, const char *between) {
    const char *before = "";
    EACH_COMMAND(c) {
        if (!(commands & c->command)) continue;
        printf("%s%s", before, c->name);
        before = between;
    }
}

static bool takes_path(const pl_option *o) {
    const char *name = o->value_name;
    return name && (strcmp(name, "FILE") == 0 || strcmp(name, "DIR") == 0 || strcmp(name, "MODEL") == 0);
}

static void put_roff(const char *text) {
    put_text(text, "-\\", "\\(aq");
}

static void write_man_page(void) {
    puts(".TH PLIMSOLL 1 \"\" \"Plimsoll " PL_VERSION "\"\n"
         ".SH NAME\nplimsoll \\- a tensor-parallel LLM serving node\n.SH COMMANDS");
    EACH_COMMAND(c) {
        printf(".TP\n\\fBplimsoll %s\\fR \\fI%s\\fR[options]\n", c->name, c->operand);
        put_roff(c->purpose);
        puts(".");
    }
    puts(".PP\nMODEL is a folder, a GGUF file or a Hugging Face name.\n.SH OPTIONS\n"
         "Defaults are in brackets, and \\fB\\-\\-no\\-\\fINAME\\fR turns a switch off.");
    EACH_OPTION(o) {
        printf(".TP\n\\fB");
        if (o->alias) printf("%s%s\\fR, \\fB", o->alias[1] ? "\\-\\-" : "\\-", o->alias);
        put_roff("--");
        put_roff(o->name);
        printf("\\fR");
        if (o->value_name) printf(" \\fI%s\\fR", o->value_name);
        if (o->choices) putchar(' ');
        if (o->choices) put_choices(o, "|");
        printf("\n\\&");
        put_roff(o->help);
        printf("\n.br\nFor: ");
        put_commands(o->commands, ", ");
        putchar('\n');
    }
    puts(".SH ENVIRONMENT\nEach option can be a variable, such as \\fBPLIMSOLL_MAX_MODEL_LEN\\fR.\n"
         "Flags override variables, which override the file of \\fB\\-\\-config\\fR.\n"
         ".SH EXIT STATUS\n0 success, 1 failure at run time, 2 bad usage or input, 3 does not fit.\n"
         ".SH SEE ALSO\nThe manual in share/doc/plimsoll, beside this page\\(aqs folder.");
}

static void write_bash(void) {
    printf("_plimsoll() {\n    local words\n    if [[ $COMP_CWORD -eq 1 ]]; then\n        words='");
    put_commands(~0U, " ");
    puts("'\n    elif [[ $2 == -* ]]; then\n        case ${COMP_WORDS[1]} in");
    EACH_COMMAND(c) {
        printf("        %s) words='", c->name);
        EACH_OPTION(o) {
            if (o->commands & c->command) printf("--%s ", o->name);
        }
        puts("' ;;");
    }
    puts("        esac\n    else\n        case $3 in");
    EACH_OPTION(o) {
        if (!o->choices) continue;
        printf("        --%s) words='", o->name);
        put_choices(o, " ");
        puts("' ;;");
    }
    puts("        esac\n    fi\n    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$2\")\n}\n"
         "complete -o default -F _plimsoll plimsoll");
}

static void write_zsh_option(const pl_option *o) {
    printf(" \\\n    '--%s%s[", o->name, o->kind == PL_SWITCH ? "" : "=");
    put_text(o->help, "[]:\\", "'\\''");
    putchar(']');
    if (o->kind != PL_SWITCH) printf(":value:%s", o->choices ? "(" : takes_path(o) ? "_files" : " ");
    if (o->choices) put_choices(o, " ");
    printf("%s'", o->choices ? ")" : "");
}

static void write_zsh(void) {
    printf("#compdef plimsoll\nif (( CURRENT == 2 )); then\n  compadd ");
    put_commands(~0U, " ");
    puts("\n  return\nfi\nshift words\n(( CURRENT-- ))\ncase $words[1] in");
    EACH_COMMAND(c) {
        printf("%s)\n  _arguments '*:operand:_files'", c->name);
        EACH_OPTION(o) {
            if (o->commands & c->command) write_zsh_option(o);
        }
        puts("\n  ;;");
    }
    puts("esac");
}

static void end_fish_line(const char *description) {
    printf(" -d '");
    put_text(description, "\\", "\\'");
    puts("'");
}

static void write_fish(void) {
    EACH_COMMAND(c) {
        printf("complete -c plimsoll -n __fish_use_subcommand -f -a %s", c->name);
        end_fish_line(c->purpose);
    }
    EACH_OPTION(o) {
        printf("complete -c plimsoll -n '__fish_seen_subcommand_from ");
        put_commands(o->commands, " ");
        printf("' -l %s%s", o->name, o->kind == PL_SWITCH ? "" : takes_path(o) ? " -r" : " -x");
        if (o->choices) {
            printf(" -a '");
            put_choices(o, " ");
            putchar('\'');
        }
        end_fish_line(o->help);
    }
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*write)(void);
    } forms[] = {{"man", write_man_page}, {"bash", write_bash}, {"zsh", write_zsh}, {"fish", write_fish}};
    for (size_t i = 0; i < PL_COUNT(forms) && argc == 3; i++) {
        if (strcmp(argv[1], forms[i].name) != 0) continue;
        if (freopen(argv[2], "w", stdout)) {
            forms[i].write();
            if (fclose(stdout) == 0) return 0;
        }
        perror(argv[2]);
        return 1;
    }
    fputs("usage: write-manual man|bash|zsh|fish FILE\n", stderr);
    return 2;
}
