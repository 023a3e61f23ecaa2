#include "coordinator/grammar/regex/unicode.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "common/base/utf8.h"

enum {
    MOST_RUNS = 8192,     /* Unicode 15 has about 3,300 runs of one category, */
    MOST_CASED = 8192,    /* and about 2,900 characters with another case, */
    LAST_CASED = 0x1FFFF, /* all in the first two planes. */
    MOST_NAME_BYTES = 64,
    SCAN_CODE_POINTS = 1024,
};

#define IS(category) (UINT32_C(1) << UTF8PROC_CATEGORY_##category)
#define LETTERS (IS(LU) | IS(LL) | IS(LT) | IS(LM) | IS(LO))
#define MARKS (IS(MN) | IS(MC) | IS(ME))
#define NUMBERS (IS(ND) | IS(NL) | IS(NO))

/* ---- General categories ---- */

static struct {
    pl_code_range range;
    uint32_t category; /* one bit */
} runs[MOST_RUNS];
static uint32_t run_count;
static pl_character_set wide_digits, wide_words;
static pthread_once_t runs_once = PTHREAD_ONCE_INIT;

static void add_categories(pl_character_set *set, uint32_t categories) {
    for (uint32_t i = 0; i < run_count; i++)
        if (runs[i].category & categories) pl_set_add(set, runs[i].range.first, runs[i].range.last);
}

static void find_runs(void) {
    for (uint32_t code = 0; code <= PL_LAST_CODE_POINT; code++) {
        uint32_t category = UINT32_C(1) << utf8proc_category((int32_t)code);
        if (run_count == 0 || runs[run_count - 1].category != category) {
            PL_ASSERT(run_count < MOST_RUNS);
            runs[run_count].range.first = code;
            runs[run_count++].category = category;
        }
        runs[run_count - 1].range.last = code;
    }
    add_categories(&wide_digits, IS(ND) | IS(CN));
    add_categories(&wide_words, LETTERS | MARKS | NUMBERS | IS(PC) | IS(CN));
}

#define RANGES(array) ((pl_characters){.ranges = (array), .count = PL_COUNT(array)})

void pl_add_shorthand(pl_character_set *set, char letter, pl_reading reading) {
    static const pl_code_range digits[] = {{'0', '9'}};
    static const pl_code_range words[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    static const pl_code_range spaces[] = {{'\t', '\r'}, {' ', ' '}};
    /* Only Python has the separators from 1C and U+0085, and only ECMA-262 has U+FEFF. */
    static const pl_code_range wide_spaces[] = {
        {'\t', '\r'},     {0x1C, ' '},      {0x85, 0x85},     {0xA0, 0xA0},
        {0x1680, 0x1680}, {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F},
        {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF},
    };
    if (letter == 's') {
        pl_set_add_all(set, reading == PL_NARROW ? RANGES(spaces) : RANGES(wide_spaces));
    } else if (reading == PL_NARROW) {
        pl_set_add_all(set, letter == 'd' ? RANGES(digits) : RANGES(words));
    } else {
        pthread_once(&runs_once, find_runs);
        pl_set_add_all(set, pl_set_view(letter == 'd' ? &wide_digits : &wide_words));
    }
}

/* The names are as loose_name leaves them. */
static const struct {
    const char *brief, *full;
    uint32_t categories;
} category_names[] = {
    {"l", "letter", LETTERS},
    {"lc", "casedletter", IS(LU) | IS(LL) | IS(LT)},
    {"lu", "uppercaseletter", IS(LU)},
    {"ll", "lowercaseletter", IS(LL)},
    {"lt", "titlecaseletter", IS(LT)},
    {"lm", "modifierletter", IS(LM)},
    {"lo", "otherletter", IS(LO)},
    {"m", "mark", MARKS},
    {"m", "combiningmark", MARKS},
    {"mn", "nonspacingmark", IS(MN)},
    {"mc", "spacingmark", IS(MC)},
    {"me", "enclosingmark", IS(ME)},
    {"n", "number", NUMBERS},
    {"nd", "decimalnumber", IS(ND)},
    {"nd", "digit", IS(ND)},
    {"nl", "letternumber", IS(NL)},
    {"no", "othernumber", IS(NO)},
    {"p", "punctuation", IS(PC) | IS(PD) | IS(PS) | IS(PE) | IS(PI) | IS(PF) | IS(PO)},
    {"p", "punct", IS(PC) | IS(PD) | IS(PS) | IS(PE) | IS(PI) | IS(PF) | IS(PO)},
    {"pc", "connectorpunctuation", IS(PC)},
    {"pd", "dashpunctuation", IS(PD)},
    {"ps", "openpunctuation", IS(PS)},
    {"pe", "closepunctuation", IS(PE)},
    {"pi", "initialpunctuation", IS(PI)},
    {"pf", "finalpunctuation", IS(PF)},
    {"po", "otherpunctuation", IS(PO)},
    {"s", "symbol", IS(SM) | IS(SC) | IS(SK) | IS(SO)},
    {"sm", "mathsymbol", IS(SM)},
    {"sc", "currencysymbol", IS(SC)},
    {"sk", "modifiersymbol", IS(SK)},
    {"so", "othersymbol", IS(SO)},
    {"z", "separator", IS(ZS) | IS(ZL) | IS(ZP)},
    {"zs", "spaceseparator", IS(ZS)},
    {"zl", "lineseparator", IS(ZL)},
    {"zp", "paragraphseparator", IS(ZP)},
    {"c", "other", IS(CC) | IS(CF) | IS(CS) | IS(CO) | IS(CN)},
    {"cc", "control", IS(CC)},
    {"cc", "cntrl", IS(CC)},
    {"cf", "format", IS(CF)},
    {"cs", "surrogate", IS(CS)},
    {"co", "privateuse", IS(CO)},
    {"cn", "unassigned", IS(CN)},
    {"any", "any", UINT32_MAX},
    {"assigned", "assigned", ~IS(CN)},
};

/* Unicode compares names without their case, spaces, hyphens and underscores. False if it is not a name. */
static bool loose_name(pl_slice name, char loose[MOST_NAME_BYTES]) {
    size_t size = 0;
    for (size_t i = 0; i < name.size; i++) {
        uint8_t byte = (uint8_t)name.data[i];
        if (byte == ' ' || byte == '-' || byte == '_') continue;
        if (size + 1 == MOST_NAME_BYTES || !(isalnum(byte) || byte == '=' || byte == ':')) return false;
        loose[size++] = (char)(byte == ':' ? '=' : tolower(byte));
    }
    loose[size] = '\0';
    return size > 0;
}

static const char *without_prefix(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : text;
}

bool pl_add_category(pl_character_set *set, pl_slice name, pl_reading reading) {
    char loose[MOST_NAME_BYTES];
    if (!loose_name(name, loose)) return false;
    if (strcmp(loose, "ascii") == 0) {
        pl_set_add(set, 0, 0x7F);
        return true;
    }
    const char *value = without_prefix(without_prefix(loose, "gc="), "generalcategory=");
    for (size_t i = 0; i < PL_COUNT(category_names); i++) {
        if (strcmp(value, category_names[i].brief) != 0 && strcmp(value, category_names[i].full) != 0)
            continue;
        pthread_once(&runs_once, find_runs);
        add_categories(set, category_names[i].categories | (reading == PL_WIDE ? IS(CN) : 0));
        return true;
    }
    return false;
}

/* ---- Other properties. PCRE2 has no call that lists one, so it is run over every character. ---- */

static pcre2_code *compile_property(const char *prefix, const char *name, pl_reading reading) {
    char pattern[MOST_NAME_BYTES + 32];
    snprintf(pattern, sizeof pattern, "[\\p{%s%s}%s]++", prefix, name, reading == PL_WIDE ? "\\p{Cn}" : "");
    int error;
    PCRE2_SIZE offset;
    return pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, PCRE2_UTF, &error, &offset, NULL);
}

static bool add_matches(pl_character_set *set, const pcre2_code *code, pcre2_match_data *match,
                        pl_code_range range) {
    uint8_t bytes[SCAN_CODE_POINTS * 4];
    pl_slice text = {.data = (const char *)bytes};
    for (uint32_t c = range.first; c <= range.last; c++)
        text.size += (size_t)utf8proc_encode_char((int32_t)c, bytes + text.size);
    for (size_t at = 0;;) {
        int result = pcre2_match(code, bytes, text.size, at, PCRE2_NO_UTF_CHECK, match, NULL);
        if (result < 0) return result == PCRE2_ERROR_NOMATCH;
        size_t start = pcre2_get_ovector_pointer(match)[0], end = at = pcre2_get_ovector_pointer(match)[1];
        pl_set_add(set, (uint32_t)pl_utf8_next(text, &start), (uint32_t)pl_utf8_previous(text, &end));
    }
}

bool pl_add_property(pl_character_set *set, pl_slice name, pl_reading reading) {
    char loose[MOST_NAME_BYTES];
    if (!loose_name(name, loose)) return false;
    /* To PCRE2 alone, a script's bare name also takes in the characters that it shares with others. */
    pcre2_code *code = compile_property("sc=", loose, reading);
    if (!code) code = compile_property("", loose, reading);
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    bool ok = code && match;
    if (ok) pthread_once(&runs_once, find_runs);
    const uint32_t unscanned = IS(CN) | IS(CO) | IS(CS);
    for (uint32_t i = 0; ok && i < run_count; i++) {
        if (runs[i].category & unscanned) continue;
        for (uint32_t first = runs[i].range.first; ok && first <= runs[i].range.last;
             first += SCAN_CODE_POINTS) {
            pl_code_range part = {.first = first, .last = first + SCAN_CODE_POINTS - 1};
            if (part.last > runs[i].range.last) part.last = runs[i].range.last;
            ok = add_matches(set, code, match, part);
        }
    }
    if (ok && reading == PL_WIDE) add_categories(set, unscanned);
    pcre2_match_data_free(match);
    pcre2_code_free(code);
    return ok;
}

/* ---- Case ---- */

typedef struct {
    uint32_t code;
    uint32_t fold; /* the same for all characters that differ only in case */
} cased;

static cased by_code[MOST_CASED], by_fold[MOST_CASED];
static uint32_t cased_count;
static pthread_once_t cased_once = PTHREAD_ONCE_INIT;

static int compare_folds(const void *a, const void *b) {
    return (int)((const cased *)a)->fold - (int)((const cased *)b)->fold;
}

static void find_cased(void) {
    /* Each pair has one upper case, but it is of several characters, so no simple mapping joins them. */
    static const cased twins[] = {{0x1FD3, 0x390}, {0x1FE3, 0x3B0}, {0xFB05, 0xFB06}};
    for (int32_t code = 0; code <= LAST_CASED; code++) {
        cased entry = {.code = (uint32_t)code, .fold = (uint32_t)utf8proc_tolower(utf8proc_toupper(code))};
        bool has_case = utf8proc_toupper(code) != code || utf8proc_tolower(code) != code || code == 0xDF;
        for (size_t i = 0; i < PL_COUNT(twins); i++) {
            if (entry.code != twins[i].code && entry.code != twins[i].fold) continue;
            entry.fold = twins[i].fold;
            has_case = true;
        }
        if (!has_case) continue;
        PL_ASSERT(cased_count < MOST_CASED);
        by_code[cased_count++] = entry;
    }
    memcpy(by_fold, by_code, cased_count * sizeof *by_code);
    qsort(by_fold, cased_count, sizeof *by_fold, compare_folds);
}

/* The first index in `by_code`, or in `by_fold`, whose key is at least `key`. */
static uint32_t first_from(const cased *table, uint32_t key) {
    uint32_t low = 0, high = cased_count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if ((table == by_code ? table[middle].code : table[middle].fold) < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool is_lower_of(uint32_t lower, uint32_t upper) {
    return utf8proc_tolower((int32_t)upper) == (int32_t)lower &&
           utf8proc_toupper((int32_t)lower) == (int32_t)upper;
}

uint32_t pl_add_in_any_case(pl_character_set *set, pl_code_range range, pl_reading reading, bool ascii_only) {
    pthread_once(&cased_once, find_cased);
    pl_set_add(set, range.first, range.last);
    if (ascii_only && range.last > 0x7F) range.last = 0x7F;
    uint32_t start = first_from(by_code, range.first), i = start;
    for (; i < cased_count && by_code[i].code <= range.last; i++) {
        uint32_t code = by_code[i].code, fold = by_code[i].fold;
        for (uint32_t j = first_from(by_fold, fold); j < cased_count && by_fold[j].fold == fold; j++) {
            uint32_t other = by_fold[j].code;
            if (is_lower_of(code, other) || is_lower_of(other, code) || (reading == PL_WIDE && !ascii_only))
                pl_set_add(set, other, other);
        }
    }
    return i - start;
}
