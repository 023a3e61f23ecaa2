/* model_text.c: chooses the source of the tokenizer and the template, and gathers the end tokens. */
#include "coordinator/node/model_text.h"

#include <malloc.h>
#include <sys/stat.h>

#include "common/base/log.h"
#include "coordinator/checkpoint/generation.h"
#include "coordinator/checkpoint/gguf/tokenizer.h"
#include "coordinator/text/custom_code.h"
#include "coordinator/util/json.h"

typedef struct {
    const char *template_file;
    pl_config *model;
    pl_model_text *text;
    /* These receive a missing tokenizer, and a missing or faulty template. If a flag named the file, that is
     * an error, and goes to the caller's status. Otherwise the model is served without it, and `text` keeps
     * why. */
    pl_status *no_tokenizer, *no_chat;
} text_reader;

static void read_folder(const text_reader *r, const char *folder, pl_status *st) {
    pl_custom_code code = pl_custom_code_of(r->model->family->custom_code, folder);
    r->text->tokenizer =
        pl_custom_code_tokenizer(code, folder, pl_tokenizer_present(folder) ? st : r->no_tokenizer);
    if (st->code == PL_OK)
        r->text->chat_template = pl_custom_code_template(code, folder, r->template_file, r->no_chat);
    int32_t ends[2];
    for (size_t i = pl_custom_code_end_tokens(code, r->text->tokenizer, ends); st->code == PL_OK && i-- > 0;)
        pl_add_end_token(r->model, ends[i], st);
}

static void add_end_tokens(pl_config *model, const json_t *ids, pl_status *st) {
    for (size_t i = 0; st->code == PL_OK && i < json_array_size(ids); i++)
        pl_add_end_token(model, json_integer_value(json_array_get(ids, i)), st);
}

static void read_gguf(const text_reader *r, const char *path, pl_status *st) {
    json_t *files = pl_gguf_text_files(path, st);
    json_t *tokenizer = json_object_get(files, "tokenizer"), *config = json_object_get(files, "config");
    if (json_is_null(tokenizer)) {
        pl_fail(r->no_tokenizer, PL_INVALID, "%s holds no tokenizer; give one with --tokenizer", path);
    } else if (files) {
        r->text->tokenizer = pl_tokenizer_from_json(tokenizer, config, st);
        if (!r->text->tokenizer) pl_while(st, "reading %s", path);
    }
    add_end_tokens(r->model, json_object_get(files, "end_tokens"), st);
    if (st->code == PL_OK)
        r->text->chat_template = pl_chat_template_from_json(config, r->template_file, r->no_chat);
    json_decref(files);
    malloc_trim(0); /* the plan does not count the vocabulary's tree */
}

/* A model ends its turns with the same tokens, whichever tokenizer it is given. */
static bool keep_gguf_end_tokens(const pl_source *source, pl_config *model, pl_status *st) {
    json_t *ids = pl_gguf_end_tokens(source->config_path, st);
    add_end_tokens(model, ids, st);
    json_decref(ids);
    malloc_trim(0);
    return st->code == PL_OK;
}

/* A folder is taken as it is, since one with a tokenizer need not hold a model. */
static bool find_other_tokenizer(const pl_model_text_config *config, pl_source *source, pl_status *st) {
    struct stat info;
    if (stat(config->tokenizer, &info) != 0 || !S_ISDIR(info.st_mode))
        return pl_source_find(config->tokenizer, PL_NEED_TEXT,
                              &(pl_source_options){.download_dir = config->download_dir}, source, st) ||
               pl_while(st, "finding --tokenizer");
    *source = (pl_source){.origin = PL_LOCAL_MODEL};
    snprintf(source->folder, sizeof source->folder, "%s", config->tokenizer);
    return true;
}

static bool set_chat_variables(const char *json, pl_model_text *text, pl_status *st) {
    static const char flag[] = "--default-chat-template-kwargs";
    static const char *const reserved[] = {"messages", "tools", "add_generation_prompt"};
    if (!text->chat_template) {
        pl_log(PL_WARNING, "%s changes nothing: %s", flag, text->no_chat.text);
        return true;
    }
    json_t *variables = pl_json_parse_object(json, strlen(json), flag, st);
    for (size_t i = 0; i < PL_COUNT(reserved) && st->code == PL_OK; i++)
        if (json_object_get(variables, reserved[i]))
            pl_fail(st, PL_INVALID, "%s sets %s, which only a request can give; take it out", flag,
                    reserved[i]);
    pl_chat_template_set_variables(text->chat_template, variables);
    json_decref(variables);
    return st->code == PL_OK;
}

static bool recognise_formats(const pl_model_text_config *config, pl_model_text *text, pl_status *st) {
    pl_slice source = text->chat_template ? pl_chat_template_source(text->chat_template) : pl_slice_of("");
    return pl_reply_format_choose(source, config->tool_call_parser, config->reasoning_parser, &text->format,
                                  st) &&
           (!text->tokenizer || pl_infill_find(&text->infill, text->tokenizer, st));
}

bool pl_model_text_read(const pl_model_text_config *config, const pl_source *source, pl_config *model,
                        pl_model_text *text, pl_status *st) {
    pl_source from = *source;
    if (config->tokenizer && !find_other_tokenizer(config, &from, st)) return false;
    if (config->tokenizer && source->gguf && !keep_gguf_end_tokens(source, model, st)) return false;
    const text_reader reader = {.template_file = config->chat_template,
                                .model = model,
                                .text = text,
                                .no_tokenizer = config->tokenizer ? st : &text->no_tokenizer,
                                .no_chat = config->chat_template ? st : &text->no_chat};
    if (from.gguf) {
        read_gguf(&reader, from.config_path, st);
    } else {
        read_folder(&reader, from.folder, st);
    }
    /* A faulty template only rules out chat, but a failure of the machine, such as a lack of memory, stops
     * the start. */
    if (text->no_chat.code != PL_OK && text->no_chat.code != PL_INVALID)
        pl_fail(st, text->no_chat.code, "%s", text->no_chat.text);
    if (st->code != PL_OK) return false;
    if (text->tokenizer && text->chat_template &&
        !pl_chat_template_bind(text->chat_template, text->tokenizer, st))
        return false;
    if (config->chat_template_kwargs && !set_chat_variables(config->chat_template_kwargs, text, st))
        return false;
    if (!recognise_formats(config, text, st)) return false;
    if (config->tokenizer && from.origin == PL_HUB_MODEL) {
        pl_log(PL_INFO, "the tokenizer is from commit %s of %s", from.commit, config->tokenizer);
        pl_source_accept(&from);
    }
    /* Chat models often end a turn with a token that only their tokenizer's settings name. */
    return !text->tokenizer || pl_add_end_token(model, pl_tokenizer_end_token(text->tokenizer), st);
}

void pl_model_text_free(pl_model_text *text) {
    pl_infill_free(&text->infill);
    pl_chat_template_free(text->chat_template);
    pl_tokenizer_free(text->tokenizer);
    *text = (pl_model_text){0};
}

void pl_model_text_log_formats(const pl_model_text *text, pl_log_level level) {
    if (!text->tokenizer) return;
    pl_log(level, "formats: reasoning %s, tool calls %s, filling in the middle %s",
           pl_reasoning_format_name(text->format.reasoning), pl_call_format_name(text->format.calls),
           text->infill.name ? text->infill.name : "none");
}
