/* sampling_flags.c: takes a flag's name, field, range, default and help from its sampling option. */
#include "coordinator/options/sampling_flags.h"

#include <stdio.h>

#include "coordinator/options/options.h"

#define SAMPLING_FIELD(field) offsetof(pl_sampling_params, field)

typedef struct {
    char name[48];
    char default_value[32];
} flag_texts;

static void choose_field(const pl_sampling_option *option, pl_flag *flag) {
    flag->offset = offsetof(pl_options, sampling) + option->offset;
    if (option->has_offset) flag->given_offset = offsetof(pl_options, sampling) + option->has_offset;
    switch (option->kind) {
    case PL_SAMPLING_FLAG:
        flag->kind = PL_FLAG_SWITCH;
        flag->size = sizeof(bool);
        break;
    case PL_SAMPLING_INTEGER:
        flag->kind = PL_FLAG_INTEGER;
        flag->size = sizeof(int64_t);
        flag->value_name = "N";
        break;
    case PL_SAMPLING_REAL:
        flag->kind = PL_FLAG_REAL;
        flag->size = sizeof(double);
        flag->value_name = "X";
        break;
    default:
        /* pl_sampling_params only borrows its lists, so a list needs a field of its own in pl_options. */
        PL_ASSERT(option->offset == SAMPLING_FIELD(stop));
        flag->kind = PL_FLAG_NAMES;
        flag->offset = offsetof(pl_options, stops);
        flag->size = sizeof(pl_name_list);
        flag->value_name = "TEXT ...";
        flag->is_verbatim = true;
    }
}

static void choose_default(const pl_sampling_option *option, pl_flag *flag, flag_texts *texts) {
    flag->default_rule = option->default_text;
    if (option->offset == SAMPLING_FIELD(temperature)) {
        flag->default_value = "0"; /* Unlike a request, `run` is greedy unless it is told to sample. */
    } else if (flag->kind == PL_FLAG_SWITCH) {
        flag->default_value = option->default_value != 0 ? "on" : NULL;
    } else if (flag->kind != PL_FLAG_NAMES && (option->default_value != 0 || !option->default_text)) {
        snprintf(texts->default_value, sizeof texts->default_value, "%g", option->default_value);
        flag->default_value = texts->default_value;
    }
}

static pl_flag flag_of(const pl_sampling_option *option, flag_texts *texts) {
    snprintf(texts->name, sizeof texts->name, "%s", option->name);
    for (char *at = strchr(texts->name, '_'); at; at = strchr(at, '_')) *at = '-';
    pl_flag flag = {.name = texts->name,
                    .commands = PL_RUN_COMMAND,
                    .least = option->low,
                    .most = option->high,
                    .excludes_least = option->excludes_low,
                    .help = option->help};
    if (option->offset == SAMPLING_FIELD(prompt_logprobs)) flag.commands |= PL_BENCH_COMMAND;
    choose_field(option, &flag);
    choose_default(option, &flag, texts);
    return flag;
}

size_t pl_sampling_flags_derive(pl_flag flags[PL_MAX_SAMPLING_OPTIONS]) {
    static flag_texts texts[PL_MAX_SAMPLING_OPTIONS];
    size_t count = 0;
    PL_EACH_SAMPLING_OPTION(option) {
        if (!option->on_command_line) continue;
        flags[count] = flag_of(option, &texts[count]);
        count++;
    }
    return count;
}
