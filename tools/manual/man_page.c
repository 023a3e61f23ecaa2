/* man_page.c: writes plimsoll(1), in roff. */
#include "coordinator/options/command_table.h"
#include "coordinator/options/flag_text.h"
#include "tools/manual/manual.h"

/* What stands between backticks becomes bold. */
static void write_roff(const char *text, pl_buffer *out) {
    bool bold = false;
    for (; *text; text++) {
        if (*text == '`') {
            bold = !bold;
            pl_buffer_append_text(out, bold ? "\\fB" : "\\fR");
        } else if (*text == '|') {
            pl_buffer_append_text(out, "|\\:"); /* a long list of choices may be broken here */
        } else if (*text == '\'') {
            pl_buffer_append_text(out, "\\(aq");
        } else {
            pl_buffer_printf(out, "%s%c", *text == '-' || *text == '\\' ? "\\" : "", *text);
        }
    }
}

static void write_command(const pl_cli_command_row *row, pl_buffer *out) {
    pl_buffer_printf(out, ".TP\n\\fBplimsoll %s\\fR ", row->name);
    if (row->operand) pl_buffer_printf(out, "\\fI%s\\fR ", row->operand);
    pl_buffer_append_text(out, "[options]\n");
    write_roff(row->purpose, out);
    pl_buffer_append_text(out, "\n");
}

static void write_flag(const pl_flag *flag, pl_buffer *out) {
    pl_buffer usage = {0}, description = {0};
    pl_flag_write_usage(flag, &usage);
    pl_flag_write_description(flag, &description);
    pl_buffer_append_text(out, ".TP\n\\fB");
    write_roff(pl_buffer_text(&usage), out);
    pl_buffer_append_text(out, "\\fR\n\\&");
    write_roff(pl_buffer_text(&description), out);
    pl_buffer_append_text(out, "\n.br\nFor: ");
    pl_flag_write_commands(flag->commands, ", ", out);
    pl_buffer_append_text(out, ".\n");
    out->failed |= usage.failed || description.failed;
    pl_buffer_free(&usage);
    pl_buffer_free(&description);
}

void pl_write_man_page(pl_buffer *out) {
    pl_buffer_append_text(out, ".TH PLIMSOLL 1 \"\" \"Plimsoll " PL_VERSION "\"\n"
                               ".nh\n.ad l\n"
                               ".SH NAME\n"
                               "plimsoll \\- a tensor-parallel LLM serving node\n"
                               ".SH COMMANDS\n");
    for (const pl_cli_command_row *row = pl_cli_commands; row->name; row++) write_command(row, out);
    pl_buffer_append_text(out, ".PP\n"
                               "MODEL is a folder, a GGUF file or a Hugging Face name.\n"
                               ".SH OPTIONS\n"
                               "\\fB\\-\\-no\\-\\fINAME\\fR turns a switch off.\n");
    for (pl_flag_walk w = {0}; pl_flag_next(&w);) {
        if (w.flag == w.section->flags) pl_buffer_printf(out, ".SS %s\n", w.section->title);
        write_flag(w.flag, out);
    }
    pl_buffer_append_text(out, ".SH ENVIRONMENT\n"
                               "Each option can be a variable, such as \\fBPLIMSOLL_MAX_MODEL_LEN\\fR.\n"
                               "Flags override variables, which override the file of \\fB\\-\\-config\\fR.\n"
                               ".SH EXIT STATUS\n"
                               "0 success, 1 failure at run time, 2 bad usage or input, 3 does not fit.\n"
                               ".SH SEE ALSO\n"
                               "The manual in share/doc/plimsoll, beside this page\\(aqs folder.\n");
}
