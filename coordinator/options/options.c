/* options.c: takes options from the command line and the environment. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "coordinator/cli/commands.h"
#include "coordinator/options/option_table.h"

static bool is_flag(const char *word) {
    return word[0] == '-' && (word[1] == '-' || isalpha((unsigned char)word[1]));
}

static bool fail_elsewhere(const pl_options *o, const pl_option *option, const char *spelling,
                           pl_status *st) {
    pl_cli_command first = option->commands & -option->commands;
    return pl_fail(st, PL_INVALID, "%s is an option of `plimsoll %s`, not of `plimsoll %s`", spelling,
                   pl_command_name(first), pl_command_name(o->command));
}

/* Applies the flag at words[*at], and moves past it and its values. `*latest` becomes its option. */
static bool apply_flag(pl_options *o, int count, char **words, int *at, const pl_option **latest,
                       pl_status *st) {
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
    if (!option) return pl_option_fail_unknown(name, length, spelling, *latest, st);
    *latest = option;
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

/* Quotes in the wrong place make one word of several flags, and whatever took that word would print it. */
static bool check_for_buried_secret(const pl_options *o, const char *word, pl_status *st) {
    if (o->command == PL_RUN_COMMAND) return true; /* a prompt may say anything */
    for (const char *at = word; (at = strstr(at, " --")); at++) {
        const pl_option *secret = pl_option_secret_at(at + strlen(" --"));
        if (secret)
            return pl_fail(
                st, PL_INVALID,
                "--%s stands inside another word; give each flag and each value as a word of its own",
                secret->name);
    }
    return true;
}

/* A path that exists, or the hub's owner/name, which keys seldom look like. */
static bool is_surely_a_model(const char *word) {
    const char *slash = strchr(word, '/');
    return access(word, F_OK) == 0 ||
           (slash && slash > word && slash == strrchr(word, '/') && !strpbrk(word, "+="));
}

/* A word that belongs to no flag. `*taken` is the one before it, if any. */
static bool apply_operand(pl_options *o, const char *word, const pl_option *latest, const char **taken,
                          pl_status *st) {
    bool joins = o->command == PL_JOIN_COMMAND;
    if (latest && latest->secret &&
        (*taken || !(joins ? strchr(word, ':') != NULL : is_surely_a_model(word))))
        return pl_fail(
            st, PL_INVALID,
            "a word that belongs to no flag follows the value of --%s; %s, and put the %s before the flag",
            latest->name,
            latest->kind == PL_NAMES ? "write several keys as `--api-key A B`, without the ="
                                     : "quote a value that has spaces",
            joins ? "address" : "model");
    if (o->command == PL_DOCTOR_COMMAND)
        return pl_fail(st, PL_INVALID,
                       "`plimsoll doctor` checks the machine and takes no model; leave out '%s'", word);
    if (*taken && joins)
        return pl_fail(st, PL_INVALID,
                       "'%s' follows the address '%s'; give this host's copy of the model with --model", word,
                       *taken);
    if (*taken)
        return pl_fail(st, PL_INVALID,
                       "'%s' follows the model '%s' and belongs to no flag; quote a value that has spaces",
                       word, *taken);
    *(joins ? &o->master_address : &o->model) = *taken = word;
    return true;
}

bool pl_options_apply_flags(pl_options *o, int count, char **words, pl_status *st) {
    for (int at = 0; at < count; at++)
        if (!check_for_buried_secret(o, words[at], st)) return false;
    const pl_option *latest = NULL;
    const char *operand = NULL;
    bool ok = true;
    for (int at = 0; ok && at < count;)
        ok = is_flag(words[at]) ? apply_flag(o, count, words, &at, &latest, st)
                                : apply_operand(o, words[at++], latest, &operand, st);
    return ok;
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
    if (strncmp(entry, prefix, strlen(prefix)) != 0 || !equals) return true;
    const char *name = entry + strlen(prefix);
    size_t length = (size_t)(equals - name);
    if (is_service_link(name, equals + 1)) return true;
    char spelling[64];
    snprintf(spelling, sizeof spelling, "%.*s", (int)PL_MIN((size_t)(equals - entry), sizeof spelling - 1),
             entry);

    const pl_option *option = pl_option_find(name, length);
    if (option && !(option->commands & o->command)) return true;
    if (equals[1] == '\0') return !option || !option->guards || pl_option_fail_empty(spelling, st);
    if (option) return pl_option_set(o, option, equals + 1, false, spelling, st);
    option = pl_option_nearest(name, length);
    if (option)
        pl_log(PL_WARNING, "%s has no effect; did you mean the variable for --%s?", spelling, option->name);
    return true;
}

/* A server that was guarded under vLLM must not come up open. */
static bool inherit_key(pl_options *o, pl_status *st) {
    const char *key = getenv("VLLM_API_KEY");
    if (!key || o->api_keys.count || o->api_key_file || !(o->command & (PL_SERVE_COMMAND | PL_PLAN_COMMAND)))
        return true;
    o->api_keys = (pl_name_list){1, {key}};
    return *key || pl_option_fail_empty("VLLM_API_KEY", st);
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
    if (!inherit_key(o, st)) return false;
    return o->model || o->command == PL_DOCTOR_COMMAND || o->command == PL_JOIN_COMMAND ||
           pl_fail(st, PL_INVALID,
                   "no model was given; name a folder or a Hugging Face model, as in `plimsoll %s "
                   "HuggingFaceTB/SmolLM2-135M-Instruct`",
                   pl_command_name(o->command));
}

bool pl_options_hide_secrets(pl_options *o, pl_status *st) {
    const char **secrets[PL_MAX_NAMES + 1];
    size_t count = 0;
    for (uint32_t i = 0; i < o->api_keys.count; i++) secrets[count++] = &o->api_keys.values[i];
    if (o->join_secret) secrets[count++] = &o->join_secret;
    for (size_t i = 0; i < count; i++) pl_buffer_append(&o->secrets, *secrets[i], strlen(*secrets[i]) + 1);
    if (o->secrets.failed) return pl_fail_memory(st);
    for (size_t i = 0, at = 0; i < count; i++) {
        size_t length = strlen(*secrets[i]);
        memset((char *)*secrets[i], '*', length);
        *secrets[i] = o->secrets.data + at;
        at += length + 1;
    }
    return true;
}

void pl_options_free(pl_options *o) {
    pl_buffer_free(&o->secrets);
    pl_buffer_free(&o->config_text);
    pl_buffer_free(&o->made_key);
}
