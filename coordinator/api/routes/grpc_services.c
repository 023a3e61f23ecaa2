/* grpc_services.c: the table of services. Routing, health and reflection all read it. */
#include "coordinator/api/grpc/service.h"

const pl_service *const pl_services[] = {
    &pl_plimsoll_service,   &pl_open_inference_service,   &pl_health_service,
    &pl_reflection_service, &pl_reflection_alpha_service, NULL,
};

/* Drops "/" and `name` from the front of a path that starts with them. */
static bool skip_part(pl_text *path, const char *name) {
    size_t length = strlen(name);
    if (path->size <= length || path->data[0] != '/' || memcmp(path->data + 1, name, length) != 0)
        return false;
    *path = (pl_text){path->data + 1 + length, path->size - 1 - length};
    return true;
}

const pl_method *pl_method_find(pl_text path, const pl_service **service) {
    for (const pl_service *const *s = pl_services; *s; s++) {
        for (size_t m = 0; m < (*s)->method_count; m++) {
            pl_text rest = path;
            if (!skip_part(&rest, (*s)->name) || !skip_part(&rest, (*s)->methods[m].name) || rest.size > 0)
                continue;
            *service = *s;
            return &(*s)->methods[m];
        }
    }
    return NULL;
}
