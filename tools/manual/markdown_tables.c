/* markdown_tables.c: writes the tables of docs/options.md and docs/sampling.md. */
#include "coordinator/options/command_table.h"
#include "coordinator/options/flag_text.h"
#include "coordinator/sampling/table.h"
#include "tools/manual/manual.h"

#define FLAGS_PREFIX "flags: "

static void write_commands(pl_buffer *out) {
    pl_buffer_append_text(out, "| Command | Job |\n|---|---|\n");
    for (const pl_cli_command_row *row = pl_cli_commands; row->name; row++) {
        pl_buffer_printf(out, "| `plimsoll %s", row->name);
        if (row->operand) pl_buffer_printf(out, " %s", row->operand);
        pl_buffer_printf(out, "` | %s |\n", row->purpose);
    }
}

static void write_flag_usage(const pl_flag *flag, pl_buffer *out) {
    pl_buffer_printf(out, "`--%s", flag->name);
    if (flag->choices) {
        pl_buffer_append_text(out, " ");
        pl_flag_write_choices(flag->choices, "\\|", out);
    } else if (flag->value_name) {
        pl_buffer_printf(out, " %s", flag->value_name);
    }
    pl_buffer_append_text(out, "`");
    if (flag->alias) pl_buffer_printf(out, ", `%s%s`", flag->alias[1] ? "--" : "-", flag->alias);
}

static void write_flag_default(const pl_flag *flag, pl_buffer *out) {
    if (flag->default_rule) {
        pl_buffer_append_text(out, flag->default_rule);
    } else if (flag->kind == PL_FLAG_SWITCH) {
        pl_buffer_append_text(out, flag->default_value ? flag->default_value : "off");
    } else if (flag->default_value) {
        pl_buffer_printf(out, "`%s`", flag->default_value);
    }
}

static bool is_for_every_command(const pl_flag *flag) {
    const pl_cli_command_row *row = pl_cli_commands;
    while (row->name && (flag->commands & row->command)) row++;
    return !row->name;
}

static void write_flag(const pl_flag *flag, pl_buffer *out) {
    pl_buffer_append_text(out, "| ");
    write_flag_usage(flag, out);
    pl_buffer_append_text(out, " | ");
    write_flag_default(flag, out);
    pl_buffer_printf(out, " | %s | ", flag->help);
    if (is_for_every_command(flag)) {
        pl_buffer_append_text(out, "all");
    } else {
        pl_flag_write_commands(flag->commands, ", ", out);
    }
    pl_buffer_append_text(out, " |\n");
}

static bool write_flags(pl_slice section_title, pl_buffer *out) {
    bool found = false;
    for (pl_flag_walk w = {0}; pl_flag_next(&w);) {
        if (!pl_slice_is(section_title, w.section->title)) continue;
        if (!found)
            pl_buffer_append_text(out, "| Flag | Default | Meaning | Commands |\n|---|---|---|---|\n");
        found = true;
        write_flag(w.flag, out);
    }
    return found;
}

static void write_sampling_options(pl_buffer *out) {
    pl_buffer_append_text(out, "| Option | Default | Range | Meaning |\n|---|---|---|---|\n");
    PL_EACH_SAMPLING_OPTION(option) {
        pl_buffer_printf(out, "| `%s` | %s | %s | %s |\n", option->name,
                         pl_sampling_default_text(option).text, pl_sampling_range_text(option).text,
                         option->help);
    }
}

/* Writes a cell of names, which end at `count` or at a NULL. Returns whether there were any. */
static bool write_names(const char *prefix, const char *const *names, size_t count, pl_buffer *out) {
    for (size_t i = 0; i < count && names[i]; i++)
        pl_buffer_printf(out, "%s `%s%s`", i ? "," : "", prefix, names[i]);
    pl_buffer_append_text(out, " |");
    return names[0] != NULL;
}

/* Options that have no other name anywhere are left out. */
static void write_sampling_aliases(pl_buffer *out) {
    pl_buffer_append_text(out,
                          "| Option | OpenAI's chat | Open Inference | `generation_config.json` | GGUF |\n"
                          "|---|---|---|---|---|\n");
    PL_EACH_SAMPLING_OPTION(option) {
        PL_ASSERT(!option->aliases[PL_COMPLETIONS_API][0]); /* The first such alias will need a column. */
        size_t row_start = out->size;
        pl_buffer_printf(out, "| `%s` |", option->name);
        bool any = write_names("", option->aliases[PL_CHAT_API], PL_MAX_SAMPLING_ALIASES, out);
        any |= write_names("", option->aliases[PL_OPEN_INFERENCE_API], PL_MAX_SAMPLING_ALIASES, out);
        any |= write_names("", &option->generation_config_key, 1, out);
        any |= write_names("general.", &option->gguf_key, 1, out);
        pl_buffer_append_text(out, "\n");
        if (!any) pl_buffer_truncate(out, row_start);
    }
}

bool pl_write_markdown_table(pl_slice name, pl_buffer *out) {
    if (pl_slice_starts_with(name, pl_slice_of(FLAGS_PREFIX)))
        return write_flags(pl_slice_between(name, strlen(FLAGS_PREFIX), name.size), out);
    if (pl_slice_is(name, "commands")) {
        write_commands(out);
    } else if (pl_slice_is(name, "sampling options")) {
        write_sampling_options(out);
    } else if (pl_slice_is(name, "sampling aliases")) {
        write_sampling_aliases(out);
    } else {
        return false;
    }
    return true;
}
