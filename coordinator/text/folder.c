#include "coordinator/text/folder.h"

#include <stdio.h>

#include "common/base/size.h"

#define MAX_CONFIG_BYTES (16 * PL_MIB)

pl_folder_path pl_folder_file(const char *folder, const char *name) {
    pl_folder_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}

bool pl_is_special_token_key(const char *key) {
    return pl_slice_ends_with(pl_slice_of(key), pl_slice_of("_token"));
}

json_t *pl_folder_json(const char *folder, const char *name, pl_status *st) {
    pl_folder_path path = pl_folder_file(folder, name);
    if (pl_file_exists(path.text)) return pl_json_read_object(path.text, MAX_CONFIG_BYTES, st);
    json_t *empty = json_object();
    if (!empty) pl_fail_memory(st);
    return empty;
}

/* A special token is written as a string, or as an object with its flags and its "content". */
static bool fill_special_tokens(json_t *config, json_t *source, pl_status *st) {
    const char *key;
    json_t *value;
    json_object_foreach(source, key, value) {
        json_t *content = json_is_object(value) ? json_object_get(value, "content") : value;
        if (!pl_is_special_token_key(key) || !json_is_string(content)) continue;
        if (json_is_string(json_object_get(config, key))) continue;
        if (json_object_set(config, key, content) != 0) return pl_fail_memory(st);
    }
    return true;
}

json_t *pl_folder_tokenizer_config(const char *folder, pl_status *st) {
    json_t *config = pl_folder_json(folder, "tokenizer_config.json", st);
    json_t *map = config ? pl_folder_json(folder, "special_tokens_map.json", st) : NULL;
    bool ok = map && fill_special_tokens(config, config, st) && fill_special_tokens(config, map, st);
    json_decref(map);
    if (ok) return config;
    json_decref(config);
    return NULL;
}
