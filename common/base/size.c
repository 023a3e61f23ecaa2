#include "common/base/size.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool parse_unit(const char *unit, long double *scale) {
    static const char prefixes[] = "kmgt";
    *scale = 1;
    if (*unit == '\0' || strcasecmp(unit, "b") == 0) return true;
    const char *prefix = strchr(prefixes, tolower((unsigned char)*unit));
    if (!prefix) return false;
    const char *rest = unit + 1;
    bool decimal = strcasecmp(rest, "b") == 0;
    if (!decimal && *rest != '\0' && strcasecmp(rest, "i") != 0 && strcasecmp(rest, "ib") != 0) return false;
    for (const char *p = prefixes; p <= prefix; p++) *scale *= decimal ? 1000 : 1024;
    return true;
}

bool pl_size_parse(const char *text, size_t *bytes) {
    text += strspn(text, " ");
    size_t digits = strspn(text, "0123456789.");
    char *end = NULL;
    long double number = strtold(text, &end);
    long double scale = 1;
    if (digits == 0 || end != text + digits || !parse_unit(end + strspn(end, " "), &scale)) return false;
    if (number * scale >= (long double)(SIZE_MAX / 2)) return false;
    *bytes = (size_t)(number * scale);
    return true;
}

pl_size_string pl_size_text(size_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024 && unit + 1 < PL_COUNT(units); unit++) value /= 1024;
    int decimals = 0;
    if (unit > 0) decimals = unit >= 3 ? 2 : 1;
    pl_size_string out;
    snprintf(out.text, sizeof out.text, "%.*f %s", decimals, value, units[unit]);
    return out;
}
