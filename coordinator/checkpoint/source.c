/* source.c: decides whether MODEL is a folder, a lone configuration or a name on the hub. What exists here
 * comes first. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/json.h"
#include "coordinator/checkpoint/checkpoint.h"
#include "coordinator/checkpoint/hub.h"
#include "coordinator/checkpoint/path.h"
#include "coordinator/checkpoint/weight_files.h"

static bool use_folder(const char *folder, pl_source *source, pl_status *st) {
    size_t length = strnlen(folder, PATH_MAX);
    while (length > 1 && folder[length - 1] == '/') length--;
    return pl_path_format(source->folder, st, "%.*s", (int)length, folder) &&
           pl_path_format(source->config_path, st, "%s/config.json", source->folder) &&
           (pl_file_exists(source->config_path) || pl_weight_files_fail_without(folder, "config.json", st));
}

static bool use_file(const char *path, pl_need need, pl_source *source, pl_status *st) {
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    const char *advice = pl_weight_files_advice(name);
    if (advice) return pl_fail(st, PL_INVALID, "cannot use %s; %s", path, advice);
    if (!pl_path_format(source->folder, st, "%.*s", slash ? (int)(slash - path) : 1, slash ? path : "."))
        return false;
    if (need != PL_NEED_CONFIG || pl_path_ends_with(name, ".safetensors"))
        return pl_fail(st, PL_INVALID, "%s is a file; give the model's folder instead, such as %s/", path,
                       source->folder);
    return pl_path_format(source->config_path, st, "%s/%s", source->folder, name);
}

bool pl_source_find(const char *model, pl_need need, const pl_source_options *options, pl_source *source,
                    pl_status *st) {
    const pl_source_options given = options ? *options : (pl_source_options){0};
    struct stat info;
    if (stat(model, &info) == 0) {
        if (given.revision)
            return pl_fail(st, PL_INVALID,
                           "--revision is for models on the hub, but %s is a local path; drop it", model);
        return S_ISDIR(info.st_mode) ? use_folder(model, source, st) : use_file(model, need, source, st);
    }
    int cause = errno;
    if (!pl_hub_is_name(model))
        return pl_fail(st, PL_INVALID,
                       "cannot open the model \"%.600s\": %s; give a model's folder, or a Hugging Face name "
                       "such as HuggingFaceTB/SmolLM2-135M-Instruct",
                       model, strerror(cause));
    return pl_hub_find(model, need, &given, source, st);
}
