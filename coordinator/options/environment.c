/* environment.c: matches the PLIMSOLL_ variables with flags. */
#include "coordinator/options/environment.h"

#include <stdio.h>
#include <unistd.h>

#include "coordinator/options/flag_lookup.h"
#include "coordinator/options/flag_value.h"

#define PREFIX "PLIMSOLL_"

/* Kubernetes describes a Service called plimsoll to every pod, in variables such as PLIMSOLL_PORT. */
static bool is_service_link(pl_slice name, const char *value) {
    return pl_slice_starts_with(pl_slice_of(value), pl_slice_of("tcp://")) ||
           pl_slice_starts_with(name, pl_slice_of("PORT_")) ||
           pl_slice_starts_with(name, pl_slice_of("SERVICE_"));
}

static bool apply_variable(pl_options *o, const char *entry, pl_status *st) {
    size_t name_end = strcspn(entry, "=");
    if (strncmp(entry, PREFIX, strlen(PREFIX)) != 0 || entry[name_end] != '=') return true;
    pl_slice name = pl_slice_between(pl_slice_of(entry), strlen(PREFIX), name_end);
    const char *value = entry + name_end + 1;
    if (is_service_link(name, value)) return true;
    char spelling[64];
    snprintf(spelling, sizeof spelling, "%.*s", (int)PL_MIN(name_end, sizeof spelling - 1), entry);

    const pl_flag *flag = pl_flag_find(name);
    if (flag && !(flag->commands & o->command)) return true;
    if (*value == '\0') return !flag || !flag->guards_access || pl_flag_fail_empty(spelling, st);
    if (flag) return pl_flag_set(o, flag, value, spelling, st);
    const pl_flag *nearest = pl_flag_nearest(name);
    if (nearest)
        pl_log(PL_WARNING, "%s has no effect; did you mean the variable for --%s?", spelling, nearest->name);
    return true;
}

bool pl_options_apply_environment(pl_options *o, pl_status *st) {
    for (char **entry = environ; *entry; entry++)
        if (!apply_variable(o, *entry, st)) return false;
    return true;
}
