/* options.c: takes options from the command line and the environment. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "coordinator/cli/commands.h"
#include "coordinator/cli/option_table.h"

static bool is_flag(const char *word) {
    return word[0] == '-' && (word[1] == '-' || isalpha((unsigned char)word[1]));
}

static bool fail_elsewhere(const pl_options *o, const pl_option *option, const char *spelling,
                           pl_status *st) {
    pl_cli_command first = option->commands & -option->commands;
    return pl_fail(st, PL_INVALID, "%s is an option of `plimsoll %s`, not of `plimsoll %s`", spelling,
                   pl_command_name(first), pl_command_name(o->command));
}

/* Applies the flag at words[*at], and moves past it and its values. */
static bool apply_flag(pl_options *o, int count, char **words, int *at, pl_status *st) {
    const char *word = words[(*at)++];
    const char *name = word + (word[1] == '-' ? 2 : 1);
    size_t length = strcspn(name, "=");
    const char *value = name[length] ? name + length + 1 : NULL;
    char spelling[64];
    snprintf(spelling, sizeof spelling, "%.*s",
             (int)PL_MIN((size_t)(name - word) + length, sizeof spelling - 1), word);

    const pl_option *option = pl_option_find(name, length);
    if (!option && !value && (strncmp(name, "no-", 3) == 0 || strncmp(name, "no_", 3) == 0)) {
        option = pl_option_find(name + 3, length - 3);
        if (option && option->kind != PL_SWITCH) option = NULL;
        value = "false";
    }
    if (!option) return pl_option_fail_unknown(name, length, spelling, st);
    if (!(option->commands & o->command)) return fail_elsewhere(o, option, spelling, st);

    if (!value && option->kind == PL_SWITCH) value = "true";
    bool takes_several = !value && option->kind == PL_NAMES;
    if (!value && (*at == count || strncmp(words[*at], "--", 2) == 0))
        return pl_fail(st, PL_INVALID, "%s needs a value (one that starts with -- is written %s=VALUE)",
                       spelling, spelling);
    if (!pl_option_set(o, option, value ? value : words[(*at)++], false, spelling, st)) return false;
    while (takes_several && *at < count && !is_flag(words[*at]))
        if (!pl_option_set(o, option, words[(*at)++], true, spelling, st)) return false;
    return true;
}

bool pl_options_apply_flags(pl_options *o, int count, char **words, pl_status *st) {
    const char *model = NULL;
    for (int at = 0; at < count;) {
        if (is_flag(words[at])) {
            if (!apply_flag(o, count, words, &at, st)) return false;
        } else if (o->command == PL_DOCTOR_COMMAND) {
            return pl_fail(st, PL_INVALID,
                           "`plimsoll doctor` checks the machine and takes no model; leave out '%s'",
                           words[at]);
        } else if (o->command == PL_JOIN_COMMAND) {
            if (model)
                return pl_fail(
                    st, PL_INVALID,
                    "'%s' follows the address '%s'; give this host's copy of the model with --model",
                    words[at], model);
            o->master_address = model = words[at++];
        } else if (model) {
            return pl_fail(
                st, PL_INVALID,
                "'%s' follows the model '%s' and belongs to no flag; quote a value that has spaces",
                words[at], model);
        } else {
            o->model = model = words[at++];
        }
    }
    return true;
}

/* Kubernetes describes a Service called plimsoll to every pod, in variables such as PLIMSOLL_PORT. */
static bool is_service_link(const char *name, const char *value) {
    return strstr(value, "tcp://") == value || strncmp(name, "PORT_", 5) == 0 ||
           strncmp(name, "SERVICE_", 8) == 0;
}

/* One environment may serve several commands, so an option of another command is passed over. */
static bool apply_variable(pl_options *o, const char *entry, pl_status *st) {
    static const char prefix[] = "PLIMSOLL_";
    const char *equals = strchr(entry, '=');
    if (strncmp(entry, prefix, strlen(prefix)) != 0 || !equals || equals[1] == '\0') return true;
    const char *name = entry + strlen(prefix);
    size_t length = (size_t)(equals - name);
    if (is_service_link(name, equals + 1)) return true;
    char spelling[64];
    snprintf(spelling, sizeof spelling, "%.*s", (int)PL_MIN((size_t)(equals - entry), sizeof spelling - 1),
             entry);

    const pl_option *option = pl_option_find(name, length);
    if (option)
        return !(option->commands & o->command) || pl_option_set(o, option, equals + 1, false, spelling, st);
    option = pl_option_nearest(name, length);
    if (option)
        pl_log(PL_WARNING, "%s has no effect; did you mean the variable for --%s?", spelling, option->name);
    return true;
}

bool pl_options_read(pl_options *o, int count, char **words, pl_status *st) {
    pl_options flags_alone = *o; /* to find the file, whose options go first */
    if (!pl_options_apply_flags(&flags_alone, count, words, st)) return false;
    o->help = flags_alone.help;
    if (o->help) return true;
    const char *file = flags_alone.config ? flags_alone.config : getenv("PLIMSOLL_CONFIG");
    if (file && *file && !pl_options_apply_file(o, file, st)) return false;
    for (char **entry = environ; *entry; entry++)
        if (!apply_variable(o, *entry, st)) return false;
    if (!pl_options_apply_flags(o, count, words, st)) return false;
    if (!o->chunked_prefill)
        return pl_fail(st, PL_INVALID,
                       "prefill is always chunked, which is what bounds its memory; raise "
                       "--max-num-batched-tokens instead");
    if (!o->auto_tool_choice)
        return pl_fail(st, PL_INVALID,
                       "tool calls cannot be turned off for the server; send tool_choice none, or no tools");
    /* A server that was guarded under vLLM must not come up open. */
    const char *inherited_key = getenv("VLLM_API_KEY");
    if (inherited_key && *inherited_key && !o->api_keys.count && !o->api_key_file)
        o->api_keys = (pl_name_list){1, {inherited_key}};
    return o->model || o->command == PL_DOCTOR_COMMAND || o->command == PL_JOIN_COMMAND ||
           pl_fail(st, PL_INVALID,
                   "no model was given; name a folder or a Hugging Face model, as in `plimsoll %s "
                   "HuggingFaceTB/SmolLM2-135M-Instruct`",
                   pl_command_name(o->command));
}

void pl_options_free(pl_options *o) {
    pl_buffer_free(&o->config_text);
}
