#include "coordinator/text/tokenizer/unicode.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "common/base/utf8.h"
#include "coordinator/text/code_point.h"

/* A general category, in any script but those of `scripts` below, or in the one that is named. */
/* clang-format off */
typedef enum {
    LU, LL, LM, LO, MN, MC, ND, NO, PD, PO, SM, SO, CF,
    ARABIC_LO, ARABIC_MN, CYRILLIC_LU, CYRILLIC_LL, CYRILLIC_LM, CYRILLIC_MN, DEVANAGARI_PO, HAN_LO,
    HIRAGANA_LO, KANNADA_MC, KATAKANA_LO, LAO_MN, LATIN_LU, LATIN_LL, MYANMAR_ND,
} character_kind;

/* An older character of each kind, of three bytes and of four. The punctuation is younger than Unicode 8, so
 * that the Punctuation step ignores it, as it does the characters that it stands for. */
static const int32_t stand_ins[][2] = {
    [LU] = {0, 0x16E5F}, [LL] = {0, 0x16E7F}, [LM] = {0, 0x16F9F}, [LO] = {0, 0x1BC99}, [MN] = {0, 0x1CF46},
    [MC] = {0, 0x16F87}, [ND] = {0, 0x16B59}, [NO] = {0, 0x10107}, [PD] = {0, 0x10EAD}, [SM] = {0, 0x1D6C1},
    [CF] = {0, 0x1BCA3}, [PO] = {0x2E54, 0x1E95F}, [SO] = {0xA839, 0x1CFC3},
    [ARABIC_LO] = {0, 0x1EEBB}, [CYRILLIC_LU] = {0xA69A, 0}, [CYRILLIC_LL] = {0xA69B, 0},
    [HAN_LO] = {0, 0x2FA1D}, [HIRAGANA_LO] = {0, 0x1B152}, [KANNADA_MC] = {0xCD6, 0},
    [KATAKANA_LO] = {0, 0x1B167}, [LAO_MN] = {0xECD, 0}, [LATIN_LU] = {0xA7F5, 0},
    [LATIN_LL] = {0xA7F6, 0x1DF1E},
    /* These scripts had no such character of four bytes, so each borrows one from a rare script. The borrowed
     * character joins the script's class, and has a stand-in itself. */
    [ARABIC_MN] = {0x8FF, 0x1CF44}, [CYRILLIC_LM] = {0, 0x16F9E}, [CYRILLIC_MN] = {0, 0x1CF45},
    [DEVANAGARI_PO] = {0, 0x1E95E}, [MYANMAR_ND] = {0, 0x16B58},
};

static const pl_unicode_script scripts[] = {
    {"Arabic", "\\x{1CF44}"}, {"Armenian", ""}, {"Bengali", ""}, {"Bopomofo", ""},
    {"Cyrillic", "\\x{16F9E}\\x{1CF45}"}, {"Devanagari", "\\x{1E95E}"}, {"Ethiopic", ""}, {"Georgian", ""},
    {"Greek", ""}, {"Gujarati", ""}, {"Gurmukhi", ""}, {"Han", ""}, {"Hangul", ""}, {"Hebrew", ""},
    {"Hiragana", ""}, {"Kannada", ""}, {"Katakana", ""}, {"Khmer", ""}, {"Lao", ""}, {"Latin", ""},
    {"Malayalam", ""}, {"Mongolian", ""}, {"Myanmar", "\\x{16B58}"}, {"Oriya", ""}, {"Sinhala", ""},
    {"Tamil", ""}, {"Telugu", ""}, {"Thai", ""}, {"Tibetan", ""},
};
/* clang-format on */

typedef struct {
    int32_t first, last;
    character_kind kind;
} range;

/* The characters whose general category in Unicode 16 is not what it was in Unicode 14, and those that are
 * borrowed as stand-ins. */
static const range replaced[] = {
    {0x897, 0x897, ARABIC_MN},
    {0xCF3, 0xCF3, KANNADA_MC},
    {0xECE, 0xECE, LAO_MN},
    {0x1B4E, 0x1B4F, PO},
    {0x1B7F, 0x1B7F, PO},
    {0x1C89, 0x1C89, CYRILLIC_LU},
    {0x1C8A, 0x1C8A, CYRILLIC_LL},
    {0x2427, 0x2429, SO},
    {0x2FFC, 0x2FFF, SO},
    {0x31E4, 0x31E5, SO},
    {0x31EF, 0x31EF, SO},
    {0xA7CB, 0xA7CC, LATIN_LU},
    {0xA7CD, 0xA7CD, LATIN_LL},
    {0xA7DA, 0xA7DA, LATIN_LU},
    {0xA7DB, 0xA7DB, LATIN_LL},
    {0xA7DC, 0xA7DC, LATIN_LU},
    {0x105C0, 0x105F3, LO},
    {0x10D40, 0x10D49, ND},
    {0x10D4A, 0x10D4D, LO},
    {0x10D4E, 0x10D4E, LM},
    {0x10D4F, 0x10D4F, LO},
    {0x10D50, 0x10D65, LU},
    {0x10D69, 0x10D6D, MN},
    {0x10D6E, 0x10D6E, PD},
    {0x10D6F, 0x10D6F, LM},
    {0x10D70, 0x10D85, LL},
    {0x10D8E, 0x10D8F, SM},
    {0x10EC2, 0x10EC4, ARABIC_LO},
    {0x10EFC, 0x10EFF, ARABIC_MN},
    {0x1123F, 0x11240, LO},
    {0x11241, 0x11241, MN},
    {0x11380, 0x11389, LO},
    {0x1138B, 0x1138B, LO},
    {0x1138E, 0x1138E, LO},
    {0x11390, 0x113B5, LO},
    {0x113B7, 0x113B7, LO},
    {0x113B8, 0x113BA, MC},
    {0x113BB, 0x113C0, MN},
    {0x113C2, 0x113C2, MC},
    {0x113C5, 0x113C5, MC},
    {0x113C7, 0x113CA, MC},
    {0x113CC, 0x113CD, MC},
    {0x113CE, 0x113CE, MN},
    {0x113CF, 0x113CF, MC},
    {0x113D0, 0x113D0, MN},
    {0x113D1, 0x113D1, LO},
    {0x113D2, 0x113D2, MN},
    {0x113D3, 0x113D3, LO},
    {0x113D4, 0x113D5, PO},
    {0x113D7, 0x113D8, PO},
    {0x113E1, 0x113E2, MN},
    {0x116D0, 0x116E3, MYANMAR_ND},
    {0x1171E, 0x1171E, MC},
    {0x11B00, 0x11B09, DEVANAGARI_PO},
    {0x11BC0, 0x11BE0, LO},
    {0x11BE1, 0x11BE1, PO},
    {0x11BF0, 0x11BF9, ND},
    {0x11F00, 0x11F01, MN},
    {0x11F02, 0x11F02, LO},
    {0x11F03, 0x11F03, MC},
    {0x11F04, 0x11F10, LO},
    {0x11F12, 0x11F33, LO},
    {0x11F34, 0x11F35, MC},
    {0x11F36, 0x11F3A, MN},
    {0x11F3E, 0x11F3F, MC},
    {0x11F40, 0x11F40, MN},
    {0x11F41, 0x11F41, MC},
    {0x11F42, 0x11F42, MN},
    {0x11F43, 0x11F4F, PO},
    {0x11F50, 0x11F59, ND},
    {0x11F5A, 0x11F5A, MN},
    {0x1342F, 0x1342F, LO},
    {0x13439, 0x1343F, CF},
    {0x13440, 0x13440, MN},
    {0x13441, 0x13446, LO},
    {0x13447, 0x13455, MN},
    {0x13460, 0x143FA, LO},
    {0x16100, 0x1611D, LO},
    {0x1611E, 0x16129, MN},
    {0x1612A, 0x1612C, MC},
    {0x1612D, 0x1612F, MN},
    {0x16130, 0x16139, ND},
    {0x16B58, 0x16B58, ND},
    {0x16D40, 0x16D42, LM},
    {0x16D43, 0x16D6A, LO},
    {0x16D6B, 0x16D6C, LM},
    {0x16D6D, 0x16D6F, PO},
    {0x16D70, 0x16D79, ND},
    {0x16F9E, 0x16F9E, LM},
    {0x18CFF, 0x18CFF, LO},
    {0x1B132, 0x1B132, HIRAGANA_LO},
    {0x1B155, 0x1B155, KATAKANA_LO},
    {0x1CC00, 0x1CCEF, SO},
    {0x1CCF0, 0x1CCF9, ND},
    {0x1CD00, 0x1CEB3, SO},
    {0x1CF44, 0x1CF45, MN},
    {0x1D2C0, 0x1D2D3, NO},
    {0x1DF25, 0x1DF2A, LATIN_LL},
    {0x1E030, 0x1E06D, CYRILLIC_LM},
    {0x1E08F, 0x1E08F, CYRILLIC_MN},
    {0x1E4D0, 0x1E4EA, LO},
    {0x1E4EB, 0x1E4EB, LM},
    {0x1E4EC, 0x1E4EF, MN},
    {0x1E4F0, 0x1E4F9, ND},
    {0x1E5D0, 0x1E5ED, LO},
    {0x1E5EE, 0x1E5EF, MN},
    {0x1E5F0, 0x1E5F0, LO},
    {0x1E5F1, 0x1E5FA, ND},
    {0x1E5FF, 0x1E5FF, PO},
    {0x1E95E, 0x1E95E, PO},
    {0x1F6DC, 0x1F6DC, SO},
    {0x1F774, 0x1F776, SO},
    {0x1F77B, 0x1F77F, SO},
    {0x1F7D9, 0x1F7D9, SO},
    {0x1F8B2, 0x1F8BB, SO},
    {0x1F8C0, 0x1F8C1, SO},
    {0x1FA75, 0x1FA77, SO},
    {0x1FA87, 0x1FA89, SO},
    {0x1FA8F, 0x1FA8F, SO},
    {0x1FAAD, 0x1FAAF, SO},
    {0x1FABB, 0x1FABF, SO},
    {0x1FAC6, 0x1FAC6, SO},
    {0x1FACE, 0x1FACF, SO},
    {0x1FADA, 0x1FADC, SO},
    {0x1FADF, 0x1FADF, SO},
    {0x1FAE8, 0x1FAE9, SO},
    {0x1FAF7, 0x1FAF8, SO},
    {0x1FBCB, 0x1FBEF, SO},
    {0x2B739, 0x2B739, HAN_LO},
    {0x2EBF0, 0x2EE5D, HAN_LO},
    {0x31350, 0x323AF, HAN_LO},
};

/* What NFC must leave alone. The `tokenizers` library does not know the combining marks that came after
 * Unicode 9, nor the one later composite (U+11938). U+11A7 is here because some versions of utf8proc lose it
 * after a Hangul syllable. */
static const int32_t inert_in_nfc[][2] = {
    {0x7FD, 0x7FD},     {0x897, 0x89F},     {0x8CA, 0x8D3},     {0x9FE, 0x9FE},     {0xC3C, 0xC3C},
    {0xD3B, 0xD3C},     {0xEBA, 0xEBA},     {0x11A7, 0x11A7},   {0x1715, 0x1715},   {0x1ABF, 0x1AEB},
    {0x1DF6, 0x1DFA},   {0xA82C, 0xA82C},   {0x105C0, 0x105F3}, {0x10D24, 0x10D27}, {0x10D69, 0x10D6D},
    {0x10EAB, 0x10EAC}, {0x10EFA, 0x10EFF}, {0x10F46, 0x10F50}, {0x10F82, 0x10F85}, {0x11070, 0x11070},
    {0x1133B, 0x1133B}, {0x11380, 0x113E2}, {0x1145E, 0x1145E}, {0x11839, 0x1183A}, {0x11930, 0x11943},
    {0x119E0, 0x119E0}, {0x11A34, 0x11A34}, {0x11A47, 0x11A47}, {0x11A99, 0x11A99}, {0x11D42, 0x11D45},
    {0x11D97, 0x11D97}, {0x11F41, 0x11F42}, {0x1611E, 0x1612F}, {0x16D63, 0x16D6A}, {0x16FF0, 0x16FF1},
    {0x1E08F, 0x1E08F}, {0x1E130, 0x1E136}, {0x1E2AE, 0x1E2AE}, {0x1E2EC, 0x1E2EF}, {0x1E4EC, 0x1E4EF},
    {0x1E5EE, 0x1E5EF}, {0x1E6E3, 0x1E6F5},
};

/* The comparison for bsearch. Each entry starts with its first and its last character. */
static int compare_to_range(const void *code, const void *entry) {
    const int32_t *ends = entry;
    return *(const int32_t *)code < ends[0] ? -1 : *(const int32_t *)code > ends[1];
}

int32_t pl_unicode_stand_in(int32_t code) {
    const range *found = bsearch(&code, replaced, PL_COUNT(replaced), sizeof(range), compare_to_range);
    return found ? stand_ins[found->kind][code > 0xFFFF] : code;
}

const pl_unicode_script *pl_unicode_script_named(pl_slice name) {
    for (size_t i = 0; i < PL_COUNT(scripts); i++)
        if (pl_slice_is(name, scripts[i].name)) return &scripts[i];
    return NULL;
}

/* Returns the first letter of the general category, such as 'L' for any letter. */
static char major_category(int32_t code) {
    return utf8proc_category_string(code)[0];
}

bool pl_unicode_is_space(int32_t code) {
    return (code >= '\t' && code <= '\r') || code == 0x85 || major_category(code) == 'Z';
}

bool pl_unicode_is_word(int32_t code) {
    static const int32_t joiners_and_enclosed_letters[][2] = {
        {0x200C, 0x200D}, {0x24B6, 0x24E9}, {0x1F130, 0x1F149}, {0x1F150, 0x1F169}, {0x1F170, 0x1F189}};
    int32_t known = pl_unicode_stand_in(code);
    utf8proc_category_t category = utf8proc_category(known);
    return major_category(known) == 'L' || major_category(known) == 'M' || category == UTF8PROC_CATEGORY_ND ||
           category == UTF8PROC_CATEGORY_NL || category == UTF8PROC_CATEGORY_PC ||
           bsearch(&code, joiners_and_enclosed_letters, PL_COUNT(joiners_and_enclosed_letters),
                   sizeof(int32_t[2]), compare_to_range);
}

static int combining_class(int32_t code) {
    return utf8proc_get_property(code)->combining_class;
}

/* A counting sort, since utf8proc's own ordering is quadratic in a long run of marks. */
static bool sort_marks(int32_t *marks, size_t count) {
    int32_t *sorted = malloc(count * sizeof *sorted);
    if (!sorted) return false;
    size_t starts[257] = {0};
    for (size_t i = 0; i < count; i++) starts[combining_class(marks[i]) + 1]++;
    for (size_t i = 1; i < PL_COUNT(starts); i++) starts[i] += starts[i - 1];
    for (size_t i = 0; i < count; i++) sorted[starts[combining_class(marks[i])]++] = marks[i];
    memcpy(marks, sorted, count * sizeof *sorted);
    free(sorted);
    return true;
}

static bool order_marks(int32_t *codes, size_t count) {
    for (size_t start = 0, end = 0; start < count; start = ++end) {
        bool ordered = true;
        for (; end < count && combining_class(codes[end]) != 0; end++)
            if (end > start && combining_class(codes[end - 1]) > combining_class(codes[end])) ordered = false;
        if (!ordered && !sort_marks(codes + start, end - start)) return false;
    }
    return true;
}

/* Moves a decomposed character and its marks to the output, composed. */
static void compose(pl_buffer *cluster, pl_buffer *out) {
    int32_t *codes = (int32_t *)cluster->data;
    size_t count = cluster->size / sizeof *codes;
    if (cluster->failed || !order_marks(codes, count)) out->failed = true;
    if (count == 0 || out->failed) return;
    ptrdiff_t composed =
        utf8proc_normalize_utf32(codes, (ptrdiff_t)count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    char bytes[4];
    for (ptrdiff_t i = 0; i < composed; i++) pl_buffer_append_slice(out, pl_utf8_encode(codes[i], bytes));
    pl_buffer_truncate(cluster, 0);
}

bool pl_unicode_may_join_previous(int32_t code) {
    bool hangul_vowel_or_final = code >= 0x1160 && code <= 0x11FF;
    return hangul_vowel_or_final || major_category(code) == 'M';
}

/* Returns the end of the run of ASCII at `at`, less its last character if a mark may follow that. */
static size_t skip_ascii(pl_slice text, size_t at) {
    size_t end = at;
    while (end < text.size && (uint8_t)text.data[end] < 0x80) end++;
    return end > at && end < text.size ? end - 1 : end;
}

void pl_unicode_append_nfc(pl_buffer *out, pl_slice text) {
    pl_buffer cluster = {0};
    for (size_t at = 0; at < text.size && !out->failed;) {
        size_t start = at;
        at = skip_ascii(text, start);
        int32_t code = at > start ? 0 : pl_utf8_next(text, &at);
        if (code == 0 ||
            bsearch(&code, inert_in_nfc, PL_COUNT(inert_in_nfc), sizeof inert_in_nfc[0], compare_to_range)) {
            compose(&cluster, out);
            pl_buffer_append_slice(out, pl_slice_between(text, start, at));
            continue;
        }
        if (!pl_unicode_may_join_previous(code)) compose(&cluster, out);
        int32_t parts[4]; /* Unicode's longest canonical decomposition */
        ptrdiff_t count = utf8proc_decompose_char(code, parts, PL_COUNT(parts), UTF8PROC_COMPOSE, NULL);
        pl_buffer_append(&cluster, parts, PL_MIN((size_t)count, PL_COUNT(parts)) * sizeof *parts);
    }
    compose(&cluster, out);
    pl_buffer_free(&cluster);
}
