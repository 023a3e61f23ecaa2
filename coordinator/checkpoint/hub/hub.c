#include "coordinator/checkpoint/hub/hub.h"

#include <string.h>

#include "common/base/log.h"
#include "common/base/size.h"
#include "coordinator/checkpoint/formats/gguf.h"
#include "coordinator/checkpoint/hub/environment.h"
#include "coordinator/checkpoint/hub/snapshot.h"
#include "coordinator/checkpoint/quantization_config.h"
#include "coordinator/checkpoint/weight_files.h"
#include "coordinator/util/json.h"
#include "coordinator/util/path.h"

#define SETTINGS_MAX_BYTES (16 * PL_MIB)
#define SNAPSHOTS "/snapshots/"

static const char *const config_files[] = {PL_HUB_CONFIG_FILE};
/* These override settings in config.json, which therefore cannot be judged without them. */
static const char *const overriding_files[] = {"generation_config.json", PL_MODELOPT_FILE};
static const char *const text_files[] = {
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "added_tokens.json",
    "special_tokens_map.json",
    "processor_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/default.jinja",
    "additional_chat_templates/tool_use.jinja",
};
/* These are large, and are read only where there is no tokenizer.json. */
static const char *const old_tokenizer_files[] = {"vocab.json", "merges.txt"};

/* One call of pl_hub_find. It goes over the model's files up to twice: in the cache, and then on the hub. */
typedef struct {
    pl_need need;
    /* The versions of tokenizer.json that a commit's tokenizer_config.json names. They are kept for the
     * second pass, since that file can be large. */
    json_t *tokenizer_versions;
    char versions_commit[PL_COMMIT_DIGITS + 1];
} lookup;

bool pl_hub_is_name(const char *text) {
    return pl_hub_name_parse(text, &(pl_hub_name){0});
}

static bool has_weights(const pl_snapshot *s) {
    for (size_t i = 0; i < PL_ENTRY_POINTS; i++)
        if (pl_snapshot_has(s, pl_entry_points[i])) return true;
    return *s->name.gguf && pl_snapshot_has(s, s->name.gguf);
}

static bool fetch_gguf(const pl_snapshot *s, pl_status *st) {
    json_t *parts = json_array();
    bool ok =
        pl_gguf_paths(s->name.gguf, parts, st) && pl_snapshot_fetch_array(s, parts, PL_REQUIRED_FILES, st);
    json_decref(parts);
    return ok;
}

/* tokenizer_config.json may name versions of tokenizer.json, of which the tokenizer later chooses one. If the
 * file is damaged, loading the tokenizer reports that. */
static bool read_tokenizer_versions(lookup *l, const pl_snapshot *s, const char *folder, pl_status *st) {
    char path[PATH_MAX];
    if (!pl_path_format(path, st, "%s/tokenizer_config.json", folder)) return false;
    json_t *settings = pl_json_read_object(path, SETTINGS_MAX_BYTES, &(pl_status){0});
    json_t *names = json_object_get(settings, "fast_tokenizer_files");
    for (size_t i = 0; i < json_array_size(names); i++) {
        const json_t *name = json_array_get(names, i);
        if (!pl_path_is_word(json_string_value(name), json_string_length(name))) names = NULL;
    }
    json_decref(l->tokenizer_versions);
    l->tokenizer_versions = json_incref(names);
    memcpy(l->versions_commit, s->commit, sizeof s->commit);
    json_decref(settings);
    return true;
}

static bool fetch_tokenizer_versions(lookup *l, const pl_snapshot *s, const char *folder, pl_status *st) {
    if (!pl_snapshot_has(s, "tokenizer_config.json")) return true;
    bool known = strcmp(l->versions_commit, s->commit) == 0;
    return (known || read_tokenizer_versions(l, s, folder, st)) &&
           pl_snapshot_fetch_array(s, l->tokenizer_versions, PL_OPTIONAL_FILES, st);
}

static bool fetch_text(lookup *l, const pl_snapshot *s, const char *folder, pl_status *st) {
    return pl_snapshot_fetch(s, text_files, PL_COUNT(text_files), PL_OPTIONAL_FILES, st) &&
           fetch_tokenizer_versions(l, s, folder, st) &&
           (pl_snapshot_has(s, "tokenizer.json") ||
            pl_snapshot_fetch(s, old_tokenizer_files, PL_COUNT(old_tokenizer_files), PL_OPTIONAL_FILES, st));
}

/* The adapter is downloaded, so that an offline start refuses the model too. The remedy is a separate folder,
 * because an adapter that was deleted from the cache would only be downloaded again. */
static bool refuse_adapter(const pl_snapshot *s, pl_status *st) {
    if (!pl_snapshot_fetch(s, pl_adapter_files, PL_ADAPTER_FILES, PL_OPTIONAL_FILES, st)) return false;
    for (size_t i = 0; i < PL_ADAPTER_FILES; i++)
        if (pl_snapshot_has(s, pl_adapter_files[i]))
            return pl_fail(st, PL_INVALID,
                           "%s has %s; " PL_MERGE_ADAPTER
                           ", or, if the weights are to be served as they are, serve the folder from "
                           "`hf download %s --exclude 'adapter_*' --local-dir FOLDER`",
                           s->name.repository, pl_adapter_files[i], s->name.repository);
    return true;
}

static bool fetch_weights(const pl_snapshot *s, const char *folder, pl_status *st) {
    if (!refuse_adapter(s, st)) return false;
    for (size_t i = 0; i < PL_ENTRY_POINTS && !has_weights(s); i++)
        if (!pl_snapshot_fetch(s, &pl_entry_points[i], 1, PL_OPTIONAL_FILES, st)) return false;
    if (!has_weights(s)) return pl_snapshot_fail_without(s, PL_ENTRY_POINTS_TEXT, st);
    pl_weight_files files;
    bool ok = pl_weight_files_list(folder, &files, st) &&
              pl_snapshot_fetch(s, files.names, files.count, PL_REQUIRED_FILES, st);
    pl_weight_files_free(&files);
    return ok;
}

/* Makes sure that the cache has every file that is needed, and fills `source`. */
static bool fetch_model(lookup *l, pl_snapshot *s, pl_source *source, pl_status *st) {
    if (!pl_snapshot_resolve(s, st) ||
        !pl_path_format(source->folder, st, "%s" SNAPSHOTS "%s", s->cache->folder, s->commit))
        return false;
    memcpy(source->commit, s->commit, sizeof source->commit);
    source->gguf = pl_snapshot_is_gguf(s);
    if (source->gguf)
        return pl_path_format(source->config_path, st, "%s/%s", source->folder, s->name.gguf) &&
               fetch_gguf(s, st);
    if (!pl_path_format(source->config_path, st, "%s/%s", source->folder, config_files[0]) ||
        !pl_snapshot_fetch(s, config_files, PL_COUNT(config_files), PL_REQUIRED_FILES, st) ||
        !pl_snapshot_fetch(s, overriding_files, PL_COUNT(overriding_files), PL_OPTIONAL_FILES, st))
        return false;
    if (l->need == PL_NEED_CONFIG) return true;
    if (!fetch_text(l, s, source->folder, st)) return false;
    if (l->need == PL_NEED_TEXT) return true;
    /* The configuration is checked first, so that a model that would be refused is not downloaded. */
    bool will_download = s->client && !has_weights(s);
    return (!will_download || pl_config_read(source, &(pl_config){0}, st)) &&
           fetch_weights(s, source->folder, st);
}

/* Decides when the cache's ref moves from the cached commit to the hub's. If the cached commit is usable, the
 * move waits for pl_source_accept, and never goes from a commit with weights to one without. So a model that
 * ran offline still does after `plan`, after a failed download, and after a broken commit is published. */
static bool propose_ref(const pl_snapshot *from, const pl_snapshot *to, pl_need need, pl_source *source,
                        pl_status *st) {
    if (strcmp(from->commit, to->commit) == 0) return true;
    source->revision = to->revision;
    /* A GGUF model always comes whole, and the older commit may hold other files of its kind. */
    bool gains_weights = need == PL_NEED_EVERYTHING && !pl_snapshot_is_gguf(to) && !has_weights(from);
    if (!*from->commit || gains_weights) return pl_hub_move_ref(source, st);
    memcpy(source->older_commit, from->commit, sizeof source->older_commit);
    source->replaces_older = need == PL_NEED_EVERYTHING || pl_snapshot_is_gguf(to) || !has_weights(from);
    return true;
}

bool pl_hub_move_ref(const pl_source *source, pl_status *st) {
    pl_hub_cache cache = {0};
    int length = (int)(strlen(source->folder) - strlen(SNAPSHOTS) - PL_COMMIT_DIGITS);
    return pl_path_format(cache.folder, st, "%.*s", length, source->folder) &&
           pl_hub_cache_write_ref(&cache, source->revision, source->commit, st);
}

static bool fetch_from_hub(lookup *l, const pl_snapshot *cached, bool has_fallback, pl_source *source,
                           pl_status *st) {
    pl_snapshot s = {.name = cached->name, .revision = cached->revision, .cache = cached->cache};
    pl_buffer token = {0};
    if (pl_hub_token_is_disabled() || pl_hub_token_read(&token, st))
        s.client = pl_hub_client_open(pl_buffer_text(&token), !has_fallback, st);
    s.has_token = token.size > 0;
    pl_buffer_free(&token);
    bool ok = s.client && fetch_model(l, &s, source, st) && propose_ref(cached, &s, l->need, source, st);
    pl_hub_client_close(s.client);
    return ok;
}

static bool find(lookup *l, const char *model, pl_snapshot *cached, bool only_plans, pl_source *source,
                 pl_status *st) {
    if (pl_hub_is_offline()) return fetch_model(l, cached, source, st);

    pl_source fallback = {0};
    bool is_cached = fetch_model(l, cached, &fallback, &(pl_status){0});
    if (pl_snapshot_is_gguf(cached) && only_plans)
        return is_cached ? fetch_model(l, cached, source, st)
                         : pl_fail(st, PL_INVALID,
                                   "%s is not in the cache, and a GGUF file is planned from its own header; "
                                   "download it with `plimsoll verify`, or plan the original model with "
                                   "--quantize",
                                   model);
    if (!is_cached) return fetch_from_hub(l, cached, false, source, st);
    pl_status update = {0};
    if (fetch_from_hub(l, cached, true, source, &update)) return true;
    pl_log(PL_WARNING, "using the cached copy of %s (commit %.8s), which could not be brought up to date: %s",
           model, cached->commit, update.text);
    *source = fallback;
    return true;
}

bool pl_hub_find(const char *model, pl_need need, const pl_source_options *options, pl_source *source,
                 pl_status *st) {
    pl_hub_cache cache;
    lookup l = {.need = need};
    pl_snapshot cached = {.revision = options->revision ? options->revision : "main", .cache = &cache};
    bool is_name = pl_hub_name_parse(model, &cached.name);
    PL_ASSERT(is_name);
    if (!pl_path_stays_inside(cached.revision))
        return pl_fail(st, PL_INVALID,
                       "\"%.200s\" is no revision; give --revision a branch, a tag or a commit",
                       cached.revision);
    bool found = pl_hub_cache_locate(cached.name.repository, options->download_dir, &cache, st) &&
                 find(&l, model, &cached, options->only_plans, source, st);
    json_decref(l.tokenizer_versions);
    return found;
}
