/* parser.c: reads groups, choices, repeats and assertions, by recursive descent. A function that gives a node
 * gives NULL once it has set the status. */
#include "coordinator/grammar/regex/parser.h"

#include <ctype.h>

#include "common/base/size.h"
#include "common/base/utf8.h"

enum { MOST_DEPTH = 64, LARGE_SET_RANGES = 64, WORK_PER_NODE = 4 };
#define MOST_REPEATS ((uint32_t)INT32_MAX)

static pl_regex_node *parse_choice(pl_parser *p);

static pl_regex_node *refuse(pl_parser *p, size_t offset, const char *what, const char *why) {
    pl_parser_refuse(p, p->expanded_from == SIZE_MAX ? offset : p->expanded_from, what, why);
    return NULL;
}

/* ---- Nodes ---- */

static pl_regex_node *new_node(pl_parser *p, pl_regex_node_kind kind, size_t offset) {
    if (p->node_count == PL_MAX_TREE_NODES || !pl_speller_spend(p->speller, WORK_PER_NODE)) {
        pl_regex_refuse_size(p->status);
        return NULL;
    }
    pl_regex_node *node = &p->speller->room.nodes[p->node_count++];
    *node = (pl_regex_node){.kind = kind,
                            .offset = (uint32_t)(p->expanded_from == SIZE_MAX ? offset : p->expanded_from)};
    return node;
}

/* A node has one parent at most, so there is room for children as long as there is for nodes. */
static pl_regex_node *new_parent(pl_parser *p, pl_regex_node_kind kind, size_t offset,
                                 pl_regex_node *const *children, uint32_t count) {
    pl_regex_node *node = new_node(p, kind, offset);
    if (!node) return NULL;
    node->children = p->speller->room.children + p->child_count;
    node->count = count;
    for (uint32_t i = 0; i < count; i++) node->children[i] = children[i];
    p->child_count += count;
    return node;
}

/* For the characters in the room's `set`. */
static pl_regex_node *new_set(pl_parser *p, size_t offset) {
    pl_tree_room *room = &p->speller->room;
    pl_regex_node *node = new_node(p, PL_NODE_SET, offset);
    if (!node) return NULL;
    if (room->set.overflowed)
        return refuse(p, offset, "the class", "has too many ranges; merge some of them");
    node->count = room->set.count;
    for (uint32_t i = 0; i < p->large_count; i++) {
        node->ranges = p->large_sets[i].ranges;
        if (pl_characters_equal(p->large_sets[i], pl_set_view(&room->set))) return node;
    }
    if (node->count > PL_MAX_TREE_RANGES - p->range_count) {
        pl_regex_refuse_size(p->status);
        return NULL;
    }
    node->ranges =
        memcpy(room->ranges + p->range_count, room->set.ranges, node->count * sizeof *node->ranges);
    p->range_count += node->count;
    if (node->count >= LARGE_SET_RANGES && p->large_count < PL_COUNT(p->large_sets))
        p->large_sets[p->large_count++] = pl_node_characters(node);
    return node;
}

/* Makes one node of those that are pending from `base` on. A choice of single characters, as in (.|\n),
 * becomes one set, which is quicker to match and can be looked behind for. */
static pl_regex_node *gather(pl_parser *p, pl_regex_node_kind kind, size_t offset, uint32_t base) {
    pl_tree_room *room = &p->speller->room;
    pl_regex_node **children = room->pending + base;
    uint32_t count = p->pending_count - base;
    p->pending_count = base;
    if (count == 1) return children[0];
    bool all_sets = kind == PL_NODE_CHOICE;
    for (uint32_t i = 0; all_sets && i < count; i++) all_sets = children[i]->kind == PL_NODE_SET;
    if (!all_sets) return new_parent(p, kind, offset, children, count);
    pl_set_clear(&room->set);
    for (uint32_t i = 0; i < count && pl_speller_spend(p->speller, children[i]->count); i++)
        pl_set_add_all(&room->set, pl_node_characters(children[i]));
    return new_set(p, offset);
}

static bool push(pl_parser *p, pl_regex_node *node) {
    if (node) p->speller->room.pending[p->pending_count++] = node;
    return node;
}

/* ---- Assertions ---- */

/* Parses what the `size` bytes in hand stand for. Dialects differ on these assertions just as they do on the
 * sets in their expansions, so the reading comes out right by itself. */
static pl_regex_node *expand(pl_parser *p, size_t size, const char *expansion) {
    pl_slice text = p->text;
    size_t start = p->at;
    unsigned flags = p->flags;
    p->text = pl_slice_of(expansion);
    p->at = 0;
    p->expanded_from = start;
    p->flags &= PL_ASCII_ONLY;
    pl_regex_node *node = parse_choice(p);
    p->text = text;
    p->at = start + size;
    p->expanded_from = SIZE_MAX;
    p->flags = flags;
    return node;
}

static pl_regex_node *parse_anchor(pl_parser *p, size_t size, pl_regex_node_kind kind) {
    p->at += size;
    return new_node(p, kind, p->at - size);
}

static pl_regex_node *parse_dollar(pl_parser *p) {
    if (p->flags & PL_MULTILINE) return expand(p, 1, "(?!.)");
    /* Python's also matches before a final newline. */
    return p->reading == PL_WIDE ? expand(p, 1, "(?=\\n?\\z)") : parse_anchor(p, 1, PL_NODE_END);
}

static pl_regex_node *parse_non_boundary(pl_parser *p) {
    /* Before version 3.14, Python's does not match in an empty text. */
    return expand(p, 2,
                  p->reading == PL_WIDE ? "(?<=\\w)(?=\\w)|(?<!\\w)(?!\\w)"
                                        : "(?<=\\w)(?=\\w)|(?<!\\w)(?!\\w)(?!\\A\\z)");
}

/* ---- Groups ---- */

/* Up to and over the closing parenthesis. The flags that are set inside end there. */
static pl_regex_node *parse_group_body(pl_parser *p, size_t start, unsigned flags) {
    if (p->depth >= MOST_DEPTH) return refuse(p, start, "the group", "is nested too deeply; the limit is 64");
    unsigned outer_flags = p->flags;
    p->flags = flags;
    p->depth++;
    pl_regex_node *body = parse_choice(p);
    p->depth--;
    p->flags = outer_flags;
    if (body && !pl_skip(p, ")")) return refuse(p, start, "the group", "has no closing parenthesis");
    return body;
}

static pl_regex_node *parse_lookaround(pl_parser *p, size_t start, pl_regex_node_kind kind, bool negated) {
    pl_reading reading = p->reading;
    if (negated) p->reading = pl_opposite(reading);
    pl_regex_node *body = parse_group_body(p, start, p->flags);
    p->reading = reading;
    pl_regex_node *node = body ? new_parent(p, kind, start, &body, 1) : NULL;
    if (node) node->negated = negated;
    return node;
}

static pl_regex_node *parse_named_group(pl_parser *p, size_t start) {
    size_t name = p->at;
    for (int byte; (byte = pl_peek(p, 0)) > 0 && (isalnum(byte) || byte >= 0x80 || strchr("_$.", byte));)
        p->at++;
    if (p->at == name || !pl_skip(p, ">"))
        return refuse(p, start, "the group", "needs a name, as in (?P<name>");
    return parse_group_body(p, start, p->flags);
}

/* After "(?". It reads the likes of "im-s", and stops at any other byte. */
static unsigned read_flags(pl_parser *p) {
    static const char letters[] = "imsxauU"; /* u is the default, and U only changes which match is found. */
    static const unsigned bits[] = {
        PL_IGNORE_CASE, PL_MULTILINE, PL_DOT_ALL, PL_VERBOSE, PL_ASCII_ONLY, 0, 0};
    unsigned flags = p->flags;
    for (bool on = true;; p->at++) {
        int byte = pl_peek(p, 0);
        const char *letter = byte > 0 ? strchr(letters, byte) : NULL;
        if (byte == '-' && on)
            on = false;
        else if (!letter)
            return flags;
        else if (byte == 'u')
            flags = on ? flags & ~(unsigned)PL_ASCII_ONLY : flags | PL_ASCII_ONLY;
        else
            flags = on ? flags | bits[letter - letters] : flags & ~bits[letter - letters];
    }
}

static pl_regex_node *parse_group(pl_parser *p) {
    size_t start = p->at++;
    if (!pl_skip(p, "?")) return parse_group_body(p, start, p->flags);
    if (pl_skip(p, "=")) return parse_lookaround(p, start, PL_NODE_AHEAD, false);
    if (pl_skip(p, "!")) return parse_lookaround(p, start, PL_NODE_AHEAD, true);
    if (pl_skip(p, "<=")) return parse_lookaround(p, start, PL_NODE_BEHIND, false);
    if (pl_skip(p, "<!")) return parse_lookaround(p, start, PL_NODE_BEHIND, true);
    if (pl_skip(p, "<") || pl_skip(p, "P<")) return parse_named_group(p, start);
    if (pl_skip(p, "P="))
        return refuse(p, start, "the backreference", "cannot be enforced; write out what it may match");
    if (pl_skip(p, ">")) return refuse(p, start, "the atomic group", "is not supported; use a plain group");
    if (pl_skip(p, "("))
        return refuse(p, start, "the conditional group", "is not supported; use alternatives");
    if (pl_skip(p, "#")) return refuse(p, start, "the comment", "has no closing parenthesis");
    unsigned flags = read_flags(p);
    if (pl_skip(p, ":")) return parse_group_body(p, start, flags);
    return refuse(p, start, "the group", "has an unknown kind or flag; the flags are a, i, m, s, u and x");
}

/* ---- Sequences and choices ---- */

/* Skips comments, and white space if the flag is set. */
static void skip_blanks(pl_parser *p) {
    for (int byte; (byte = pl_peek(p, 0)) >= 0;) {
        size_t last = SIZE_MAX;
        if (byte == '(' && pl_looking_at(p, "(?#")) {
            last = pl_slice_find(p->text, p->at, pl_slice_of(")"));
        } else if (p->flags & PL_VERBOSE && byte == '#') {
            last = pl_slice_find(p->text, p->at, pl_slice_of("\n"));
            if (last == SIZE_MAX) last = p->text.size - 1;
        } else if (p->flags & PL_VERBOSE && isspace(byte)) {
            last = p->at;
        }
        if (last == SIZE_MAX) return;
        p->at = last + 1;
    }
}

/* Skips the likes of "(?i)", which holds to the end of the group that it is in. */
static bool skip_flag_setting(pl_parser *p) {
    size_t start = p->at;
    if (pl_peek(p, 0) != '(' || !pl_skip(p, "(?")) return false;
    unsigned flags = read_flags(p);
    bool is_setting = p->at > start + 2 && pl_skip(p, ")");
    if (is_setting)
        p->flags = flags;
    else
        p->at = start;
    return is_setting;
}

/* A count that is too large gives one more than MOST_REPEATS. */
static bool read_count(pl_parser *p, uint32_t *count) {
    size_t start = p->at;
    uint64_t value = 0;
    for (; pl_peek(p, 0) >= '0' && pl_peek(p, 0) <= '9'; p->at++) {
        value = value * 10 + (uint64_t)(pl_peek(p, 0) - '0');
        if (value > MOST_REPEATS) value = (uint64_t)MOST_REPEATS + 1;
    }
    if (p->at > start) *count = (uint32_t)value;
    return p->at > start;
}

/* A brace that starts no quantifier is itself, as in Python. */
static bool read_quantifier(pl_parser *p, uint32_t *min, uint32_t *max) {
    int byte = pl_peek(p, 0);
    if (byte != '*' && byte != '+' && byte != '?' && byte != '{') return false;
    size_t start = p->at++;
    *min = byte == '+';
    *max = byte == '?' ? 1 : PL_UNBOUNDED;
    if (byte != '{') return true;
    bool has_min = read_count(p, min), has_comma = pl_skip(p, ",");
    if (has_comma)
        read_count(p, max);
    else
        *max = *min;
    if ((has_min || has_comma) && pl_skip(p, "}")) return true;
    p->at = start;
    return false;
}

static pl_regex_node *parse_atom(pl_parser *p) {
    size_t start = p->at;
    uint32_t min, max;
    if (read_quantifier(p, &min, &max))
        return refuse(p, start, "the quantifier",
                      "has nothing to repeat; escape it, or put a group before it");
    switch (pl_peek(p, 0)) {
    case '(': return parse_group(p);
    case '^': return p->flags & PL_MULTILINE ? expand(p, 1, "(?<!.)") : parse_anchor(p, 1, PL_NODE_START);
    case '$': return parse_dollar(p);
    case '\\':
        if (pl_peek(p, 1) == 'A') return parse_anchor(p, 2, PL_NODE_START);
        if (pl_peek(p, 1) == 'Z' || pl_peek(p, 1) == 'z') return parse_anchor(p, 2, PL_NODE_END);
        if (pl_peek(p, 1) == 'b') return expand(p, 2, "(?<=\\w)(?!\\w)|(?<!\\w)(?=\\w)");
        if (pl_peek(p, 1) == 'B') return parse_non_boundary(p);
        break;
    default: break;
    }
    return pl_parse_characters(p) ? new_set(p, start) : NULL;
}

static pl_regex_node *parse_repeat(pl_parser *p) {
    pl_regex_node *atom = parse_atom(p);
    if (!atom) return NULL;
    skip_blanks(p);
    size_t start = p->at;
    uint32_t min, max;
    if (!read_quantifier(p, &min, &max)) return atom;
    if (min > MOST_REPEATS || (max > MOST_REPEATS && max != PL_UNBOUNDED))
        return refuse(p, start, "the quantifier", "counts beyond 2147483647");
    if (min > max) return refuse(p, start, "the quantifier", "has a minimum above its maximum");
    if (pl_skip(p, "+"))
        return refuse(p, start, "the possessive quantifier", "is not supported; leave out its +");
    pl_skip(p, "?"); /* Laziness changes which match is found, and not whether there is one. */
    pl_regex_node *node = new_parent(p, PL_NODE_REPEAT, start, &atom, 1);
    if (!node) return NULL;
    node->min = min;
    node->max = max;
    return node;
}

static pl_regex_node *parse_sequence(pl_parser *p) {
    size_t start = p->at;
    uint32_t base = p->pending_count;
    for (;;) {
        skip_blanks(p);
        int byte = pl_peek(p, 0);
        if (byte < 0 || byte == '|' || byte == ')') return gather(p, PL_NODE_SEQUENCE, start, base);
        if (!skip_flag_setting(p) && !push(p, parse_repeat(p))) return NULL;
    }
}

static pl_regex_node *parse_choice(pl_parser *p) {
    size_t start = p->at;
    uint32_t base = p->pending_count;
    do {
        if (!push(p, parse_sequence(p))) return NULL;
    } while (pl_skip(p, "|"));
    return gather(p, PL_NODE_CHOICE, start, base);
}

static bool check_pattern(pl_speller *s, pl_slice pattern, pl_status *st) {
    if (pattern.size > PL_MAX_PATTERN_BYTES)
        return pl_fail(st, PL_INVALID, "the expression has %zu bytes, and the limit is %d", pattern.size,
                       PL_MAX_PATTERN_BYTES);
    if (pl_utf8_valid_size(pattern) != pattern.size)
        return pl_fail(st, PL_INVALID, "the expression is not valid UTF-8");
    return pl_speller_spend(s, pattern.size) || pl_regex_refuse_size(st);
}

pl_regex_node *pl_regex_parse(pl_speller *s, const pl_regex *regex, pl_status *st) {
    if (!check_pattern(s, regex->pattern, st)) return NULL;
    pl_parser p = {.speller = s,
                   .regex = regex,
                   .status = st,
                   .text = regex->pattern,
                   .expanded_from = SIZE_MAX,
                   .reading = regex->reading};
    pl_regex_node *root = parse_choice(&p);
    if (root && p.at < p.text.size)
        return refuse(&p, p.at, "the parenthesis", "closes no group; write \\) for one");
    return root;
}
