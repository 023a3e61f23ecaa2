#include "coordinator/text/chat/template_files.h"

#include "coordinator/text/folder.h"
#include "coordinator/text/jinja/jinja.h"

#define MAX_JSON_BYTES (16 * PL_MIB) /* a tokenizer_config.json may list thousands of tokens */

/* Under "chat_template" is the default template, a list of {name, template}, or an object by name. */
static const json_t *named(const json_t *templates, const char *name) {
    if (json_is_object(templates)) return json_object_get(templates, name);
    if (!json_is_array(templates)) return strcmp(name, "default") == 0 ? templates : NULL;
    for (size_t i = json_array_size(templates); i-- > 0;) {
        const json_t *entry = json_array_get(templates, i);
        if (pl_slice_is(pl_slice_of_json(json_object_get(entry, "name")), name))
            return json_object_get(entry, "template");
    }
    return NULL;
}

static bool take_text(const json_t *text, const char *file, pl_template_source *source, pl_status *st) {
    if (source->file || !text || json_is_null(text)) return true;
    if (!json_is_string(text))
        return pl_fail(
            st, PL_INVALID,
            "\"chat_template\" in %s must be a string, or a list of names and templates; correct it", file);
    source->file = file;
    pl_buffer_append_slice(&source->text, pl_slice_of_json(text));
    return !source->text.failed || pl_fail_memory(st);
}

/* Fills in whichever of the two has not been found yet. */
static bool take_from_json(const json_t *object, const char *file, pl_template_sources *sources,
                           pl_status *st) {
    const json_t *templates = json_object_get(object, "chat_template");
    return take_text(named(templates, "default"), file, &sources->plain, st) &&
           take_text(named(templates, "tool_use"), file, &sources->with_tools, st);
}

static bool take_file(const char *folder, const char *name, pl_template_source *source, pl_status *st) {
    pl_folder_path path = pl_folder_file(folder, name);
    if (source->file || !pl_file_exists(path.text)) return true;
    source->file = name;
    return pl_file_read_text(path.text, PL_JINJA_MAX_SOURCE_BYTES, &source->text, st);
}

static bool take_jinja_files(const char *folder, pl_template_sources *sources, pl_status *st) {
    return take_file(folder, "additional_chat_templates/default.jinja", &sources->plain, st) &&
           take_file(folder, "chat_template.jinja", &sources->plain, st) &&
           take_file(folder, "additional_chat_templates/tool_use.jinja", &sources->with_tools, st);
}

static bool take_processor_file(const char *folder, const char *name, pl_template_sources *sources,
                                pl_status *st) {
    if (sources->plain.file) return true;
    json_t *object = pl_folder_json(folder, name, st);
    bool ok = object && take_from_json(object, name, sources, st);
    json_decref(object);
    return ok;
}

/* The first place that has a default template ends the search, so that a stale "tool_use" in an older file
 * is not paired with it. The tokenizer's files come before those of a multimodal model's processor, since
 * only text is served. */
bool pl_template_sources_of_model(const char *folder, const json_t *config, pl_template_sources *sources,
                                  pl_status *st) {
    if (!folder) return take_from_json(config, "the model's metadata", sources, st);
    return take_jinja_files(folder, sources, st) &&
           (sources->plain.file || take_from_json(config, "tokenizer_config.json", sources, st)) &&
           take_processor_file(folder, "processor_config.json", sources, st) &&
           take_processor_file(folder, "chat_template.json", sources, st);
}

bool pl_template_sources_of_file(const char *path, pl_template_sources *sources, pl_status *st) {
    pl_buffer *text = &sources->plain.text;
    if (!pl_file_read_text(path, MAX_JSON_BYTES, text, st)) return false;
    /* A file that parses as a JSON object cannot be a template, whatever it is called. A .json file that does
     * not parse is damaged. */
    bool must_be_json = pl_slice_ends_with(pl_slice_of(path), pl_slice_of(".json"));
    json_t *object =
        pl_json_parse_object(pl_buffer_text(text), text->size, path, must_be_json ? st : &(pl_status){0});
    if (!object) {
        sources->plain.file = path;
        return !must_be_json;
    }
    pl_buffer_truncate(text, 0);
    bool ok = take_from_json(object, path, sources, st);
    json_decref(object);
    return ok && (pl_template_sources_found(sources) ||
                  pl_fail(st, PL_INVALID,
                          "%s is JSON without a \"chat_template\"; give a file that has one, or the Jinja "
                          "template itself",
                          path));
}

void pl_template_sources_free(pl_template_sources *sources) {
    pl_buffer_free(&sources->plain.text);
    pl_buffer_free(&sources->with_tools.text);
}
