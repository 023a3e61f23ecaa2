/* command_line.c: takes options from the words of a command line. Much of it ensures that no error quotes
 * an API key, even one that a slip has put in the wrong place. */
#include <ctype.h>
#include <stdio.h>
#include <unistd.h>

#include "coordinator/options/flag_lookup.h"
#include "coordinator/options/flag_value.h"
#include "coordinator/options/options.h"

typedef struct {
    pl_options *options;
    char **next, **end;      /* the words that are left */
    const pl_flag *previous; /* the latest flag, or NULL */
    const char *operand;     /* the word that belonged to no flag, or NULL */
} command_line;

static bool is_flag(const char *word) {
    return word[0] == '-' && (word[1] == '-' || isalpha((unsigned char)word[1]));
}

static bool fail_for_other_command(const pl_options *o, const pl_flag *flag, const char *spelling,
                                   pl_status *st) {
    const pl_cli_command_row *owner = pl_cli_commands;
    while (!(owner->command & flag->commands)) owner++;
    return pl_fail(st, PL_INVALID, "%s is an option of `plimsoll %s`, not of `plimsoll %s`", spelling,
                   owner->name, pl_cli_command_row_of(o->command)->name);
}

/* Takes the value of a flag that had no "=" from the words that follow it. */
static bool take_values(command_line *line, const pl_flag *flag, const char *spelling, pl_status *st) {
    if (line->next == line->end || strncmp(*line->next, "--", 2) == 0)
        return pl_fail(st, PL_INVALID, "%s needs a value (one that starts with -- is written %s=VALUE)",
                       spelling, spelling);
    if (!pl_flag_set(line->options, flag, *line->next++, spelling, st)) return false;
    while (flag->kind == PL_FLAG_NAMES && line->next < line->end && !is_flag(*line->next))
        if (!pl_flag_add(line->options, flag, *line->next++, spelling, st)) return false;
    return true;
}

static bool apply_flag(command_line *line, const char *word, pl_status *st) {
    size_t dashes = word[1] == '-' ? 2 : 1, name_end = strcspn(word, "=");
    pl_slice name = pl_slice_between(pl_slice_of(word), dashes, name_end);
    const char *value = word[name_end] ? word + name_end + 1 : NULL;
    char spelling[64];
    snprintf(spelling, sizeof spelling, "%.*s", (int)PL_MIN(name_end, sizeof spelling - 1), word);

    const pl_flag *flag = pl_flag_find(name);
    if (!flag && !value) {
        flag = pl_flag_find_negated(name);
        value = "false";
    }
    if (!flag) return pl_flag_fail_unknown(name, spelling, line->previous, st);
    line->previous = flag;
    if (!(flag->commands & line->options->command))
        return fail_for_other_command(line->options, flag, spelling, st);
    if (!value && flag->kind == PL_FLAG_SWITCH) value = "true";
    return value ? pl_flag_set(line->options, flag, value, spelling, st)
                 : take_values(line, flag, spelling, st);
}

/* A path that exists is a model, and so is a name of the form owner/name, which a key seldom has. */
static bool is_surely_a_model(const char *word) {
    const char *slash = strchr(word, '/');
    return access(word, F_OK) == 0 ||
           (slash && slash > word && slash == strrchr(word, '/') && !strpbrk(word, "+="));
}

/* A word that belongs to no flag is the model, or for `join` the first host's address. */
static bool apply_operand(command_line *line, const char *word, pl_status *st) {
    pl_options *o = line->options;
    bool joins = o->command == PL_JOIN_COMMAND;
    if (line->previous && line->previous->is_secret &&
        (line->operand || !(joins ? strchr(word, ':') != NULL : is_surely_a_model(word))))
        return pl_fail(
            st, PL_INVALID,
            "a word that belongs to no flag follows the value of --%s; %s, and put the %s before the flag",
            line->previous->name,
            line->previous->kind == PL_FLAG_NAMES ? "write several keys as `--api-key A B`, without the ="
                                                  : "quote a value that has spaces",
            joins ? "address" : "model");
    if (line->operand && joins)
        return pl_fail(st, PL_INVALID,
                       "'%s' follows the address '%s'; give this host's copy of the model with --model", word,
                       line->operand);
    if (line->operand)
        return pl_fail(st, PL_INVALID,
                       "'%s' follows the model '%s' and belongs to no flag; quote a value that has spaces",
                       word, line->operand);
    line->operand = word;
    *(joins ? &o->master_address : &o->model) = word;
    return true;
}

/* Misplaced quotes make one word of several flags. An error about that word would quote the secret in it. */
static bool check_for_buried_secret(const char *word, pl_status *st) {
    for (const char *at = strstr(word, " --"); at; at = strstr(at + 1, " --")) {
        const pl_flag *secret = pl_flag_secret_at(at + strlen(" --"));
        if (secret)
            return pl_fail(
                st, PL_INVALID,
                "--%s stands inside another word; give each flag and each value as a word of its own",
                secret->name);
    }
    return true;
}

bool pl_options_apply_flags(pl_options *o, int count, char **words, pl_status *st) {
    /* `run` is exempt, since its prompt may say anything. */
    for (int i = 0; i < count && o->command != PL_RUN_COMMAND; i++)
        if (!check_for_buried_secret(words[i], st)) return false;
    command_line line = {.options = o, .next = words, .end = words + count};
    while (line.next < line.end) {
        const char *word = *line.next++;
        if (!(is_flag(word) ? apply_flag(&line, word, st) : apply_operand(&line, word, st))) return false;
    }
    return true;
}
