/* flag_value.c: a parser for each kind of flag. */
#include "coordinator/options/flag_value.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/base/size.h"
#include "coordinator/options/flag_text.h"
#include "coordinator/util/json.h"

static bool only_spaces(const char *text) {
    return text[strspn(text, " \t\r")] == '\0';
}

/* Besides plain integers it takes "4096.0". As in vLLM, "32k" is 32,000 and "32K" is 32,768. */
static bool parse_integer(const char *text, int64_t *value) {
    char *end = NULL;
    errno = 0;
    *value = strtoll(text, &end, 10);
    if (end > text && only_spaces(end)) return errno == 0;

    static const char suffixes[] = "kKmM";
    static const double scales[] = {1e3, 0x1p10, 1e6, 0x1p20};
    double real = strtod(text, &end);
    if (end == text) return false;
    const char *suffix = *end ? strchr(suffixes, *end) : NULL;
    if (suffix) real *= scales[suffix - suffixes];
    if (!only_spaces(end + (suffix != NULL)) || !(fabs(real) < 0x1p53)) return false;
    *value = llround(real);
    return fabs(real - (double)*value) < 1e-6;
}

static bool is_in_range(const pl_flag *flag, double value) {
    return (flag->excludes_least ? value > flag->least : value >= flag->least) && value <= flag->most;
}

/* `what` is the kind of number that the flag needs. */
static bool fail_for_range(const pl_flag *flag, const char *what, const char *text, const char *spelling,
                           pl_status *st) {
    char range[96] = "of 64 bits";
    if (isfinite(flag->most)) {
        snprintf(range, sizeof range,
                 flag->excludes_least ? "above %.15g and at most %.15g" : "from %.15g to %.15g", flag->least,
                 flag->most);
    } else if (isfinite(flag->least)) {
        snprintf(range, sizeof range, flag->excludes_least ? "above %.15g" : "of %.15g or more", flag->least);
    }
    return pl_fail(st, PL_INVALID, "%s needs %s %s, not '%s'", spelling, what, range, text);
}

static bool read_integer(const pl_flag *flag, const char *text, const char *spelling, int64_t *value,
                         pl_status *st) {
    return (parse_integer(text, value) && is_in_range(flag, (double)*value)) ||
           fail_for_range(flag, "a whole number", text, spelling, st);
}

static bool read_real(const pl_flag *flag, const char *text, const char *spelling, double *value,
                      pl_status *st) {
    char *end = NULL;
    *value = strtod(text, &end);
    return (end > text && only_spaces(end) && is_in_range(flag, *value)) ||
           fail_for_range(flag, "a number", text, spelling, st);
}

static bool read_bytes(const pl_flag *flag, const char *text, const char *spelling, size_t *bytes,
                       pl_status *st) {
    if (!pl_size_parse(text, bytes))
        return pl_fail(st, PL_INVALID, "%s needs a size such as 512MiB or 24GB, not '%s'", spelling, text);
    if (is_in_range(flag, (double)*bytes)) return true;
    return pl_fail(st, PL_INVALID, "%s needs a size from %s to %s, not '%s'", spelling,
                   pl_size_text((size_t)flag->least).text, pl_size_text((size_t)flag->most).text, text);
}

/* Appends to the list each of the values that `text` has between commas. */
static bool read_list(const pl_flag *flag, const char *text, const char *spelling, pl_rank_list *list,
                      pl_status *st) {
    for (const char *at = text;; at++) {
        char item[64];
        size_t length = strcspn(at, ",");
        if (length >= sizeof item || list->count == PL_MAX_RANKS)
            return pl_fail(st, PL_INVALID, "%s needs up to %d short values with commas between them",
                           spelling, PL_MAX_RANKS);
        snprintf(item, sizeof item, "%.*s", (int)length, at);
        size_t *value = &list->values[list->count++];
        int64_t index = 0;
        if (flag->kind == PL_FLAG_BYTES_LIST) {
            if (!read_bytes(flag, item, spelling, value, st)) return false;
        } else {
            if (!read_integer(flag, item, spelling, &index, st)) return false;
            *value = (size_t)index;
        }
        at += length;
        if (*at == '\0') return true;
    }
}

static bool read_choice(const pl_flag_choice *choices, const char *text, const char *spelling, int *value,
                        pl_status *st) {
    text += strspn(text, " \t");
    for (const pl_flag_choice *choice = choices; choice->word; choice++) {
        size_t length = strlen(choice->word);
        if (strncasecmp(text, choice->word, length) != 0 || !only_spaces(text + length)) continue;
        if (choice->refusal)
            return pl_fail(st, PL_INVALID, "%s %s is not supported; %s", spelling, choice->word,
                           choice->refusal);
        *value = choice->value;
        return true;
    }
    pl_buffer words = {0};
    pl_flag_write_choices(choices, ", ", &words);
    pl_fail(st, PL_INVALID, "%s needs one of %s, not '%s'", spelling, pl_buffer_text(&words), text);
    pl_buffer_free(&words);
    return false;
}

static bool read_word(const pl_flag *flag, const char *text, const char *spelling, const char **word,
                      pl_status *st) {
    for (size_t i = 0; (*word = flag->words(i)); i++)
        if (strcasecmp(text, *word) == 0) return true;
    return pl_fail(st, PL_INVALID,
                   "%s does not know '%.64s'; leave it out, or choose a name that --help lists", spelling,
                   text);
}

static bool check_object(const char *text, const char *spelling, pl_status *st) {
    pl_status cause = {0};
    json_decref(pl_json_parse_object(text, strlen(text), spelling, &cause));
    if (cause.code != PL_INVALID) return cause.code == PL_OK || pl_fail_memory(st);
    return pl_fail(st, PL_INVALID,
                   "%s needs a JSON object, as in '{\"enable_thinking\": false}', not '%.64s'", spelling,
                   text);
}

static bool read_text(const pl_flag *flag, const char *text, const char *spelling, const char **value,
                      pl_status *st) {
    if (flag->words) return read_word(flag, text, spelling, value, st);
    *value = text;
    return !flag->takes_object || check_object(text, spelling, st);
}

static bool read_bool(const pl_flag_choice *choices, const char *text, const char *spelling, bool *value,
                      pl_status *st) {
    int chosen = 0;
    if (!read_choice(choices, text, spelling, &chosen, st)) return false;
    *value = chosen;
    return true;
}

bool pl_flag_read_switch(const char *text, const char *spelling, bool *on, pl_status *st) {
    static const pl_flag_choice words[] = {
        {.word = "true", .value = true},
        {.word = "yes", .value = true, .is_alias = true},
        {.word = "on", .value = true, .is_alias = true},
        {.word = "1", .value = true, .is_alias = true},
        {.word = "false", .value = false},
        {.word = "no", .value = false, .is_alias = true},
        {.word = "off", .value = false, .is_alias = true},
        {.word = "0", .value = false, .is_alias = true},
        {0},
    };
    return read_bool(words, text, spelling, on, st);
}

static bool read_count(const pl_flag *flag, const char *text, const char *spelling, uint32_t *count,
                       pl_status *st) {
    int64_t value = 0;
    bool left_open = flag->takes_auto && (strcasecmp(text, "auto") == 0 || strcmp(text, "-1") == 0);
    if (!left_open && !read_integer(flag, text, spelling, &value, st)) return false;
    *count = (uint32_t)value;
    return true;
}

static bool read_port(const pl_flag *flag, const char *text, const char *spelling, int64_t *port,
                      pl_status *st) {
    *port = -1;
    return strcasecmp(text, "off") == 0 || read_integer(flag, text, spelling, port, st);
}

static bool add_name(const char *text, const char *spelling, pl_name_list *names, pl_status *st) {
    if (names->count == PL_MAX_NAMES)
        return pl_fail(st, PL_INVALID, "%s takes at most %d values", spelling, PL_MAX_NAMES);
    names->values[names->count++] = text;
    return true;
}

static bool has_word(const char *words, const char *word) {
    while (words && *words) {
        size_t length = strcspn(words, " ");
        if (length == strlen(word) && strncasecmp(words, word, length) == 0) return true;
        words += length + (words[length] == ' ');
    }
    return false;
}

static bool check_foreign_value(const pl_flag *flag, const char *text, const char *spelling, pl_status *st) {
    if (flag->kind == PL_FLAG_SWITCH) {
        bool on = false;
        if (!pl_flag_read_switch(text, spelling, &on, st)) return false;
        text = on ? "on" : "off";
    }
    return has_word(flag->harmless, text) || pl_flag_fail_foreign(flag, spelling, st);
}

static void clear(pl_options *o, const pl_flag *flag, bool given) {
    memset((char *)o + flag->offset, 0, flag->size);
    if (flag->given_offset) *(bool *)((char *)o + flag->given_offset) = given;
}

/* A list gains the value, and any other field is overwritten. */
static bool store(pl_options *o, const pl_flag *flag, const char *text, const char *spelling, pl_status *st) {
    if (*text == '\0' && !flag->may_be_empty) return pl_fail(st, PL_INVALID, "%s needs a value", spelling);
    if (flag->remedy) return check_foreign_value(flag, text, spelling, st);
    void *field = (char *)o + flag->offset;
    switch (flag->kind) {
    case PL_FLAG_SWITCH: return pl_flag_read_switch(text, spelling, field, st);
    case PL_FLAG_TEXT: return read_text(flag, text, spelling, field, st);
    case PL_FLAG_CHOICE: return read_choice(flag->choices, text, spelling, field, st);
    case PL_FLAG_BOOL_CHOICE: return read_bool(flag->choices, text, spelling, field, st);
    case PL_FLAG_COUNT: return read_count(flag, text, spelling, field, st);
    case PL_FLAG_INTEGER: return read_integer(flag, text, spelling, field, st);
    case PL_FLAG_PORT: return read_port(flag, text, spelling, field, st);
    case PL_FLAG_REAL: return read_real(flag, text, spelling, field, st);
    case PL_FLAG_BYTES: return read_bytes(flag, text, spelling, field, st);
    case PL_FLAG_BYTES_LIST:
    case PL_FLAG_INDEX_LIST: return read_list(flag, text, spelling, field, st);
    case PL_FLAG_NAMES: return add_name(text, spelling, field, st);
    }
    return false;
}

bool pl_flag_set(pl_options *o, const pl_flag *flag, const char *text, const char *spelling, pl_status *st) {
    clear(o, flag, true);
    return store(o, flag, text, spelling, st);
}

bool pl_flag_add(pl_options *o, const pl_flag *flag, const char *text, const char *spelling, pl_status *st) {
    if (flag->kind != PL_FLAG_NAMES && flag->kind != PL_FLAG_BYTES_LIST && flag->kind != PL_FLAG_INDEX_LIST)
        return pl_fail(st, PL_INVALID, "%s takes one value, not a list", spelling);
    return store(o, flag, text, spelling, st);
}

void pl_flag_reset(pl_options *o, const pl_flag *flag) {
    clear(o, flag, false);
    if (!flag->default_value) return;
    bool default_is_valid = store(o, flag, flag->default_value, flag->name, &(pl_status){0});
    PL_ASSERT(default_is_valid);
}

bool pl_flag_fail_empty(const char *spelling, pl_status *st) {
    return pl_fail(st, PL_INVALID,
                   "%s is empty, which would leave the server unguarded; give it a value, or leave it out",
                   spelling);
}

bool pl_flag_fail_foreign(const pl_flag *flag, const char *spelling, pl_status *st) {
    return pl_fail(st, PL_INVALID, "%s is another server's, and has no meaning here: %s", spelling,
                   flag->remedy);
}
