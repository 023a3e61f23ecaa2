/* globals.c: the global functions: Jinja's, and the two that transformers adds. */
#include <time.h>

#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/jinja/print.h"

#define MAX_RANGE 100000 /* as in Jinja's sandbox */
#define STEPS_PER_CLOCK_READING 256

static pl_value range(pl_sandbox *s, const pl_invocation *c) {
    bool has_start = c->args[1].kind != PL_VALUE_ABSENT;
    int64_t start = has_start ? pl_value_need_integer(s, c->args[0]) : 0;
    int64_t stop = pl_value_need_integer(s, c->args[has_start]);
    int64_t step = c->args[2].kind != PL_VALUE_ABSENT ? pl_value_need_integer(s, c->args[2]) : 1;
    if (step == 0) pl_sandbox_fail(s, "a range's step is 0");
    /* Unsigned arithmetic wraps, so it is exact for any two ends. */
    uint64_t first = (uint64_t)start, stride = (uint64_t)step, distance = (uint64_t)stop - first, count = 0;
    if (step > 0 && stop > start) count = (distance - 1) / stride + 1;
    if (step < 0 && stop < start) count = (-distance - 1) / -stride + 1;
    if (count > MAX_RANGE) pl_sandbox_fail(s, "a range has over %d items", MAX_RANGE);
    pl_value_list list = pl_value_reserve(s, count);
    /* A range with a trusted start and step only counts, as loop.index does, so its items are trusted. */
    bool counts = (!has_start || c->args[0].trusted) && (step == 1 || c->args[2].trusted);
    for (; list.count < count; list.count++) {
        list.items[list.count] = pl_value_integer((int64_t)(first + list.count * stride));
        list.items[list.count].trusted = counts;
    }
    return pl_value_sequence(s, PL_VALUE_RANGE, list);
}

static pl_value dict(pl_sandbox *s, const pl_invocation *c) {
    if (c->positional.count > 1) pl_sandbox_fail(s, "only one argument may be without a name");
    pl_value source = c->positional.count ? c->positional.items[0] : (pl_value){.kind = PL_VALUE_DICT};
    if (source.kind == PL_VALUE_UNDEFINED) pl_value_reject(s, source, "a dict");
    pl_value_list pairs =
        source.kind == PL_VALUE_DICT ? pl_value_tuples(s, source.dict) : pl_value_iterate(s, source);
    pl_value_dict made = {.pairs = pl_sandbox_take(s, pairs.count + c->named.count, sizeof(pl_value_pair))};
    for (size_t i = 0; i < pairs.count; i++) {
        pl_value_list pair = pl_value_iterate(s, pairs.items[i]);
        if (pair.count != 2) pl_value_reject(s, pairs.items[i], "a pair");
        pl_value_put(s, &made, pair.items[0], pair.items[1]);
    }
    for (size_t i = 0; i < c->named.count; i++)
        pl_value_put(s, &made, c->named.pairs[i].key, c->named.pairs[i].value);
    return (pl_value){.kind = PL_VALUE_DICT, .dict = made};
}

static pl_value make_namespace(pl_sandbox *s, const pl_invocation *c) {
    pl_value_dict *attributes = pl_sandbox_take(s, 1, sizeof *attributes);
    *attributes = dict(s, c).dict;
    return (pl_value){.kind = PL_VALUE_NAMESPACE, .attributes = attributes};
}

static pl_value raise_exception(pl_sandbox *s, const pl_invocation *c) {
    pl_slice message = pl_value_str(s, c->args[0]);
    pl_sandbox_stop(s, PL_INVALID, "the chat template rejects the conversation: %.*s", PL_EXCERPT(message));
}

/* Python's datetime.now() has no time zone, so %z and %Z are empty. */
static pl_value strftime_now(pl_sandbox *s, const pl_invocation *c) {
    pl_slice format = pl_value_need_string(s, c->args[0]);
    pl_sandbox_spend(s, STEPS_PER_CLOCK_READING);
    time_t seconds = time(NULL);
    struct tm now;
    if (!localtime_r(&seconds, &now)) pl_sandbox_fail(s, "the system's clock is out of range");
    size_t start = s->text_end;
    for (size_t at = 0; at < format.size;) {
        if (format.data[at] != '%') {
            pl_sandbox_write(s, (pl_slice){format.data + at++, 1});
            continue;
        }
        pl_slice rest = pl_slice_between(format, at, format.size);
        char directive[4] = {0}, text[128];
        size_t size = pl_slice_starts_with(rest, pl_slice_of("%-")) ? 3 : 2;
        memcpy(directive, rest.data, PL_MIN(size, rest.size));
        char letter = directive[size - 1];
        if (letter == '\0' || !strchr("aAbBcCdDeFgGhHIjklmMnpPrRStTuUVwWxXyYzZ%", letter))
            pl_sandbox_fail(s, "the time format at \"%.*s\" is not supported", PL_EXCERPT(rest));
        if (letter != 'z' && letter != 'Z')
            pl_sandbox_write(s, (pl_slice){text, strftime(text, sizeof text, directive, &now)});
        at += size;
    }
    return pl_value_string(pl_sandbox_written(s, start));
}

static pl_value refuse(pl_sandbox *s, const pl_invocation *c) {
    (void)c;
    pl_sandbox_fail(s, "cycler, joiner and lipsum are not supported");
}

const pl_builtin *pl_builtin_global(pl_slice name) {
    static const pl_builtin globals[] = {
        {.name = "range", .run = range, .parameters = "start stop step"},
        {.name = "dict", .run = dict},
        {.name = "namespace", .run = make_namespace},
        {.name = "raise_exception", .run = raise_exception, .parameters = "message"},
        {.name = "strftime_now", .run = strftime_now, .parameters = "format"},
        {.name = "cycler", .run = refuse},
        {.name = "joiner", .run = refuse},
        {.name = "lipsum", .run = refuse},
    };
    return pl_builtin_in(globals, PL_COUNT(globals), name);
}
