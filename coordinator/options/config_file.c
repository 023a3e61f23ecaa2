/* config_file.c: reads --config, which is the flat YAML that vLLM's takes: `key: value` lines, comments,
 * quoted values, and lists written as `[a, b]` or as `- a` lines. Anything else is refused with its line
 * number. Values are cut out of the text in place. */
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "common/base/size.h"
#include "coordinator/options/option_table.h"
#include "coordinator/util/small_file.h"

#define SPACES " \t"

typedef struct {
    pl_options *options;
    pl_options elsewhere;    /* takes the options of other commands, which are checked and then dropped */
    const pl_option *open;   /* the latest key, while items may follow it */
    const pl_option *latest; /* even once they may not */
    char key[64];
    uint32_t items;
    size_t line, key_line;
    pl_buffer joined; /* the items so far, with commas */
    pl_status *st;
} reader;

static bool at_end(const char *at) {
    at += strspn(at, SPACES);
    return *at == '\0' || *at == '#';
}

static char *cut_quoted(char **cursor, pl_status *st) {
    static const char escapes[] = "\\\"/nt", meanings[] = "\\\"/\n\t";
    char quote = **cursor, *value = *cursor, *to = value, *at = value + 1;
    for (; *at && (*at != quote || (quote == '\'' && at[1] == quote)); at++) {
        const char *escape = quote == '"' && *at == '\\' && at[1] ? strchr(escapes, at[1]) : NULL;
        if (quote == '"' && *at == '\\' && !escape) {
            pl_fail(st, PL_INVALID, "this escape is not supported; put the value in single quotes");
            return NULL;
        }
        if (escape || *at == quote) at++;
        *to++ = *(escape ? &meanings[escape - escapes] : at);
    }
    if (*at == '\0') {
        pl_fail(st, PL_INVALID, "a quote is not closed on its line");
        return NULL;
    }
    *to = '\0';
    *cursor = at + 1 + strspn(at + 1, SPACES);
    return value;
}

/* Cuts out the value at the cursor. `ender` gets the character that follows it, which the cursor passes. */
static char *cut_value(char **cursor, const char *enders, char *ender, bool *quoted, pl_status *st) {
    char *value = *cursor + strspn(*cursor, SPACES), *at = value;
    *quoted = *at == '"' || *at == '\'';
    if (*quoted) {
        if (!cut_quoted(&at, st)) return NULL;
    } else if (*at && strchr("{[&*!|>", *at)) {
        pl_fail(st, PL_INVALID,
                "only plain values and lists are supported; quote a value that starts with %c", *at);
        return NULL;
    }
    while (!*quoted && *at && !strchr(enders, *at) &&
           !(*at == '#' && (at == value || strchr(SPACES, at[-1]))))
        at++;
    *ender = *at;
    *cursor = at + (*at != '\0');
    while (!*quoted && at > value && strchr(SPACES, at[-1])) at--;
    *at = '\0';
    return value;
}

static bool set(reader *r, const char *value) {
    const pl_option *option = r->open;
    pl_options *to = option->commands & r->options->command ? r->options : &r->elsewhere;
    bool more = r->items++ > 0;
    if (option->kind == PL_BYTES_LIST || option->kind == PL_INDEX_LIST) {
        pl_buffer_printf(&r->joined, "%s%s", more ? "," : "", value);
        if (r->joined.failed) return pl_fail_memory(r->st);
        value = pl_buffer_text(&r->joined);
    } else if (more && option->kind != PL_NAMES) {
        return pl_fail(r->st, PL_INVALID, "%s takes one value, not a list", r->key);
    }
    return pl_option_set(to, option, value, more, r->key, r->st);
}

static bool read_scalar(reader *r, char *at) {
    char ender = 0;
    bool quoted = false;
    const char *value = cut_value(&at, "", &ender, &quoted, r->st);
    if (!value) return false;
    if (ender != '\0' && ender != '#')
        return pl_fail(r->st, PL_INVALID, "something follows the closing quote");
    bool null = !quoted && (strcasecmp(value, "null") == 0 || strcmp(value, "~") == 0);
    return null || set(r, value);
}

static bool read_bracketed_list(reader *r, char *at) {
    for (char ender = ','; ender != ']';) {
        bool quoted = false;
        const char *value = cut_value(&at, ",]", &ender, &quoted, r->st);
        if (!value) return false;
        if (ender != ',' && ender != ']')
            return pl_fail(r->st, PL_INVALID, "a list is not closed on its line");
        if ((*value || quoted || ender == ',') && !set(r, value)) return false;
    }
    return at_end(at) || pl_fail(r->st, PL_INVALID, "something follows the list");
}

/* A template that had no key to fill in leaves `api-key:` or `api-key: []` behind. */
static bool check_latest(reader *r) {
    if (!r->latest || !r->latest->guards || !(r->latest->commands & r->options->command) || r->items > 0)
        return true;
    r->line = r->key_line;
    return pl_option_fail_empty(r->key, r->st);
}

static bool read_line(reader *r, char *at) {
    at += strspn(at, SPACES);
    if (at_end(at) || ((strncmp(at, "---", 3) == 0 || strncmp(at, "...", 3) == 0) && at_end(at + 3)))
        return true;
    if (at[0] == '-' && at[1] && strchr(SPACES, at[1]))
        return r->open ? read_scalar(r, at + 1)
                       : pl_fail(r->st, PL_INVALID, "a list's item follows no `key:` line");

    char ender = 0;
    bool quoted = false;
    const char *key = *at == '{' ? "" : cut_value(&at, ":", &ender, &quoted, r->st);
    if (!key) return false;
    if (ender != ':') return pl_fail(r->st, PL_INVALID, "expected `key: value`, as in `max-model-len: 4096`");
    if (!check_latest(r)) return false;
    snprintf(r->key, sizeof r->key, "'%.60s'", key);
    key += strspn(key, "-");
    r->open = pl_option_find(key, strlen(key));
    r->items = 0;
    pl_buffer_truncate(&r->joined, 0);
    if (!r->open) return pl_option_fail_unknown(key, strlen(key), r->key, r->latest, r->st);
    r->latest = r->open;
    r->key_line = r->line;
    if (r->open->offset == offsetof(pl_options, config))
        return pl_fail(r->st, PL_INVALID, "one file cannot name another; join the two");
    if (at_end(at)) return true;

    at += strspn(at, SPACES);
    bool read = *at == '[' ? read_bracketed_list(r, at + 1) : read_scalar(r, at);
    r->open = NULL;
    return read;
}

bool pl_options_apply_file(pl_options *o, const char *path, pl_status *st) {
    if (!pl_file_read_text(path, PL_MIB, &o->config_text, st)) return pl_while(st, "reading --config");
    if (strlen(pl_buffer_text(&o->config_text)) != o->config_text.size)
        return pl_fail(st, PL_INVALID, "%s is not text; save it as UTF-8", path);
    pl_status cause = {0};
    reader r = {.options = o, .st = &cause};
    for (char *next = o->config_text.data; next && *next && cause.code == PL_OK;) {
        r.line++;
        char *line = next, *end = line + strcspn(line, "\r\n");
        next = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';
        read_line(&r, line);
    }
    if (cause.code == PL_OK) check_latest(&r);
    pl_buffer_free(&r.joined);
    return cause.code == PL_OK || pl_fail(st, cause.code, "%s, line %zu: %s", path, r.line, cause.text);
}
