/* model_files.c: finds a model's files stage by stage, and notes them in the ledger. */
#include "coordinator/node/model_files.h"

#include <string.h>

#include "common/base/log.h"
#include "coordinator/loader/identity.h"
#include "coordinator/node/model_defaults.h"

void pl_model_files_begin_reading(pl_model_files *f) {
    pl_ledger_use(f->has_loaded ? NULL : &f->ledger);
}

/* A file that is being written looks damaged. So if a file has changed, that is reported instead of the
 * damage. */
bool pl_model_files_end_reading(pl_model_files *f, pl_status *st) {
    pl_ledger_use(NULL);
    pl_status change = {0};
    if (st->code == PL_INVALID && !pl_ledger_check(&f->ledger, &change)) *st = change;
    return st->code == PL_OK;
}

bool pl_model_files_check_unchanged(const pl_model_files *f, pl_status *st) {
    return pl_ledger_check(&f->ledger, st);
}

/* The configuration is read again only if its path has changed, as it does when the hub has a new commit. */
static bool find(pl_model_files *f, pl_need need, pl_status *st) {
    pl_source found;
    if (!pl_source_find(f->wanted->name, need, &f->wanted->source, &found, st)) return false;
    bool is_known = strcmp(found.config_path, f->source.config_path) == 0;
    f->source = found;
    if (!is_known && !pl_config_read(&f->source, &f->stated_config, st)) return false;
    f->config = f->stated_config;
    return true;
}

static bool read_index(pl_model_files *f, pl_status *st) {
    pl_tensor_index_free(&f->index);
    if (!pl_tensor_index_read(&f->source, &f->config, &f->index, st)) return false;
    f->index_digest = pl_tensor_index_digest(&f->index);
    return true;
}

bool pl_model_files_read_config(pl_model_files *f, pl_status *st) {
    return find(f, PL_NEED_CONFIG, st);
}

/* Only the headers say exactly how each matrix was quantised, and whether the head is tied. Those of a hub
 * model are read after its download anyway, so they are read now only if a plan without them could be far
 * off. */
bool pl_model_files_read_present(pl_model_files *f, pl_need need, pl_status *st) {
    if (!pl_model_files_read_config(f, st)) return false;
    bool can_wait = need == PL_NEED_EVERYTHING && f->source.origin == PL_HUB_MODEL &&
                    f->config.scheme.method == PL_UNQUANTISED;
    return can_wait || !pl_source_weights_at_hand(&f->source) || read_index(f, st);
}

bool pl_model_files_are_complete(const pl_model_files *f) {
    return f->index.arrays && (f->source.origin == PL_LOCAL_MODEL || f->source.gguf);
}

bool pl_model_files_fetch(pl_model_files *f, pl_status *st) {
    /* The small files come first, because they may show that the weights are not worth downloading. */
    bool must_download = f->source.origin == PL_HUB_MODEL && !pl_source_has_weights(&f->source);
    if (must_download && !(find(f, PL_NEED_TEXT, st) && pl_model_files_read_text(f, st))) return false;
    return find(f, PL_NEED_EVERYTHING, st) && read_index(f, st);
}

bool pl_model_files_read_text(pl_model_files *f, pl_status *st) {
    const pl_model_files_config *wanted = f->wanted;
    pl_model_text_free(&f->text);
    /* The files beside a lone configuration may be another model's, so only flags can give it any text. */
    if (f->source.origin == PL_LONE_CONFIG && !wanted->text.tokenizer && !wanted->text.chat_template)
        return true;
    if (!pl_model_text_read(&wanted->text, &f->source, &f->config, &f->text, st)) return false;
    if (!f->text.tokenizer && !f->logged_no_tokenizer) {
        f->logged_no_tokenizer = true;
        pl_log(wanted->wants_tokenizer ? PL_WARNING : PL_DEBUG, "only token ids will go in and out: %s",
               f->text.no_tokenizer.text);
    }
    /* A plan downloads no tokenizer, so it cannot tell that a model which is not local has none. */
    bool may_have_one = wanted->source.only_plans && f->source.origin != PL_LOCAL_MODEL;
    return !wanted->uses_defaults ||
           pl_model_defaults_check(&f->source, &f->config, !f->text.tokenizer && !may_have_one, st);
}

bool pl_model_files_read_index_again(pl_model_files *f, bool *same, pl_status *st) {
    /* Reading the headers corrects a configuration, and the engine is using ours, so this takes a copy. */
    pl_config config = f->stated_config;
    pl_tensor_index_free(&f->index);
    pl_model_files_begin_reading(f);
    pl_tensor_index_read(&f->source, &config, &f->index, st);
    if (!pl_model_files_end_reading(f, st)) return false;
    *same = pl_tensor_index_digest(&f->index) == f->index_digest;
    return true;
}

void pl_model_files_accept(pl_model_files *f) {
    f->has_loaded = true;
    pl_ledger_free(&f->ledger);
    pl_source_accept(&f->source);
}

void pl_model_files_forget(pl_model_files *f) {
    pl_tensor_index_free(&f->index);
    pl_ledger_free(&f->ledger);
    f->source = (pl_source){0};
}

void pl_model_files_free(pl_model_files *f) {
    pl_model_text_free(&f->text);
    pl_model_files_forget(f);
}
