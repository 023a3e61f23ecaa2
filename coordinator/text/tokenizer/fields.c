#include "coordinator/text/tokenizer/fields.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/base/utf8.h"

bool pl_each_step(const json_t *section, const char *list_key, pl_step_reader *read, void *context,
                  pl_status *st) {
    if (!section || json_is_null(section)) return true;
    if (!pl_step_is(section, "Sequence")) return read(context, section, st);
    const json_t *steps = json_object_get(section, list_key);
    if (!json_is_array(steps)) return pl_damaged(st, "a Sequence has no list of \"%s\"", list_key);
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (!pl_each_step(json_array_get(steps, i), list_key, read, context, st)) return false;
    return true;
}

static void refuse(pl_status *st, const char *remedy, const char *format, va_list args) {
    char subject[400];
    vsnprintf(subject, sizeof subject, format, args);
    pl_fail(st, PL_INVALID, "%.*s%s", (int)pl_utf8_valid_size(pl_slice_of(subject)), subject, remedy);
}

bool pl_unsupported(pl_status *st, const char *format, ...) {
    va_list args;
    va_start(args, format);
    refuse(st, " is not supported; to serve token ids only, use a folder without tokenizer files", format,
           args);
    va_end(args);
    return false;
}

bool pl_damaged(pl_status *st, const char *format, ...) {
    va_list args;
    va_start(args, format);
    refuse(st, "; download the file again", format, args);
    va_end(args);
    return false;
}

bool pl_read_metaspace(const json_t *step, pl_slice *mark, pl_prepend *prepend, pl_status *st) {
    *mark = pl_field_text(step, "replacement");
    if (pl_utf8_count(*mark) != 1) return pl_damaged(st, "Metaspace's replacement is not one character");
    pl_slice scheme = pl_field_text(step, "prepend_scheme");
    if (pl_slice_is(scheme, "never") || !pl_field_flag(step, "add_prefix_space", true))
        *prepend = PL_PREPEND_NEVER;
    else if (pl_slice_is(scheme, "first"))
        *prepend = PL_PREPEND_FIRST;
    else if (pl_slice_is(scheme, "always") || scheme.size == 0)
        *prepend = PL_PREPEND_ALWAYS;
    else
        return pl_unsupported(st, "the prepend_scheme \"%s\"", scheme.data);
    return true;
}

bool pl_read_replace(const json_t *step, pl_slice *from, pl_slice *to, pl_status *st) {
    *from = pl_field_text(json_object_get(step, "pattern"), "String");
    *to = pl_field_text(step, "content");
    return from->size > 0 || pl_unsupported(st, "a Replace step whose pattern is not a plain string");
}

void pl_append_replaced(pl_buffer *out, pl_slice text, pl_slice from, pl_slice to) {
    size_t at = 0;
    for (size_t found; (found = pl_slice_find(text, at, from)) != SIZE_MAX; at = found + from.size) {
        pl_buffer_append_slice(out, pl_slice_between(text, at, found));
        pl_buffer_append_slice(out, to);
    }
    pl_buffer_append_slice(out, pl_slice_between(text, at, text.size));
}
