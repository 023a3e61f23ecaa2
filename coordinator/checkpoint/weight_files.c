#include "coordinator/checkpoint/weight_files.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/size.h"
#include "coordinator/util/json.h"
#include "coordinator/util/path.h"

#define INDEX_MAX_BYTES (64 * PL_MIB)
#define ONE_SHARD "that is one shard, so give the model's folder, with every shard and their index"

const char *const pl_entry_points[PL_ENTRY_POINTS] = {"model.safetensors", "model.safetensors.index.json",
                                                      "pytorch_model.bin", "pytorch_model.bin.index.json"};

const char *const pl_adapter_files[PL_ADAPTER_FILES] = {"adapter_model.safetensors", "adapter_model.bin"};

/* Weights that cannot be read. If a folder has several kinds, the message names the first in this list. */
static const struct {
    const char *pattern, *remedy;
} other_weights[] = {
    {"adapter_model.*", PL_MERGE_ADAPTER},
    {"*.pth", "Meta's own format is not supported, so use the model's Hugging Face checkpoint"},
    {"consolidated*.safetensors",
     "Mistral's own format is not supported, so use the model's Hugging Face checkpoint"},
    {"*-of-*.safetensors", ONE_SHARD},
    {"*-of-*.bin", ONE_SHARD},
    {"config.pbtxt", "that is Triton's, so give the Hugging Face model that it serves"},
};

static size_t other_kind(const char *name) {
    size_t kind = 0;
    while (kind < PL_COUNT(other_weights) && fnmatch(other_weights[kind].pattern, name, 0) != 0) kind++;
    return kind;
}

const char *pl_weight_files_remedy(const char *name) {
    size_t kind = other_kind(name);
    return kind < PL_COUNT(other_weights) ? other_weights[kind].remedy : NULL;
}

static bool find_other_weights(const char *folder, char found[NAME_MAX + 1]) {
    *found = '\0';
    DIR *dir = opendir(folder);
    for (const struct dirent *entry = NULL; dir && (entry = readdir(dir));)
        if (other_kind(entry->d_name) < other_kind(found)) snprintf(found, NAME_MAX + 1, "%s", entry->d_name);
    if (dir) closedir(dir);
    return *found != '\0';
}

bool pl_weight_files_fail_without(const char *folder, const char *missing, pl_status *st) {
    char found[NAME_MAX + 1];
    if (!pl_weight_files_entry_point(folder) && find_other_weights(folder, found))
        return pl_fail(st, PL_INVALID, "%s has no %s, but has %s; %s", folder, missing, found,
                       pl_weight_files_remedy(found));
    return pl_fail(st, PL_INVALID, "%s has no %s; check that it is the model's own folder, and complete",
                   folder, missing);
}

static int compare_names(const void *left, const void *right) {
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static void sort_distinct(pl_weight_files *files) {
    qsort(files->names, files->count, sizeof *files->names, compare_names);
    size_t kept = 0;
    for (size_t i = 0; i < files->count; i++)
        if (kept == 0 || strcmp(files->names[i], files->names[kept - 1]) != 0)
            files->names[kept++] = files->names[i];
    files->count = kept;
}

static bool read_index(const char *path, pl_weight_files *files, pl_status *st) {
    json_t *root = pl_json_read_object(path, INDEX_MAX_BYTES, st);
    if (!root) return false;
    files->weight_map = json_incref(json_object_get(root, "weight_map"));
    json_decref(root);
    size_t tensors = json_object_size(files->weight_map);
    if (tensors == 0) return pl_fail(st, PL_INVALID, "%s has no \"weight_map\"; download it again", path);
    files->names = calloc(tensors, sizeof *files->names);
    if (!files->names) return pl_fail_memory(st);

    const char *tensor = NULL;
    json_t *file = NULL;
    json_object_foreach(files->weight_map, tensor, file) {
        const char *name = json_string_value(file);
        if (!name || strlen(name) != json_string_length(file))
            return pl_fail(st, PL_INVALID, "%s names no file for tensor %.200s; download it again", path,
                           tensor);
        if (!pl_path_stays_inside(name))
            return pl_fail(st, PL_INVALID,
                           "%s points outside its folder, to \"%.200s\"; name files by plain paths within it",
                           path, name);
        files->names[files->count++] = name;
    }
    sort_distinct(files);
    return true;
}

static bool has_file(const char *folder, const char *name) {
    char path[PATH_MAX];
    return pl_path_format(path, &(pl_status){0}, "%s/%s", folder, name) && pl_file_exists(path);
}

bool pl_refuse_adapter(const char *folder, pl_status *st) {
    for (size_t i = 0; i < PL_ADAPTER_FILES; i++)
        if (has_file(folder, pl_adapter_files[i]))
            return pl_fail(st, PL_INVALID,
                           "%s has %s beside its weights; " PL_MERGE_ADAPTER
                           ", or move it away if the weights are to be served as they are",
                           folder, pl_adapter_files[i]);
    return true;
}

const char *pl_weight_files_entry_point(const char *folder) {
    for (size_t i = 0; i < PL_ENTRY_POINTS; i++)
        if (has_file(folder, pl_entry_points[i])) return pl_entry_points[i];
    return NULL;
}

bool pl_weight_files_list(const char *folder, pl_weight_files *files, pl_status *st) {
    *files = (pl_weight_files){.entry_point = pl_weight_files_entry_point(folder)};
    if (!files->entry_point) return pl_weight_files_fail_without(folder, PL_ENTRY_POINTS_TEXT, st);
    char path[PATH_MAX];
    if (pl_path_ends_with(files->entry_point, ".json"))
        return pl_path_format(path, st, "%s/%s", folder, files->entry_point) && read_index(path, files, st);
    files->names = calloc(1, sizeof *files->names);
    if (!files->names) return pl_fail_memory(st);
    files->names[files->count++] = files->entry_point;
    return true;
}

bool pl_weight_files_all_here(const char *folder) {
    pl_weight_files files;
    bool all = pl_weight_files_list(folder, &files, &(pl_status){0});
    for (size_t i = 0; all && i < files.count; i++) all = has_file(folder, files.names[i]);
    pl_weight_files_free(&files);
    return all;
}

bool pl_weight_files_any_here(const char *folder) {
    char found[NAME_MAX + 1];
    return pl_weight_files_entry_point(folder) || find_other_weights(folder, found);
}

void pl_weight_files_free(pl_weight_files *files) {
    free(files->names);
    json_decref(files->weight_map);
    *files = (pl_weight_files){0};
}
