/* model_text.h: reads a model's tokenizer and chat template, from a folder or from inside a GGUF file. */
#pragma once

#include "coordinator/checkpoint/checkpoint.h"
#include "coordinator/text/chat_template.h"
#include "coordinator/text/tokenizer.h"

typedef struct {
    const char *tokenizer;     /* another model to take both from, or NULL */
    const char *chat_template; /* a file to use instead of the model's template, or NULL */
    const char *download_dir;
} pl_model_text_config;

typedef struct {
    pl_tokenizer *tokenizer;         /* NULL: see `no_tokenizer` */
    pl_chat_template *chat_template; /* NULL: see `no_chat` */
    pl_status no_tokenizer, no_chat; /* why the model lacks either */
} pl_model_text;

/* A model may lack either, but what `config` names must work. `model` gains the end tokens that the
 * tokenizer's files name. `text` is zeroed at first, and must be freed after a failure too. */
bool pl_model_text_read(const pl_model_text_config *config, const pl_source *source, pl_config *model,
                        pl_model_text *text, pl_status *st);
void pl_model_text_free(pl_model_text *text); /* and zeroes it */
