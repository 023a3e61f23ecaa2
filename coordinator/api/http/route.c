/* route.c: finds a request's route, and the format of its errors, in a table of routes. */
#include "coordinator/api/http/route.h"

static bool matches(const char *pattern, pl_slice path, pl_slice *wildcard) {
    const char *star = strchr(pattern, '*');
    if (!star) return pl_slice_is(path, pattern);
    pl_slice head = {pattern, (size_t)(star - pattern)}, tail = pl_slice_of(star + 1);
    if (path.size <= head.size + tail.size || !pl_slice_starts_with(path, head) ||
        !pl_slice_ends_with(path, tail))
        return false;
    *wildcard = pl_slice_between(path, head.size, path.size - tail.size);
    return true;
}

static const pl_route *first_match(const pl_route_table *table, pl_slice path, pl_slice *wildcard) {
    for (size_t i = 0; i < table->route_count; i++)
        if (matches(table->routes[i].path, path, wildcard)) return &table->routes[i];
    return NULL;
}

static const pl_error_format *error_format_of(const pl_route_table *table, pl_slice path) {
    const pl_error_format *format = table->error_formats, *last = format + table->error_format_count - 1;
    while (format < last && !pl_slice_starts_with(path, pl_slice_of(format->path_prefix))) format++;
    return format;
}

pl_route_match pl_route_find(const pl_route_table *table, const char *method, const char *path) {
    pl_slice text = pl_slice_of(path);
    const pl_error_format *errors = error_format_of(table, text);
    pl_route_match match = {
        .wildcard = pl_slice_of(""), .write_error = errors->write, .why_absent = errors->why_absent};
    const pl_route *route = first_match(table, text, &match.wildcard);
    if (!route && pl_slice_ends_with(text, pl_slice_of("/")))
        route = first_match(table, pl_slice_between(text, 0, text.size - 1), &match.wildcard);
    if (!route) return match;
    match.allowed_method = route->method;
    if (strcmp(strcmp(method, "HEAD") == 0 ? "GET" : method, route->method) == 0) match.route = route;
    return match;
}
