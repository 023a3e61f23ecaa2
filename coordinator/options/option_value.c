/* option_value.c: reads an option's value, as people write it. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/base/size.h"
#include "coordinator/options/option_table.h"

static bool only_spaces(const char *text) {
    return text[strspn(text, " \t\r")] == '\0';
}

/* Takes "4096.0" too, and as vLLM does, "32k" for 32,000 and "32K" for 32,768. */
static bool parse_whole(const char *text, int64_t *value) {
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

static bool read_whole(const pl_option *option, const char *text, const char *spelling, int64_t *value,
                       pl_status *st) {
    if (parse_whole(text, value) && (double)*value >= option->least && (double)*value <= option->most)
        return true;
    if (option->most > 0x1p53)
        return pl_fail(st, PL_INVALID, "%s needs a whole number of 64 bits, not '%s'", spelling, text);
    return pl_fail(st, PL_INVALID, "%s needs a whole number from %.0f to %.0f, not '%s'", spelling,
                   option->least, option->most, text);
}

static bool read_real(const pl_option *option, const char *text, const char *spelling, double *value,
                      pl_status *st) {
    char *end = NULL;
    *value = strtod(text, &end);
    if (end > text && only_spaces(end) && *value >= option->least && *value <= option->most) return true;
    return pl_fail(st, PL_INVALID, "%s needs a number from %g to %g, not '%s'", spelling, option->least,
                   option->most, text);
}

static bool read_bytes(const pl_option *option, const char *text, const char *spelling, size_t *bytes,
                       pl_status *st) {
    if (!pl_size_parse(text, bytes))
        return pl_fail(st, PL_INVALID, "%s needs a size such as 512MiB or 24GB, not '%s'", spelling, text);
    if ((double)*bytes >= option->least && (double)*bytes <= option->most) return true;
    return pl_fail(st, PL_INVALID, "%s needs a size from %s to %s, not '%s'", spelling,
                   pl_size_text((size_t)option->least).text, pl_size_text((size_t)option->most).text, text);
}

static bool read_list(const pl_option *option, const char *text, const char *spelling, pl_rank_list *list,
                      pl_status *st) {
    list->count = 0;
    for (const char *at = text;; at++) {
        char item[64];
        size_t length = strcspn(at, ",");
        if (length >= sizeof item || list->count == PL_MAX_RANKS)
            return pl_fail(st, PL_INVALID, "%s needs up to %d short values with commas between them",
                           spelling, PL_MAX_RANKS);
        snprintf(item, sizeof item, "%.*s", (int)length, at);
        size_t *value = &list->values[list->count++];
        int64_t index = 0;
        if (option->kind == PL_BYTES_LIST) {
            if (!read_bytes(option, item, spelling, value, st)) return false;
        } else {
            if (!read_whole(option, item, spelling, &index, st)) return false;
            *value = (size_t)index;
        }
        at += length;
        if (*at == '\0') return true;
    }
}

static bool read_choice(const pl_option_choice *choices, const char *text, const char *spelling, int *value,
                        pl_status *st) {
    text += strspn(text, " \t");
    for (const pl_option_choice *choice = choices; choice->word; choice++) {
        size_t length = strlen(choice->word);
        if (strncasecmp(text, choice->word, length) != 0 || !only_spaces(text + length)) continue;
        *value = choice->value;
        return true;
    }
    pl_buffer words = {0};
    for (const pl_option_choice *choice = choices; choice->word; choice++)
        if (pl_choice_is_listed(choices, choice))
            pl_buffer_printf(&words, "%s%s", words.size ? ", " : "", choice->word);
    pl_fail(st, PL_INVALID, "%s needs one of %s, not '%s'", spelling, pl_buffer_text(&words), text);
    pl_buffer_free(&words);
    return false;
}

static bool read_switch(const char *text, const char *spelling, bool *on, pl_status *st) {
    static const pl_option_choice truths[] = {{"true", 1}, {"yes", 1}, {"on", 1}, {"1", 1}, {"false", 0},
                                              {"no", 0},   {"off", 0}, {"0", 0},  {0}};
    int value = 0;
    if (!read_choice(truths, text, spelling, &value, st)) return false;
    *on = value;
    return true;
}

static bool add_name(const char *text, bool more, const char *spelling, pl_name_list *names, pl_status *st) {
    if (!more) names->count = 0;
    if (names->count == PL_MAX_NAMES)
        return pl_fail(st, PL_INVALID, "%s takes at most %d values", spelling, PL_MAX_NAMES);
    names->values[names->count++] = text;
    return true;
}

static bool judge_foreign_option(const pl_option *option, const char *text, const char *spelling,
                                 pl_status *st) {
    bool on = false;
    if (option->kind == PL_SWITCH && !read_switch(text, spelling, &on, st)) return false;
    char word[64];
    snprintf(word, sizeof word, " %s ", option->kind != PL_SWITCH ? text : on ? "on" : "off");
    return strcasestr(option->harmless, word) ||
           pl_fail(st, PL_INVALID, "%s is another server's, and has no meaning here: %s", spelling,
                   option->help);
}

bool pl_option_set(pl_options *o, const pl_option *option, const char *text, bool more, const char *spelling,
                   pl_status *st) {
    void *field = (char *)o + option->offset;
    int64_t whole = 0;
    int chosen = 0;
    if (*text == '\0' && field != &o->prompt) return pl_fail(st, PL_INVALID, "%s needs a value", spelling);
    if (option->harmless) return judge_foreign_option(option, text, spelling, st);
    if (field == &o->max_model_len && (strcasecmp(text, "auto") == 0 || strcmp(text, "-1") == 0)) {
        o->max_model_len = 0;
        return true;
    }
    switch (option->kind) {
    case PL_SWITCH: return read_switch(text, spelling, field, st);
    case PL_TEXT: *(const char **)field = text; return true;
    case PL_CHOICE: return read_choice(option->choices, text, spelling, field, st);
    case PL_BOOL_CHOICE:
        if (!read_choice(option->choices, text, spelling, &chosen, st)) return false;
        *(bool *)field = chosen;
        return true;
    case PL_NUMBER:
        if (!read_whole(option, text, spelling, &whole, st)) return false;
        *(uint32_t *)field = (uint32_t)whole;
        return true;
    case PL_WHOLE:
        if (!read_whole(option, text, spelling, &whole, st)) return false;
        *(pl_optional_int *)field = (pl_optional_int){true, whole};
        return true;
    case PL_PORT:
        whole = -1;
        if (strcasecmp(text, "off") != 0 && !read_whole(option, text, spelling, &whole, st)) return false;
        *(pl_optional_int *)field = (pl_optional_int){true, whole};
        return true;
    case PL_REAL: return read_real(option, text, spelling, field, st);
    case PL_BYTES: return read_bytes(option, text, spelling, field, st);
    case PL_BYTES_LIST:
    case PL_INDEX_LIST: return read_list(option, text, spelling, field, st);
    case PL_NAMES: return add_name(text, more, spelling, field, st);
    }
    return false;
}
