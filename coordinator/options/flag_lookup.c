/* flag_lookup.c: compares names with the table of flags. */
#include "coordinator/options/flag_lookup.h"

#include <ctype.h>

enum { MOST_NAME_BYTES = 64 };

static char normalised(char c) {
    return (char)(c == '_' ? '-' : tolower((unsigned char)c));
}

static bool spells(pl_slice name, const char *flag_name) {
    if (!flag_name || strlen(flag_name) != name.size) return false;
    for (size_t i = 0; i < name.size; i++)
        if (flag_name[i] != normalised(name.data[i])) return false;
    return true;
}

static bool names_flag(pl_slice name, const pl_flag *flag) {
    return spells(name, flag->name) || spells(name, flag->alias);
}

const pl_flag *pl_flag_find(pl_slice name) {
    for (pl_flag_walk w = {0}; pl_flag_next(&w);)
        if (names_flag(name, w.flag)) return w.flag;
    /* vLLM sets one member of a flag's JSON by a name such as --compilation-config.level. */
    name.size = PL_MIN(name.size, pl_slice_find(name, 0, pl_slice_of(".")));
    for (size_t i = 0; i < pl_foreign_flags.count; i++)
        if (names_flag(name, &pl_foreign_flags.flags[i])) return &pl_foreign_flags.flags[i];
    return NULL;
}

const pl_flag *pl_flag_find_negated(pl_slice name) {
    size_t prefix = strlen("no-");
    if (name.size < prefix || !spells(pl_slice_between(name, 0, prefix), "no-")) return NULL;
    const pl_flag *flag = pl_flag_find(pl_slice_between(name, prefix, name.size));
    return flag && flag->kind == PL_FLAG_SWITCH ? flag : NULL;
}

/* Levenshtein's distance, which needs only one row of its matrix at a time. */
static size_t edit_distance(pl_slice name, const char *flag_name) {
    size_t row[MOST_NAME_BYTES + 1], length = strlen(flag_name);
    PL_ASSERT(length <= MOST_NAME_BYTES);
    for (size_t j = 0; j <= length; j++) row[j] = j;
    for (size_t i = 0; i < name.size; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (flag_name[j - 1] != normalised(name.data[i]));
            diagonal = row[j];
            row[j] = PL_MIN(replaced, PL_MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

const pl_flag *pl_flag_nearest(pl_slice name) {
    if (name.size > MOST_NAME_BYTES) return NULL;
    const pl_flag *nearest = NULL;
    size_t distance_to_beat = name.size / 3 + 1;
    for (pl_flag_walk w = {0}; pl_flag_next(&w);) {
        size_t distance = edit_distance(name, w.flag->name);
        if (distance >= distance_to_beat) continue;
        nearest = w.flag;
        distance_to_beat = distance;
    }
    return nearest;
}

const pl_flag *pl_flag_secret_at(const char *text) {
    for (pl_flag_walk w = {0}; pl_flag_next(&w);) {
        if (!w.flag->is_secret) continue;
        pl_slice start = {.data = text, .size = strnlen(text, strlen(w.flag->name))};
        if (spells(start, w.flag->name)) return w.flag;
    }
    return NULL;
}

bool pl_flag_fail_unknown(pl_slice name, const char *spelling, const pl_flag *previous, pl_status *st) {
    const pl_flag *nearest = pl_flag_nearest(name), *secret = pl_flag_secret_at(name.data);
    if (secret && nearest && !nearest->is_secret)
        return pl_fail(st, PL_INVALID, "a name that starts with %s is not an option; did you mean --%s?",
                       secret->name, nearest->name);
    if (secret)
        return pl_fail(
            st, PL_INVALID,
            "a name that starts with %s is not an option; write --%s=VALUE, or `%s: VALUE` in a file",
            secret->name, secret->name, secret->name);
    if (previous && previous->is_secret && !nearest)
        return pl_fail(
            st, PL_INVALID,
            "what follows the value of --%s is not an option; if it is a key, put it in --api-key-file",
            previous->name);
    /* A flag and its value may have been quoted as one word. */
    int shown = (int)strcspn(spelling, " ");
    if (spelling[shown] && spelling[0] == '-')
        return pl_fail(st, PL_INVALID, "%.*s and what follows it came as one word; give them as two", shown,
                       spelling);
    if (nearest)
        return pl_fail(st, PL_INVALID, "%s is not an option; did you mean --%s?", spelling, nearest->name);
    return pl_fail(st, PL_INVALID, "%s is not an option; --help lists them", spelling);
}
