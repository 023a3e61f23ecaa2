/* model_text.c: gives a node its tokenizer and chat template, from a folder or from inside a GGUF file. */
#include <malloc.h>
#include <sys/stat.h>

#include "coordinator/checkpoint/generation.h"
#include "coordinator/checkpoint/gguf.h"
#include "coordinator/node/node.h"
#include "coordinator/text/custom_code.h"

/* A template that was asked for must work. Without the model's own, only chat is refused. */
static pl_status *template_status(pl_node *n, pl_status *st) {
    return n->options->chat_template ? st : &n->no_chat;
}

static void read_folder(pl_node *n, const char *folder, pl_status *absence, pl_status *st) {
    pl_custom_code code = pl_custom_code_of(n->config.family->dialect, folder);
    n->tokenizer = pl_custom_code_tokenizer(code, folder, pl_tokenizer_present(folder) ? st : absence);
    if (st->code == PL_OK)
        n->chat_template =
            pl_custom_code_template(code, folder, n->options->chat_template, template_status(n, st));
    int32_t ends[2];
    for (size_t i = pl_custom_code_end_tokens(code, n->tokenizer, ends); st->code == PL_OK && i-- > 0;)
        pl_add_end_token(&n->config, ends[i], st);
}

static void add_end_tokens(pl_node *n, const json_t *ids, pl_status *st) {
    for (size_t i = 0; st->code == PL_OK && i < json_array_size(ids); i++)
        pl_add_end_token(&n->config, json_integer_value(json_array_get(ids, i)), st);
}

static void read_gguf(pl_node *n, const char *path, pl_status *absence, pl_status *st) {
    json_t *files = pl_gguf_text_files(path, st);
    json_t *tokenizer = json_object_get(files, "tokenizer"), *config = json_object_get(files, "config");
    if (json_is_null(tokenizer)) {
        pl_fail(absence, PL_INVALID, "%s holds no tokenizer; give one with --tokenizer", path);
    } else if (files) {
        n->tokenizer = pl_tokenizer_from_json(tokenizer, config, st);
        if (!n->tokenizer) pl_while(st, "reading %s", path);
    }
    add_end_tokens(n, json_object_get(files, "end_tokens"), st);
    if (st->code == PL_OK)
        n->chat_template =
            pl_chat_template_from_json(config, n->options->chat_template, template_status(n, st));
    json_decref(files);
    malloc_trim(0);
}

/* A model ends its turns with the same tokens, whichever tokenizer it is given. */
static bool keep_gguf_end_tokens(pl_node *n, pl_status *st) {
    json_t *ids = pl_gguf_end_tokens(n->source.config_path, st);
    add_end_tokens(n, ids, st);
    json_decref(ids);
    malloc_trim(0);
    return st->code == PL_OK;
}

/* A folder with a tokenizer need not hold a model. */
static bool find_other(const pl_options *o, pl_source *source, pl_status *st) {
    struct stat info;
    if (stat(o->tokenizer, &info) != 0 || !S_ISDIR(info.st_mode))
        return pl_source_find(o->tokenizer, PL_NEED_TEXT,
                              &(pl_source_options){.download_dir = o->download_dir}, source, st) ||
               pl_while(st, "finding --tokenizer");
    *source = (pl_source){.origin = PL_LOCAL_MODEL};
    snprintf(source->folder, sizeof source->folder, "%s", o->tokenizer);
    return true;
}

bool pl_node_read_text(pl_node *n, pl_status *st) {
    const pl_options *o = n->options;
    pl_source source = n->source;
    if (o->tokenizer && !find_other(o, &source, st)) return false;
    if (o->tokenizer && n->source.gguf && !keep_gguf_end_tokens(n, st)) return false;
    pl_status absence = {0};
    (source.gguf ? read_gguf : read_folder)(n, source.gguf ? source.config_path : source.folder,
                                            o->tokenizer ? st : &absence, st);
    /* Only the model's own faults are lived with, and not the machine's. */
    if (n->no_chat.code != PL_OK && n->no_chat.code != PL_INVALID)
        pl_fail(st, n->no_chat.code, "%s", n->no_chat.text);
    if (st->code != PL_OK) return false;
    if (n->tokenizer && n->chat_template && !pl_chat_template_bind(n->chat_template, n->tokenizer, st))
        return false;
    if (o->tokenizer && source.origin == PL_HUB_MODEL) {
        pl_log(PL_INFO, "the tokenizer is from commit %s of %s", source.commit, o->tokenizer);
        pl_source_accept(&source);
    }
    if (!n->tokenizer && !n->told_of_no_tokenizer) {
        n->told_of_no_tokenizer = true;
        bool needs_none =
            o->command == PL_BENCH_COMMAND || o->command == PL_PLAN_COMMAND || o->prompt_token_ids;
        pl_log(needs_none ? PL_DEBUG : PL_WARNING, "only token ids will go in and out: %s", absence.text);
    }

    /* Chat models often end a turn with a token that only their tokenizer's settings name. */
    return (!n->tokenizer || pl_add_end_token(&n->config, pl_tokenizer_end_token(n->tokenizer), st)) &&
           pl_node_check_defaults(n, st);
}
