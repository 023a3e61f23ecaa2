/* service.c: finds a call's method in a table of services. */
#include "coordinator/api/grpc/service.h"

/* Drops "/" and `name` from the front of a path that starts with them. */
static bool skip_segment(pl_slice *path, const char *name) {
    size_t length = strlen(name);
    if (path->size <= length || path->data[0] != '/' || memcmp(path->data + 1, name, length) != 0)
        return false;
    *path = pl_slice_between(*path, 1 + length, path->size);
    return true;
}

const pl_method *pl_method_find(const pl_service_table *table, pl_slice path, const pl_service **service) {
    for (size_t s = 0; s < table->service_count; s++) {
        const pl_service *candidate = table->services[s];
        for (size_t m = 0; m < candidate->method_count; m++) {
            const pl_method *method = &candidate->methods[m];
            pl_slice rest = path;
            if (!skip_segment(&rest, candidate->name) || !skip_segment(&rest, method->name) || rest.size > 0)
                continue;
            *service = candidate;
            return method;
        }
    }
    return NULL;
}
