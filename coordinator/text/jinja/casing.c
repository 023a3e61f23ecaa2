#include "coordinator/text/jinja/casing.h"

#include <utf8proc.h>

#include "common/base/utf8.h"
#include "coordinator/text/jinja/strings.h"

enum { CAPITAL_I_WITH_DOT = 0x130, CAPITAL_SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2 };

static bool is_one_of(int32_t code, const char *ascii) {
    return code > 0 && code < 0x80 && strchr(ascii, code);
}

static bool has_case(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_LU || category == UTF8PROC_CATEGORY_LL ||
           category == UTF8PROC_CATEGORY_LT || utf8proc_tolower(code) != utf8proc_toupper(code);
}

static bool is_case_ignorable(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return is_one_of(code, "'.:") || code == 0xB7 || code == 0x2018 || code == 0x2019 ||
           category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
           category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
           category == UTF8PROC_CATEGORY_SK;
}

/* Whether the character from `start` to `end` has a letter before it and none after. */
static bool ends_word(pl_slice text, size_t start, size_t end) {
    int32_t before = '.', after = '.';
    while (start > 0 && is_case_ignorable(before)) before = pl_utf8_previous(text, &start);
    while (end < text.size && is_case_ignorable(after)) after = pl_utf8_next(text, &end);
    return has_case(before) && !has_case(after);
}

/* A letter such as ß has no capital of its own, and takes those of the letters that it folds to. */
static void write_capital(pl_sandbox *s, int32_t code, bool title) {
    int32_t letters[4] = {code};
    ptrdiff_t count = 1;
    if (utf8proc_category(code) != UTF8PROC_CATEGORY_LU)
        count = utf8proc_decompose_char(code, letters, PL_COUNT(letters), UTF8PROC_CASEFOLD, NULL);
    if (count < 2) {
        pl_sandbox_write_character(s, title ? utf8proc_totitle(code) : utf8proc_toupper(code));
        return;
    }
    for (ptrdiff_t i = 0; i < count; i++)
        pl_sandbox_write_character(s, title && i > 0 ? letters[i] : utf8proc_toupper(letters[i]));
}

static bool starts_word(pl_casing casing, int32_t previous) {
    if (casing == PL_CASE_TITLE) return !has_case(previous);
    return casing == PL_CASE_WORDS && (pl_string_is_space(previous) || is_one_of(previous, "-({[<"));
}

pl_slice pl_recase(pl_sandbox *s, pl_slice text, pl_casing casing) {
    size_t written = s->text_end;
    pl_taint_slice taint = pl_sandbox_taint_of(s, text);
    int32_t previous = 0;
    for (size_t at = 0; at < text.size;) {
        size_t start = at, recased = s->text_end;
        int32_t code = pl_utf8_next(text, &at);
        if (casing == PL_CASE_UPPER || (casing != PL_CASE_LOWER && start == 0) ||
            starts_word(casing, previous))
            write_capital(s, code, casing == PL_CASE_CAPITALIZED || casing == PL_CASE_TITLE);
        else if (code == CAPITAL_I_WITH_DOT)
            pl_sandbox_write_text(s, "i\xCC\x87");
        else if (code == CAPITAL_SIGMA && ends_word(text, start, at))
            pl_sandbox_write_character(s, FINAL_SIGMA);
        else
            pl_sandbox_write_character(s, utf8proc_tolower(code));
        if (pl_is_trusted(taint, pl_slice_between(text, start, at)))
            pl_sandbox_trust(s, pl_sandbox_written(s, recased));
        previous = code;
    }
    return pl_sandbox_written(s, written);
}
