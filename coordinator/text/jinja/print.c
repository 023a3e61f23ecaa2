#include "coordinator/text/jinja/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "common/base/utf8.h"

#define STEPS_PER_CONVERSION 32 /* of a float, to text and back */

static void write_number(pl_sandbox *s, const char *format, int64_t number) {
    char text[32];
    snprintf(text, sizeof text, format, number);
    pl_sandbox_write_text(s, text);
}

static void print_integer(pl_sandbox *s, pl_value v) {
    size_t start = s->text_end;
    write_number(s, "%" PRId64, v.integer);
    if (v.trusted) pl_sandbox_trust(s, pl_sandbox_written(s, start));
}

/* Writes the fewest digits that read back as `real`, which is finite and not negative, and returns the first
 * digit's power of ten. At a power of two, the correctly rounded digits may fail to read back where the next
 * higher ones succeed, so those are tried too. */
static int shortest_digits(pl_sandbox *s, double real, char digits[24]) {
    for (int decimals = 0;; decimals++) {
        pl_sandbox_spend(s, STEPS_PER_CONVERSION);
        char text[40];
        snprintf(text, sizeof text, "%.*e", decimals, real);
        char *exponent = strchr(text, 'e');
        if (strtod(text, NULL) < real && exponent[-1] < '9') exponent[-1]++;
        if (strtod(text, NULL) != real) continue;
        snprintf(digits, 24, "%c%.*s", text[0], decimals, text + 2);
        return (int)strtol(exponent + 1, NULL, 10);
    }
}

static void print_float(pl_sandbox *s, double real, const char *infinity, const char *not_a_number) {
    if (!isnan(real) && signbit(real)) pl_sandbox_write_text(s, "-");
    if (!isfinite(real)) {
        pl_sandbox_write_text(s, isnan(real) ? not_a_number : infinity);
        return;
    }
    static const char zeros[] = "0000000000000000";
    char digits[24], text[64];
    int power = shortest_digits(s, fabs(real), digits);
    int count = (int)strlen(digits);
    if (power < -4 || power >= 16)
        snprintf(text, sizeof text, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1, power);
    else if (power < 0)
        snprintf(text, sizeof text, "0.%.*s%s", -power - 1, zeros, digits);
    else if (power + 1 >= count)
        snprintf(text, sizeof text, "%s%.*s.0", digits, power + 1 - count, zeros);
    else
        snprintf(text, sizeof text, "%.*s.%s", power + 1, digits, digits + power + 1);
    pl_sandbox_write_text(s, text);
}

/* If `code` is among `codes`, writes a backslash and the letter at the same place. */
static bool write_short_escape(pl_sandbox *s, int32_t code, const char *codes, const char *letters) {
    const char *found = code > 0 && code < 0x80 ? strchr(codes, code) : NULL;
    if (found) pl_sandbox_write(s, (pl_slice){(const char[]){'\\', letters[found - codes]}, 2});
    return found != NULL;
}

static bool is_printable(int32_t code) {
    char major = utf8proc_category_string(code)[0];
    return code == ' ' || (major != 'C' && major != 'Z');
}

static void print_quoted(pl_sandbox *s, pl_slice text) {
    char quote = memchr(text.data, '\'', text.size) && !memchr(text.data, '"', text.size) ? '"' : '\'';
    pl_sandbox_write_character(s, quote);
    for (size_t at = 0; at < text.size;) {
        size_t start = at;
        int32_t code = pl_utf8_next(text, &at);
        if (write_short_escape(s, code, quote == '"' ? "\\\n\r\t" : "\\\n\r\t'", "\\nrt'")) continue;
        if (is_printable(code))
            pl_sandbox_write(s, pl_slice_between(text, start, at));
        else if (code < 0x100)
            write_number(s, "\\x%02" PRIx64, code);
        else
            write_number(s, code < 0x10000 ? "\\u%04" PRIx64 : "\\U%08" PRIx64, code);
    }
    pl_sandbox_write_character(s, quote);
}

static void print_repr(pl_sandbox *s, pl_value v) {
    if (v.kind == PL_VALUE_UNDEFINED) {
        pl_sandbox_write_text(s, "Undefined");
    } else if (v.kind == PL_VALUE_STRING) {
        if (v.markup) pl_sandbox_write_text(s, "Markup(");
        print_quoted(s, v.text);
        if (v.markup) pl_sandbox_write_text(s, ")");
    } else {
        pl_sandbox_enter(s);
        pl_print_str(s, v);
        pl_sandbox_leave(s);
    }
}

static void print_list(pl_sandbox *s, pl_value_list list, const char *open, const char *close) {
    pl_sandbox_write_text(s, open);
    for (size_t i = 0; i < list.count; i++) {
        if (i > 0) pl_sandbox_write_text(s, ", ");
        print_repr(s, list.items[i]);
    }
    pl_sandbox_write_text(s, close);
}

static void print_dict(pl_sandbox *s, pl_value_dict dict) {
    pl_sandbox_write_text(s, "{");
    for (size_t i = 0; i < dict.count; i++) {
        if (i > 0) pl_sandbox_write_text(s, ", ");
        print_repr(s, dict.pairs[i].key);
        pl_sandbox_write_text(s, ": ");
        print_repr(s, dict.pairs[i].value);
    }
    pl_sandbox_write_text(s, "}");
}

void pl_print_str(pl_sandbox *s, pl_value v) {
    switch (v.kind) {
    case PL_VALUE_UNDEFINED: break;
    case PL_VALUE_NONE: pl_sandbox_write_text(s, "None"); break;
    case PL_VALUE_BOOLEAN: pl_sandbox_write_text(s, v.integer ? "True" : "False"); break;
    case PL_VALUE_INTEGER: print_integer(s, v); break;
    case PL_VALUE_FLOAT: print_float(s, v.real, "inf", "nan"); break;
    case PL_VALUE_WIDE_INTEGER:
    case PL_VALUE_STRING: pl_sandbox_write(s, v.text); break;
    case PL_VALUE_LIST: print_list(s, v.list, "[", "]"); break;
    case PL_VALUE_TUPLE: print_list(s, v.list, "(", v.list.count == 1 ? ",)" : ")"); break;
    case PL_VALUE_DICT: print_dict(s, v.dict); break;
    default: pl_value_reject(s, v, "plain data to print");
    }
}

pl_slice pl_value_str(pl_sandbox *s, pl_value v) {
    if (v.kind == PL_VALUE_STRING) return v.text;
    size_t start = s->text_end;
    pl_print_str(s, v);
    return pl_sandbox_written(s, start);
}

static void print_json_string(pl_sandbox *s, pl_slice text, bool ensure_ascii) {
    pl_sandbox_write_text(s, "\"");
    size_t written = 0;
    for (size_t at = 0; at < text.size;) {
        size_t start = at;
        int32_t code = pl_utf8_next(text, &at);
        if (code >= ' ' && code != '"' && code != '\\' && (code < 0x7F || !ensure_ascii)) continue;
        pl_sandbox_write(s, pl_slice_between(text, written, start));
        written = at;
        if (write_short_escape(s, code, "\"\\\n\r\t\b\f", "\"\\nrtbf")) continue;
        if (code > 0xFFFF) write_number(s, "\\u%04" PRIx64, 0xD800 + ((code - 0x10000) >> 10));
        write_number(s, "\\u%04" PRIx64, code > 0xFFFF ? 0xDC00 + (code & 0x3FF) : code);
    }
    pl_sandbox_write(s, pl_slice_between(text, written, text.size));
    pl_sandbox_write_text(s, "\"");
}

static void print_json_scalar(pl_sandbox *s, pl_value v, bool ensure_ascii) {
    switch (v.kind) {
    case PL_VALUE_NONE: pl_sandbox_write_text(s, "null"); break;
    case PL_VALUE_BOOLEAN: pl_sandbox_write_text(s, v.integer ? "true" : "false"); break;
    case PL_VALUE_INTEGER:
    case PL_VALUE_WIDE_INTEGER: pl_print_str(s, v); break;
    case PL_VALUE_FLOAT: print_float(s, v.real, "Infinity", "NaN"); break;
    case PL_VALUE_STRING: print_json_string(s, v.text, ensure_ascii); break;
    default: pl_value_reject(s, v, "a value that JSON can hold");
    }
}

static void print_json_key(pl_sandbox *s, pl_value key, const pl_json_style *style) {
    const char *quote = key.kind == PL_VALUE_STRING ? "" : "\"";
    pl_sandbox_write_text(s, quote);
    print_json_scalar(s, key, style->ensure_ascii);
    pl_sandbox_write_text(s, quote);
    pl_sandbox_write(s, style->key_separator);
}

static void start_line(pl_sandbox *s, const pl_json_style *style, size_t level) {
    if (!style->indented) return;
    pl_sandbox_write_text(s, "\n");
    for (size_t i = 0; i < level; i++) pl_sandbox_write(s, style->indent);
}

static void print_json_at(pl_sandbox *s, pl_value v, const pl_json_style *style, size_t level) {
    bool is_dict = v.kind == PL_VALUE_DICT;
    if (!is_dict && v.kind != PL_VALUE_LIST && v.kind != PL_VALUE_TUPLE) {
        print_json_scalar(s, v, style->ensure_ascii);
        return;
    }
    pl_sandbox_enter(s);
    if (is_dict && style->sort_keys) v.dict = pl_value_sort(s, v.dict, false);
    size_t count = pl_value_length(s, v);
    pl_sandbox_write_text(s, is_dict ? "{" : "[");
    for (size_t i = 0; i < count; i++) {
        if (i > 0) pl_sandbox_write(s, style->item_separator);
        start_line(s, style, level + 1);
        if (is_dict) print_json_key(s, v.dict.pairs[i].key, style);
        print_json_at(s, is_dict ? v.dict.pairs[i].value : v.list.items[i], style, level + 1);
    }
    if (count > 0) start_line(s, style, level);
    pl_sandbox_write_text(s, is_dict ? "}" : "]");
    pl_sandbox_leave(s);
}

void pl_print_tojson(pl_sandbox *s, pl_value v, const pl_json_style *style) {
    print_json_at(s, v, style, 0);
}

pl_value pl_value_escape_html(pl_sandbox *s, pl_value v) {
    static const char special[] = "&<>'\"";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    if (v.markup) return v;
    pl_slice text = pl_value_str(s, v);
    size_t start = s->text_end;
    for (size_t at = 0; at < text.size; at++) {
        const char *found = memchr(special, text.data[at], sizeof special - 1);
        pl_sandbox_write(s,
                         found ? pl_slice_of(entities[found - special]) : pl_slice_between(text, at, at + 1));
    }
    return (pl_value){.kind = PL_VALUE_STRING, .markup = true, .text = pl_sandbox_written(s, start)};
}
