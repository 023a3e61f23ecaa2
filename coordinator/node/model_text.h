/* model_text.h: reads a model's tokenizer and chat template, from a folder or from inside a GGUF file. */
#pragma once

#include "common/base/log.h"
#include "coordinator/checkpoint/checkpoint.h"
#include "coordinator/reply/format.h"
#include "coordinator/text/chat_template.h"
#include "coordinator/text/infill.h"
#include "coordinator/text/tokenizer.h"

typedef struct {
    const char *tokenizer;     /* another model to take both from, or NULL */
    const char *chat_template; /* a file to use instead of the model's template, or NULL */
    const char *download_dir;
    const char *chat_template_kwargs;                /* a JSON object of variables for every chat, or NULL */
    const char *tool_call_parser, *reasoning_parser; /* as pl_reply_format_choose takes them */
} pl_model_text_config;

typedef struct {
    pl_tokenizer *tokenizer;         /* NULL: see `no_tokenizer` */
    pl_chat_template *chat_template; /* NULL: see `no_chat` */
    pl_status no_tokenizer, no_chat; /* why the model lacks either */
    pl_reply_format format;
    pl_infill infill;
} pl_model_text;

/* A model may lack either, but what `config` names must work. `model` gains the end tokens that the
 * tokenizer's files name. `text` is zeroed at first, and must be freed after a failure too. */
bool pl_model_text_read(const pl_model_text_config *config, const pl_source *source, pl_config *model,
                        pl_model_text *text, pl_status *st);
void pl_model_text_free(pl_model_text *text); /* and zeroes it */

/* Says what was recognised: the formats of reasoning and of tool calls, and the tokens for a suffix. */
void pl_model_text_log_formats(const pl_model_text *text, pl_log_level level);
