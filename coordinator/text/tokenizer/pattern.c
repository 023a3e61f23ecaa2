/* pattern.c: translates Oniguruma's syntax into PCRE2's, and runs the result.
 * Oniguruma itself would need no translation, but it has no JIT. With version 6.9.8, the whole encoding of
 * prose and code took 1.6 to 1.9 times as long under the patterns of GPT-2, Llama 3 and Tekken, and that of
 * CJK 1.4 to 1.8 times. Its backtracking stack also took 35 bytes for each byte of a long word, which the
 * plan would have to count for every prompt. */
#include "coordinator/text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <stdlib.h>

#include "common/base/utf8.h"
#include "coordinator/text/code_point.h"
#include "coordinator/text/tokenizer/fields.h"
#include "coordinator/text/tokenizer/unicode.h"

/* PCRE2's own \s also takes U+180E, which has not been a space since Unicode 6.3. */
#define WHITE_SPACE "\\t-\\r\\x{85}\\p{Z}"

/* The limit on backtracking in one match. A good pattern passes over a long run only a few times. */
#define BASE_STEPS 100000
#define STEPS_PER_BYTE 32

struct pl_pattern {
    pcre2_code *code;
    bool uses_properties;
};

typedef struct {
    const char *at; /* in a source that ends in NUL */
    bool in_class;
    bool uses_properties;
    pl_buffer out;
} translation;

static bool copy(translation *t, size_t count) {
    pl_buffer_append(&t->out, t->at, count);
    t->at += count;
    return true;
}

static bool rewrite(translation *t, size_t count, const char *text) {
    pl_buffer_append_text(&t->out, text);
    t->at += count;
    return true;
}

/* A bare script's name means the Script property in Oniguruma, but Script_Extensions in PCRE2, which adds
 * shared characters such as CJK punctuation. */
static bool translate_script(translation *t, size_t size, const pl_unicode_script *script) {
    bool negated = t->at[1] == 'P';
    if (!t->in_class)
        pl_buffer_printf(&t->out, "[%s\\p{sc=%s}%s]", negated ? "^" : "", script->name, script->borrowed);
    else if (negated && *script->borrowed)
        return false; /* a class cannot take characters away */
    else
        pl_buffer_printf(&t->out, "%s\\%c{sc=%s}", script->borrowed, t->at[1], script->name);
    t->at += size;
    return true;
}

/* Takes general categories, such as \p{L} and \p{Lu}, and scripts, such as \p{Han}. */
static bool translate_property(translation *t) {
    const char *end = t->at[2] == '{' ? strchr(t->at, '}') : NULL;
    if (!end) return false;
    size_t size = (size_t)(end + 1 - t->at);
    pl_slice name = {t->at + strlen("\\p{"), size - strlen("\\p{}")};
    t->uses_properties = true;
    const pl_unicode_script *script = pl_unicode_script_named(name);
    if (script) return translate_script(t, size, script);
    return name.size <= strlen("Lu") && strchr("LMNPSZC", name.data[0]) && copy(t, size);
}

static bool translate_escape(translation *t) {
    unsigned char letter = (unsigned char)t->at[1];
    switch (letter) {
    case '\0': return false;
    case 's': return rewrite(t, 2, t->in_class ? WHITE_SPACE : "[" WHITE_SPACE "]");
    case 'S': return !t->in_class && rewrite(t, 2, "[^" WHITE_SPACE "]");
    case 'p':
    case 'P': return translate_property(t);
    case 'd':
    case 'D': t->uses_properties = true; return copy(t, 2);
    case 'x':
        return t->at[2] == '{' ? copy(t, 3) : t->at[2] < '8' && copy(t, 2); /* to Oniguruma, \x80 is a byte */
    case 'u':
        if (strspn(t->at + 2, "0123456789abcdefABCDEF") < 4) return false;
        return rewrite(t, 2, "\\x{") && copy(t, 4) && rewrite(t, 0, "}");
    default: return (!isalnum(letter) || strchr("tnrf", letter)) && copy(t, 2);
    }
}

/* In Oniguruma {,n} counts from 0, {n,m}+ is not possessive and {n}? is not lazy. */
static bool translate_quantifier(translation *t) {
    size_t size = 1 + strspn(t->at + 1, "0123456789,");
    if (t->at[size] != '}') return copy(t, 1);
    bool exact = !memchr(t->at, ',', size);
    char after = t->at[size + 1];
    return t->at[1] != ',' && after != '+' && !(exact && after == '?') && copy(t, size + 1);
}

static bool translate_parenthesis(translation *t) {
    static const char *const shared[] = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
    if (t->at[1] != '?' && t->at[1] != '*') return copy(t, 1);
    for (size_t i = 0; i < PL_COUNT(shared); i++)
        if (strncmp(t->at, shared[i], strlen(shared[i])) == 0) return copy(t, strlen(shared[i]));
    return false;
}

/* Translates one item, or returns false and leaves `at` pointing to it. */
static bool translate_item(translation *t) {
    if (*t->at == '\\') return translate_escape(t);
    if (t->in_class) {
        if (*t->at == '[' || strncmp(t->at, "&&", 2) == 0) return false; /* nested and intersected classes */
        t->in_class = *t->at != ']';
        return copy(t, 1);
    }
    if (*t->at == '{') return translate_quantifier(t);
    if (*t->at == '(') return translate_parenthesis(t);
    if (*t->at != '[') return copy(t, 1);
    t->in_class = true;
    size_t size = t->at[1] == '^' ? 2 : 1;
    return copy(t, size + (t->at[size] == ']'));
}

static bool translate(translation *t, pl_slice source, pl_status *st) {
    if (strlen(source.data) != source.size) return pl_unsupported(st, "a regular expression that holds NUL");
    for (t->at = source.data; *t->at;)
        if (!translate_item(t))
            return pl_unsupported(st, "the regular expression syntax at \"%.40s\"", t->at);
    return !t->out.failed || pl_fail_memory(st);
}

static bool compile(pl_pattern *p, pl_slice source, uint32_t options, pl_status *st) {
    int error = 0;
    size_t offset;
    p->code = pcre2_compile((PCRE2_SPTR)source.data, source.size, PCRE2_UTF | options, &error, &offset, NULL);
    if (!p->code) {
        PCRE2_UCHAR message[128];
        pcre2_get_error_message(error, message, sizeof message);
        return pl_unsupported(st, "a regular expression with this fault (%s)", (const char *)message);
    }
    uint32_t may_be_empty = 0;
    pcre2_pattern_info(p->code, PCRE2_INFO_MATCHEMPTY, &may_be_empty);
    if (may_be_empty) return pl_unsupported(st, "a pattern that can match the empty string");
    /* Where executable memory is forbidden this fails, and the interpreter finds the same matches. */
    pcre2_jit_compile(p->code, PCRE2_JIT_COMPLETE);
    return true;
}

pl_pattern *pl_pattern_compile(pl_slice source, bool literal, pl_status *st) {
    pl_pattern *p = calloc(1, sizeof *p);
    if (!p) {
        pl_fail_memory(st);
        return NULL;
    }
    translation t = {0};
    bool ok = literal ? compile(p, source, PCRE2_LITERAL, st)
                      : translate(&t, source, st) &&
                            compile(p, pl_slice_of_buffer(&t.out), PCRE2_UCP | PCRE2_MULTILINE, st);
    p->uses_properties = t.uses_properties;
    pl_buffer_free(&t.out);
    if (ok) return p;
    pl_pattern_free(p);
    return NULL;
}

void pl_pattern_free(pl_pattern *p) {
    if (!p) return;
    pcre2_code_free(p->code);
    free(p);
}

/* Searches a copy if the text has characters that PCRE2 may be too old to know. Offsets do not change. */
static bool use_stand_ins(pl_pattern_matcher *m, pl_slice text) {
    pl_buffer_truncate(&m->copy, 0);
    for (size_t at = 0; at < text.size;) {
        if ((uint8_t)text.data[at] < 0xE0) {
            at++;
            continue;
        }
        size_t start = at;
        int32_t code = pl_utf8_next(text, &at);
        int32_t stand_in = pl_unicode_stand_in(code);
        if (stand_in == code) continue;
        if (m->copy.size == 0) pl_buffer_append_slice(&m->copy, text);
        if (m->copy.failed) return false;
        pl_utf8_encode(stand_in, m->copy.data + start);
        m->subject = pl_slice_of_buffer(&m->copy);
    }
    return true;
}

bool pl_pattern_matcher_start(pl_pattern_matcher *m, const pl_pattern *p, pl_slice text, pl_status *st) {
    m->pattern = p;
    m->subject = text;
    m->at = 0;
    if (!m->match) m->match = pcre2_match_data_create(1, NULL);
    if (!m->limits) m->limits = pcre2_match_context_create(NULL);
    if (!m->match || !m->limits || (p->uses_properties && !use_stand_ins(m, text))) return pl_fail_memory(st);
    pcre2_set_match_limit(m->limits, (uint32_t)PL_MIN(BASE_STEPS + STEPS_PER_BYTE * text.size, UINT32_MAX));
    return true;
}

bool pl_pattern_matcher_next(pl_pattern_matcher *m, size_t *start, size_t *end, pl_status *st) {
    *start = *end = m->subject.size;
    if (m->at == m->subject.size) return true;
    int result = pcre2_match(m->pattern->code, (PCRE2_SPTR)m->subject.data, m->subject.size, m->at,
                             PCRE2_NO_UTF_CHECK, m->match, m->limits);
    if (result >= 0) {
        const size_t *offsets = pcre2_get_ovector_pointer(m->match);
        *start = offsets[0];
        *end = offsets[1];
    } else if (result != PCRE2_ERROR_NOMATCH) {
        PCRE2_UCHAR message[128];
        pcre2_get_error_message(result, message, sizeof message);
        return pl_fail(
            st, PL_INVALID,
            "the tokenizer's pattern cannot split the text at byte %zu (%s); break up the run there", m->at,
            (const char *)message);
    }
    m->at = *end;
    return true;
}

void pl_pattern_matcher_free(pl_pattern_matcher *m) {
    pcre2_match_data_free(m->match);
    pcre2_match_context_free(m->limits);
    pl_buffer_free(&m->copy);
}
