#include "coordinator/checkpoint/hub/hub.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/size.h"
#include "coordinator/checkpoint/gguf.h"
#include "coordinator/checkpoint/hub/http.h"
#include "coordinator/checkpoint/hub/hub_cache.h"
#include "coordinator/checkpoint/hub/hub_name.h"
#include "coordinator/checkpoint/weight_files.h"
#include "coordinator/util/json.h"
#include "coordinator/util/path.h"

#define SETTINGS_MAX_BYTES (16 * PL_MIB)
#define SNAPSHOTS "/snapshots/"
#define QUIET_BYTES PL_MIB /* a smaller download is not worth a line */

static const char *const config_files[] = {"config.json"};
/* This overrides settings in config.json, which therefore cannot be judged without it. */
static const char *const generation_files[] = {"generation_config.json"};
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

/* What a commit's tokenizer_config.json names, kept from one pass to the next since that file can be large.
 */
typedef struct {
    char commit[PL_COMMIT_DIGITS + 1];
    json_t *names;
} tokenizer_versions;

/* One pass over a model's files: in the cache alone, or with the hub. */
typedef struct {
    pl_hub_name name;
    const char *revision;
    const pl_hub_cache *cache;
    tokenizer_versions *versions;
    pl_http *http; /* NULL: the cache alone */
    bool has_token;
    char commit[PL_COMMIT_DIGITS + 1];
} visit;

typedef struct {
    const char *name;
    pl_http_reply reply;
    size_t held_bytes;
} download;

bool pl_hub_is_name(const char *text) {
    return pl_hub_name_parse(text, &(pl_hub_name){0});
}

static bool is_gguf(const visit *v) {
    return v->name.tag || *v->name.gguf;
}

static bool has(const visit *v, const char *name) {
    return pl_hub_cache_look_up(v->cache, v->commit, name) == PL_CACHED_PRESENT;
}

static const char *offline_variable(void) {
    return pl_http_variable("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
}

static bool withholds_token(void) {
    return pl_http_is_on(pl_http_variable("HF_HUB_DISABLE_IMPLICIT_TOKEN"));
}

static bool fail_without(const visit *v, const char *name, pl_status *st) {
    if (!v->http)
        return pl_fail(
            st, PL_INVALID,
            "%s is not a folder here, and the cache (%s) lacks its %s at revision %s; check the name, or "
            "unset %s to download it",
            v->name.repository, v->cache->folder, name, v->revision, offline_variable());
    return pl_fail(st, PL_INVALID, "%s on %s has no %s; %s", v->name.repository, pl_http_host(v->http), name,
                   is_gguf(v)
                       ? "check the file's name"
                       : "if it holds GGUF files, name one, as in OWNER/NAME:Q4_K_M or OWNER/NAME/FILE.gguf");
}

static bool is_code(const pl_http_reply *reply, const char *code) {
    return strcmp(reply->error_code, code) == 0;
}

/* The hub answers alike for a model that is private and one that does not exist. */
static bool fail_refused(const visit *v, const char *name, const pl_http_reply *reply, pl_status *st) {
    const char *host = pl_http_host(v->http);
    const char *token = v->has_token
                            ? "check that your token (HF_TOKEN, or from `hf auth login`) is valid for it"
                            : "set HF_TOKEN to your access token";
    if (withholds_token()) token = "unset HF_HUB_DISABLE_IMPLICIT_TOKEN, so that your token is sent";
    if (is_code(reply, "EntryNotFound")) return fail_without(v, name, st);
    if (is_code(reply, "GatedRepo"))
        return pl_fail(st, PL_INVALID, "%s is gated; accept its terms at %s/%s, and %s", v->name.repository,
                       host, v->name.repository, token);
    if (is_code(reply, "RevisionNotFound"))
        return pl_fail(st, PL_INVALID,
                       "%s has no revision \"%s\"; give --revision a branch, a tag or a commit",
                       v->name.repository, v->revision);
    if (reply->status == 401 || reply->status == 403 || reply->status == 404)
        return pl_fail(
            st, PL_INVALID,
            "%s is neither a folder here nor a model that %s offers at revision %s (HTTP status %ld for "
            "%s); check the spelling, and if it is private, %s",
            v->name.repository, host, v->revision, reply->status, name, token);
    return pl_fail(st, PL_IO, "%s answered with HTTP status %ld for %s; check HF_ENDPOINT and any proxy",
                   host, reply->status, name);
}

static bool check_reply(const visit *v, const char *name, const pl_http_reply *reply, pl_status *st) {
    if (reply->status != 200) return fail_refused(v, name, reply, st);
    return (pl_hub_is_commit(reply->commit) && pl_path_is_word(reply->etag, strlen(reply->etag)) &&
            reply->bytes != SIZE_MAX) ||
           pl_fail(
               st, PL_IO,
               "%s gave no valid commit, ETag or size for %s, as a Hugging Face hub would; check HF_ENDPOINT "
               "and any proxy",
               pl_http_host(v->http), name);
}

/* The hub's list of a revision's files also names its commit. */
static json_t *list_on_hub(visit *v, pl_status *st) {
    static const char what[] = "its list of files";
    pl_http_reply reply;
    pl_buffer text = {0};
    json_t *model = NULL, *files = NULL;
    if (pl_http_list(v->http, v->name.repository, v->revision, &text, &reply, st) &&
        (reply.status == 200 || fail_refused(v, what, &reply, st)))
        model = pl_json_parse_object(text.data, text.size, what, &(pl_status){0});
    const char *commit = json_string_value(json_object_get(model, "sha"));
    if (commit && pl_hub_is_commit(commit)) {
        memcpy(v->commit, commit, sizeof v->commit);
        const json_t *entries = json_object_get(model, "siblings");
        files = json_array();
        for (size_t i = 0; i < json_array_size(entries); i++) {
            json_t *path = json_object_get(json_array_get(entries, i), "rfilename");
            if (path) pl_json_append(&files, json_incref(path));
        }
        if (!files) pl_fail_memory(st);
    } else if (st->code == PL_OK) {
        pl_fail(
            st, PL_IO,
            "%s did not list the files of %s, as a Hugging Face hub would; name the file, as in %s/FILE.gguf",
            pl_http_host(v->http), v->name.repository, v->name.repository);
    }
    json_decref(model);
    pl_buffer_free(&text);
    return files;
}

static bool choose_gguf(visit *v, pl_status *st) {
    json_t *files = v->http ? list_on_hub(v, st) : pl_hub_cache_list(v->cache, v->commit, st);
    /* The cache has only some of a repository's files, so what it lacks says nothing of what the hub has. */
    bool ok = files && (pl_hub_name_choose_gguf(&v->name, files, v->http ? st : &(pl_status){0}) ||
                        (!v->http && fail_without(v, v->name.tag, st)));
    json_decref(files);
    return ok;
}

static bool resolve_revision(visit *v, pl_status *st) {
    const char *first_file = v->name.tag ? v->name.tag : *v->name.gguf ? v->name.gguf : config_files[0];
    if (pl_hub_is_commit(v->revision)) {
        memcpy(v->commit, v->revision, sizeof v->commit);
    } else if (!v->http) {
        if (!pl_hub_cache_read_ref(v->cache, v->revision, v->commit)) return fail_without(v, first_file, st);
    } else if (!v->name.tag) {
        pl_http_reply reply;
        if (!pl_http_head(v->http, &(pl_http_file){v->name.repository, v->revision, first_file}, &reply,
                          st) ||
            !check_reply(v, first_file, &reply, st))
            return false;
        memcpy(v->commit, reply.commit, sizeof v->commit);
    }
    return !v->name.tag || choose_gguf(v, st);
}

/* Adds a file to `list`, unless the cache has it or it is optional and does not exist. */
static bool consider(const visit *v, const char *name, bool required, download *list, size_t *count,
                     pl_status *st) {
    pl_cached state = pl_hub_cache_look_up(v->cache, v->commit, name);
    if (state == PL_CACHED_PRESENT) return true;
    if (state == PL_CACHED_ABSENT || !v->http) return !required || fail_without(v, name, st);

    download *d = &list[*count];
    if (!pl_http_head(v->http, &(pl_http_file){v->name.repository, v->commit, name}, &d->reply, st))
        return false;
    /* A mirror's bare 404 may not last, so only the hub's own word is remembered. */
    if (is_code(&d->reply, "EntryNotFound")) pl_hub_cache_mark_absent(v->cache, v->commit, name);
    if (d->reply.status == 404 && !required) return true;
    if (!check_reply(v, name, &d->reply, st)) return false;
    d->name = name;
    d->held_bytes = pl_hub_cache_held_bytes(v->cache, d->reply.etag, d->reply.bytes);
    ++*count;
    return true;
}

static bool download_one(const visit *v, const download *d, pl_progress *progress, pl_status *st) {
    pl_blob blob;
    bool ok = pl_blob_begin(v->cache, d->reply.etag, d->reply.bytes, &blob, st);
    if (ok) {
        if (progress) pl_progress_update(progress, progress->done_bytes + blob.done_bytes - d->held_bytes);
        pl_http_sink sink = {blob.fd, blob.partial_path, blob.done_bytes, d->reply.bytes, progress};
        ok = pl_http_get(v->http, &(pl_http_file){v->name.repository, v->commit, d->name}, &sink, st) &&
             pl_blob_publish(v->cache, &blob, v->commit, d->name, st);
    }
    pl_blob_end(&blob);
    return ok;
}

static bool download_all(const visit *v, const download *list, size_t count, pl_status *st) {
    size_t total_bytes = 0;
    size_t held_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        total_bytes = pl_add(total_bytes, list[i].reply.bytes);
        held_bytes = pl_add(held_bytes, list[i].held_bytes);
    }
    if (!pl_hub_cache_check_room(v->cache, total_bytes - held_bytes, st)) return false;

    char label[sizeof((pl_progress){0}.label)];
    snprintf(label, sizeof label, "downloading %.50s", v->name.repository);
    pl_progress progress = pl_progress_start(PL_DOWNLOAD_TRANSFER, label, held_bytes, total_bytes);
    bool shown = total_bytes - held_bytes >= QUIET_BYTES;
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) ok = download_one(v, &list[i], shown ? &progress : NULL, st);
    if (shown) pl_progress_end(&progress);
    return ok;
}

/* Asks about every file before it downloads any, so that a missing shard or a full disk shows at once. */
static bool fetch(const visit *v, const char *const *names, size_t name_count, bool required, pl_status *st) {
    download *list = calloc(name_count, sizeof *list);
    if (!list) return pl_fail_memory(st);
    size_t count = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < name_count; i++) ok = consider(v, names[i], required, list, &count, st);
    ok = ok && (count == 0 || download_all(v, list, count, st));
    free(list);
    return ok;
}

static bool has_weights(const visit *v) {
    for (size_t i = 0; i < PL_ENTRY_POINTS; i++)
        if (has(v, pl_entry_points[i])) return true;
    return *v->name.gguf && has(v, v->name.gguf);
}

/* `paths` is an array of strings. */
static bool fetch_listed(const visit *v, const json_t *paths, bool required, pl_status *st) {
    size_t count = json_array_size(paths);
    const char **names = calloc(count + 1, sizeof *names);
    if (!names) return pl_fail_memory(st);
    for (size_t i = 0; i < count; i++) names[i] = json_string_value(json_array_get(paths, i));
    bool ok = count == 0 || fetch(v, names, count, required, st);
    free(names);
    return ok;
}

static bool fetch_gguf(const visit *v, pl_status *st) {
    json_t *parts = json_array();
    bool ok = pl_gguf_paths(v->name.gguf, parts, st) && fetch_listed(v, parts, true, st);
    json_decref(parts);
    return ok;
}

/* A tokenizer's settings may name versions of tokenizer.json, of which the tokenizer then chooses one. Damage
 * to the settings is left for it to report. */
static bool read_tokenizer_versions(const visit *v, const char *folder, pl_status *st) {
    char path[PATH_MAX];
    if (!pl_path_format(path, st, "%s/tokenizer_config.json", folder)) return false;
    json_t *settings = pl_json_read_object(path, SETTINGS_MAX_BYTES, &(pl_status){0});
    json_t *names = json_object_get(settings, "fast_tokenizer_files");
    for (size_t i = 0; i < json_array_size(names); i++) {
        const json_t *name = json_array_get(names, i);
        if (!pl_path_is_word(json_string_value(name), json_string_length(name))) names = NULL;
    }
    json_decref(v->versions->names);
    v->versions->names = json_incref(names);
    memcpy(v->versions->commit, v->commit, sizeof v->commit);
    json_decref(settings);
    return true;
}

static bool fetch_tokenizer_versions(const visit *v, const char *folder, pl_status *st) {
    if (!has(v, "tokenizer_config.json")) return true;
    bool known = strcmp(v->versions->commit, v->commit) == 0;
    return (known || read_tokenizer_versions(v, folder, st)) &&
           fetch_listed(v, v->versions->names, false, st);
}

static bool fetch_text(const visit *v, const char *folder, pl_status *st) {
    return fetch(v, text_files, PL_COUNT(text_files), false, st) && fetch_tokenizer_versions(v, folder, st) &&
           (has(v, "tokenizer.json") ||
            fetch(v, old_tokenizer_files, PL_COUNT(old_tokenizer_files), false, st));
}

/* The adapter is downloaded, so that a later start from the cache alone refuses the model too. One that was
 * moved out of the cache would only be downloaded again, so the remedy is a folder. */
static bool refuse_adapter(const visit *v, pl_status *st) {
    if (!fetch(v, pl_adapter_files, PL_ADAPTER_FILES, false, st)) return false;
    for (size_t i = 0; i < PL_ADAPTER_FILES; i++)
        if (has(v, pl_adapter_files[i]))
            return pl_fail(st, PL_INVALID,
                           "%s has %s; " PL_MERGE_ADAPTER
                           ", or, if the weights are to be served as they are, serve the folder from "
                           "`hf download %s --exclude 'adapter_*' --local-dir FOLDER`",
                           v->name.repository, pl_adapter_files[i], v->name.repository);
    return true;
}

static bool fetch_weights(const visit *v, const char *folder, pl_status *st) {
    if (!refuse_adapter(v, st)) return false;
    for (size_t i = 0; i < PL_ENTRY_POINTS && !has_weights(v); i++)
        if (!fetch(v, &pl_entry_points[i], 1, false, st)) return false;
    if (!has_weights(v)) return fail_without(v, PL_ENTRY_POINTS_TEXT, st);
    pl_weight_files files;
    bool ok = pl_weight_files_list(folder, &files, st) && fetch(v, files.names, files.count, true, st);
    pl_weight_files_free(&files);
    return ok;
}

static bool gather(visit *v, pl_need need, pl_source *source, pl_status *st) {
    if (!resolve_revision(v, st) ||
        !pl_path_format(source->folder, st, "%s" SNAPSHOTS "%s", v->cache->folder, v->commit))
        return false;
    memcpy(source->commit, v->commit, sizeof source->commit);
    source->gguf = is_gguf(v);
    if (source->gguf)
        return pl_path_format(source->config_path, st, "%s/%s", source->folder, v->name.gguf) &&
               fetch_gguf(v, st);
    if (!pl_path_format(source->config_path, st, "%s/%s", source->folder, config_files[0]) ||
        !fetch(v, config_files, PL_COUNT(config_files), true, st) ||
        !fetch(v, generation_files, PL_COUNT(generation_files), false, st))
        return false;
    if (need == PL_NEED_CONFIG) return true;
    if (!fetch_text(v, source->folder, st)) return false;
    if (need == PL_NEED_TEXT) return true;
    /* A model that will be refused is not worth its download. */
    bool will_download = v->http && !has_weights(v);
    return (!will_download || pl_config_read(source, &(pl_config){0}, st)) &&
           fetch_weights(v, source->folder, st);
}

/* A ref that leads to something of use waits for pl_source_accept, and never moves from a commit with weights
 * to one without. So a model that ran offline still does after `plan`, after a download that failed, and
 * after a commit that is broken. */
static bool propose_ref(const visit *from, const visit *to, pl_need need, pl_source *source, pl_status *st) {
    if (strcmp(from->commit, to->commit) == 0) return true;
    source->revision = to->revision;
    /* A GGUF model always comes whole, and the older commit may hold other files of its kind. */
    bool gains_weights = need == PL_NEED_EVERYTHING && !is_gguf(to) && !has_weights(from);
    if (!*from->commit || gains_weights) return pl_hub_move_ref(source, st);
    memcpy(source->older_commit, from->commit, sizeof source->older_commit);
    source->replaces_older = need == PL_NEED_EVERYTHING || is_gguf(to) || !has_weights(from);
    return true;
}

bool pl_hub_move_ref(const pl_source *source, pl_status *st) {
    pl_hub_cache cache = {0};
    int length = (int)(strlen(source->folder) - strlen(SNAPSHOTS) - PL_COMMIT_DIGITS);
    return pl_path_format(cache.folder, st, "%.*s", length, source->folder) &&
           pl_hub_cache_write_ref(&cache, source->revision, source->commit, st);
}

static bool visit_hub(const visit *cached, bool patient, pl_need need, pl_source *source, pl_status *st) {
    visit v = {.name = cached->name,
               .revision = cached->revision,
               .cache = cached->cache,
               .versions = cached->versions};
    pl_buffer token = {0};
    if (withholds_token() || pl_hub_token_read(&token, st))
        v.http = pl_http_open(pl_buffer_text(&token), patient, st);
    v.has_token = token.size > 0;
    pl_buffer_free(&token);
    bool ok = v.http && gather(&v, need, source, st) && propose_ref(cached, &v, need, source, st);
    pl_http_close(v.http);
    return ok;
}

static bool find(const char *model, visit *cached, pl_need need, bool only_plans, pl_source *source,
                 pl_status *st) {
    if (pl_http_is_on(pl_http_variable(offline_variable()))) return gather(cached, need, source, st);

    pl_source fallback = {0};
    bool is_cached = gather(cached, need, &fallback, &(pl_status){0});
    if (is_gguf(cached) && only_plans)
        return is_cached ? gather(cached, need, source, st)
                         : pl_fail(st, PL_INVALID,
                                   "%s is not in the cache, and a GGUF file is planned from its own header; "
                                   "download it with "
                                   "`plimsoll verify`, or plan the original model with --quantize",
                                   model);
    if (!is_cached) return visit_hub(cached, true, need, source, st);
    pl_status update = {0};
    if (visit_hub(cached, false, need, source, &update)) return true;
    pl_log(PL_WARNING, "using the cached copy of %s (commit %.8s), which could not be brought up to date: %s",
           model, cached->commit, update.text);
    *source = fallback;
    return true;
}

bool pl_hub_find(const char *model, pl_need need, const pl_source_options *options, pl_source *source,
                 pl_status *st) {
    pl_hub_cache cache;
    tokenizer_versions versions = {0};
    visit cached = {
        .revision = options->revision ? options->revision : "main", .cache = &cache, .versions = &versions};
    bool is_name = pl_hub_name_parse(model, &cached.name);
    PL_ASSERT(is_name);
    if (!pl_path_stays_inside(cached.revision))
        return pl_fail(st, PL_INVALID,
                       "\"%.200s\" is no revision; give --revision a branch, a tag or a commit",
                       cached.revision);
    bool found = pl_hub_cache_locate(cached.name.repository, options->download_dir, &cache, st) &&
                 find(model, &cached, need, options->only_plans, source, st);
    json_decref(versions.names);
    return found;
}
