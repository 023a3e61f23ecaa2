#include "common/base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"

/* A text that was cut to fit may end in part of a character, which protobuf clients reject. */
static void drop_cut_character(char *text, size_t capacity) {
    size_t end = strlen(text);
    if (end + 1 < capacity) return;
    while (end > 0 && ((unsigned char)text[end - 1] & 0xC0U) == 0x80U) end--;
    if (end > 0 && (unsigned char)text[end - 1] >= 0xC0U) end--;
    text[end] = '\0';
}

bool pl_fail(pl_status *st, pl_code code, const char *format, ...) {
    pl_status cause = {.code = code};
    va_list args;
    va_start(args, format);
    vsnprintf(cause.text, sizeof cause.text, format, args);
    va_end(args);
    drop_cut_character(cause.text, sizeof cause.text);
    if (st->code == PL_OK) {
        *st = cause;
    } else {
        pl_log(PL_DEBUG, "after the first failure: %s", cause.text);
    }
    return false;
}

bool pl_while(pl_status *st, const char *format, ...) {
    char doing[sizeof st->text];
    va_list args;
    va_start(args, format);
    vsnprintf(doing, sizeof doing, format, args);
    va_end(args);
    size_t used = strlen(st->text);
    if (snprintf(st->text + used, sizeof st->text - used, " (while %s)", doing) > 0)
        drop_cut_character(st->text, sizeof st->text);
    return false;
}

bool pl_fail_memory(pl_status *st) {
    return pl_fail(st, PL_EXHAUSTED, "the host is out of memory; free some, or raise this process's limit");
}

int pl_exit_status(pl_code code) {
    switch (code) {
    case PL_OK: return 0;
    case PL_INVALID: return 2;
    case PL_NO_FIT: return 3;
    default: return 1;
    }
}

void pl_assert_failed(const char *condition, const char *file, int line) {
    pl_log_fatal("bug at %s:%d: expected %s", file, line, condition);
    abort();
}
