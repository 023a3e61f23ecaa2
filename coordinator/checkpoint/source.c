/* source.c: decides whether MODEL is a folder, a GGUF file, a lone configuration or a name on the hub. What
 * exists here comes first. */
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/log.h"
#include "coordinator/checkpoint/checkpoint.h"
#include "coordinator/checkpoint/formats/gguf.h"
#include "coordinator/checkpoint/hub/cache.h"
#include "coordinator/checkpoint/hub/hub.h"
#include "coordinator/checkpoint/ledger.h"
#include "coordinator/checkpoint/weight_files.h"
#include "coordinator/util/json.h"
#include "coordinator/util/path.h"

/* Of a split, only the first part describes the model. */
static bool use_gguf(const char *path, pl_source *source, pl_status *st) {
    unsigned parts = 0;
    size_t stem = pl_path_split_stem(path, &parts);
    source->gguf = true;
    return parts ? pl_path_format(source->config_path, st, PL_SPLIT_FORMAT, (int)stem, path, 1U, parts)
                 : pl_path_format(source->config_path, st, "%s", path);
}

static int is_gguf_model(const struct dirent *entry) {
    unsigned parts = 0;
    size_t stem = pl_path_split_stem(entry->d_name, &parts);
    return pl_path_ends_with(entry->d_name, ".gguf") && entry->d_name[0] != '.' &&
           (!parts || strncmp(entry->d_name + stem, "-00001", 6) == 0);
}

/* Leaves `source` as it is if the folder has no GGUF file. */
static bool look_for_gguf(pl_source *source, pl_status *st) {
    struct dirent **found = NULL;
    int count = scandir(source->folder, &found, is_gguf_model, alphasort);
    char path[PATH_MAX];
    bool ok =
        count <= 0 || (pl_path_format(path, st, "%s/%s", source->folder, found[0]->d_name) &&
                       (count == 1 ? use_gguf(path, source, st)
                                   : pl_fail(st, PL_INVALID, "%s has %d GGUF models; name one, such as %s",
                                             source->folder, count, path)));
    while (count > 0) free(found[--count]);
    free(found);
    return ok;
}

static bool use_folder(const char *folder, pl_source *source, pl_status *st) {
    size_t length = strnlen(folder, PATH_MAX);
    while (length > 1 && folder[length - 1] == '/') length--;
    if (!pl_path_format(source->folder, st, "%.*s", (int)length, folder) ||
        !pl_path_format(source->config_path, st, "%s/config.json", source->folder))
        return false;
    if (!pl_weight_files_entry_point(source->folder) && !look_for_gguf(source, st)) return false;
    return source->gguf || pl_file_exists(source->config_path) ||
           pl_weight_files_fail_without(folder, "config.json", st);
}

static bool use_file(const char *path, pl_need need, pl_source *source, pl_status *st) {
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    if (!pl_path_format(source->folder, st, "%.*s", slash ? (int)(slash - path) : 1, slash ? path : "."))
        return false;
    if (pl_path_ends_with(name, ".gguf") || pl_is_gguf(path)) return use_gguf(path, source, st);
    const char *remedy = pl_weight_files_remedy(name);
    if (remedy) return pl_fail(st, PL_INVALID, "cannot use %s; %s", path, remedy);
    if (need != PL_NEED_CONFIG || pl_path_ends_with(name, ".safetensors") || pl_path_ends_with(name, ".bin"))
        return pl_fail(st, PL_INVALID, "%s is a file; give the model's folder instead, such as %s/", path,
                       source->folder);
    source->origin = PL_LONE_CONFIG;
    return pl_path_format(source->config_path, st, "%s/%s", source->folder, name);
}

/* A folder that huggingface_hub has fetched is often given by its path, models--NAME/snapshots/COMMIT. */
static void find_commit_in_path(pl_source *source) {
    char path[PATH_MAX];
    char *snapshots = realpath(source->folder, path) ? strstr(path, "/snapshots/") : NULL;
    if (!snapshots || !strstr(path, "/models--")) return;
    char *name = snapshots + strlen("/snapshots/");
    name[strcspn(name, "/")] = '\0';
    if (pl_hub_is_commit(name)) memcpy(source->commit, name, sizeof source->commit);
}

static bool find(const char *model, pl_need need, const pl_source_options *options, pl_source *source,
                 pl_status *st) {
    const pl_source_options given = options ? *options : (pl_source_options){0};
    *source = (pl_source){.origin = PL_LOCAL_MODEL};
    struct stat info;
    if (stat(model, &info) == 0) {
        if (given.revision)
            return pl_fail(st, PL_INVALID,
                           "--revision is for models on the hub, but %s is a local path; drop it", model);
        bool usable =
            S_ISDIR(info.st_mode) ? use_folder(model, source, st) : use_file(model, need, source, st);
        if (usable) find_commit_in_path(source);
        return usable;
    }
    int cause = errno;
    if (!pl_hub_is_name(model))
        return pl_fail(st, PL_INVALID,
                       "cannot open the model \"%.600s\": %s; give a model's folder, a GGUF file, or a "
                       "Hugging Face name "
                       "such as HuggingFaceTB/SmolLM2-135M-Instruct",
                       model, strerror(cause));
    bool found = pl_hub_find(model, need, &given, source, st);
    source->origin = PL_HUB_MODEL;
    return found;
}

/* Refs, tokens and unfinished downloads are not the model's files, and may change. */
bool pl_source_find(const char *model, pl_need need, const pl_source_options *options, pl_source *source,
                    pl_status *st) {
    pl_ledger *ledger = pl_ledger_use(NULL);
    bool found = find(model, need, options, source, st);
    pl_ledger_use(ledger);
    return found;
}

void pl_source_accept(pl_source *source) {
    pl_status failure = {0};
    if (source->replaces_older && !pl_hub_move_ref(source, &failure))
        pl_log(PL_WARNING, "a start without the hub will still use commit %s: %s", source->older_commit,
               failure.text);
    source->replaces_older = false;
    *source->older_commit = '\0';
}

bool pl_source_has_weights(const pl_source *source) {
    return source->gguf || (pl_path_ends_with(source->config_path, "/config.json") &&
                            pl_weight_files_all_here(source->folder));
}

bool pl_source_weights_at_hand(const pl_source *source) {
    if (source->origin == PL_LOCAL_MODEL) return source->gguf || pl_weight_files_any_here(source->folder);
    return source->origin == PL_HUB_MODEL && pl_source_has_weights(source);
}
