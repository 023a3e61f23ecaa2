/* model_files.h: what a node has read of its model: the configuration, the tensors' headers, the tokenizer
 * and the chat template. It reads them in stages, so that a model that cannot fit is refused before it is
 * downloaded. Until the first load has ended, no file may change. After that only the weights are read again.
 *     pl_model_files files = {.wanted = &config};
 *     pl_model_files_begin_reading(&files);
 *     if (pl_model_files_read_config(&files, st) && pl_model_files_fetch(&files, st) &&
 *         pl_model_files_read_text(&files, st))
 *         stream_weights(&files, st);
 *     if (pl_model_files_end_reading(&files, st) && pl_model_files_check_unchanged(&files, st))
 *         pl_model_files_accept(&files);
 *     pl_model_files_free(&files); */
#pragma once

#include "coordinator/checkpoint/ledger.h"
#include "coordinator/node/model_text.h"

typedef struct {
    const char *name; /* a folder, a file or a name on the hub */
    pl_source_options source;
    pl_model_text_config text;
    bool uses_defaults;   /* Its generation settings become the requests' defaults, so they are checked. */
    bool wants_tokenizer; /* A model without one gets a warning. */
} pl_model_files_config;

typedef struct {
    const pl_model_files_config *wanted;
    pl_source source;
    pl_config stated_config; /* as its files have it */
    pl_config config;        /* with what the headers and the tokenizer add */
    pl_tensor_index index;   /* empty until the headers have been read, and again after a load */
    uint64_t index_digest;
    pl_model_text text;

    pl_ledger ledger;
    bool has_loaded;
    bool logged_no_tokenizer; /* The text is read before and after a download, and this is logged once. */
} pl_model_files;

/* Between these two, the files that are read go into the ledger. The second fails if `st` has. */
void pl_model_files_begin_reading(pl_model_files *f);
bool pl_model_files_end_reading(pl_model_files *f, pl_status *st);
/* Fails if a file in the ledger has changed since it was read. */
bool pl_model_files_check_unchanged(const pl_model_files *f, pl_status *st);

/* Downloads nothing but the configuration. */
bool pl_model_files_read_config(pl_model_files *f, pl_status *st);
/* Reads the configuration, and the headers too if the weights need no download. `need` is what the caller
 * will go on to ask for. */
bool pl_model_files_read_present(pl_model_files *f, pl_need need, pl_status *st);
/* Whether the headers have been read, and no download could change them. */
bool pl_model_files_are_complete(const pl_model_files *f);
/* Downloads whatever is missing, and reads the headers. */
bool pl_model_files_fetch(pl_model_files *f, pl_status *st);
/* Reads the tokenizer and the chat template, and checks the generation settings. */
bool pl_model_files_read_text(pl_model_files *f, pl_status *st);

/* Reads the headers again for new ranks, and says in `*same` whether they are what they were. */
bool pl_model_files_read_index_again(pl_model_files *f, bool *same, pl_status *st);
/* Records that the first load has succeeded, after which only the weights need stay as they are. */
void pl_model_files_accept(pl_model_files *f);

/* Forgets where the files are and what they were, so that reading may start from the beginning. */
void pl_model_files_forget(pl_model_files *f);
void pl_model_files_free(pl_model_files *f);
