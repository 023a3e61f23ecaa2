#include "coordinator/util/path.h"

#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/slice.h"

bool pl_path_format(char path[PATH_MAX], pl_status *st, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int length = vsnprintf(path, PATH_MAX, format, args);
    va_end(args);
    return (length >= 0 && length < PATH_MAX) ||
           pl_fail(st, PL_INVALID, "the path that starts %.60s is too long; use a shorter one", path);
}

bool pl_path_stays_inside(const char *name) {
    for (const char *part = name;; part++) {
        size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") == length) return false;
        part += length;
        if (*part == '\0') return true;
    }
}

bool pl_path_is_word(const char *text, size_t length) {
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
    return length > 0 && length <= 128 && strspn(text, allowed) >= length && !strchr(".-", *text);
}

bool pl_path_ends_with(const char *name, const char *suffix) {
    return pl_slice_ends_with(pl_slice_of(name), pl_slice_of(suffix));
}

size_t pl_path_split_stem(const char *name, unsigned *parts) {
    static const char ending[] = "-00001-of-00003.gguf";
    size_t length = strlen(name), stem = length - strlen(ending);
    bool split = length >= strlen(ending) &&
                 fnmatch("-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].gguf", name + stem, 0) == 0;
    *parts = split ? (unsigned)strtoul(name + stem + strlen("-00001-of-"), NULL, 10) : 0;
    return split ? stem : length;
}
