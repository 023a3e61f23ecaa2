#include "coordinator/text/folder.h"

#include <stdio.h>

#include "common/base/size.h"

#define MAX_CONFIG_BYTES (16 * PL_MIB)

pl_folder_path pl_folder_file(const char *folder, const char *name) {
    pl_folder_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}

json_t *pl_folder_json(const char *folder, const char *name, pl_status *st) {
    pl_folder_path path = pl_folder_file(folder, name);
    if (pl_file_exists(path.text)) return pl_json_read_object(path.text, MAX_CONFIG_BYTES, st);
    json_t *empty = json_object();
    if (!empty) pl_fail_memory(st);
    return empty;
}
