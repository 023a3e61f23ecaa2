/* custom_code.h: built-in versions of the special tokens and chat formats that ChatGLM and XVERSE keep in
 * Python (what transformers runs under trust_remote_code), and not in their tokenizer's files.
 * That code encodes some parts of a prompt separately. So the templates here write two noncharacters, which
 * the tokenizer takes out: U+FDD0 divides a text, and U+FDD1 stands for ChatGLM's token `sop`, whose own
 * spelling is a common syllable. Like every control token, they are plain text in a message. */
#pragma once

#include "coordinator/text/chat_template.h"
#include "coordinator/text/tokenizer.h"

typedef enum { PL_NO_CUSTOM_CODE, PL_CHATGLM2, PL_CHATGLM3, PL_XVERSE } pl_custom_code;

/* `name` comes from the model's family, and is NULL for most. */
pl_custom_code pl_custom_code_of(const char *name, const char *folder);

/* Without custom code, these are pl_tokenizer_load and pl_chat_template_load. */
pl_tokenizer *pl_custom_code_tokenizer(pl_custom_code code, const char *folder, pl_status *st);
pl_chat_template *pl_custom_code_template(pl_custom_code code, const char *folder, const char *file,
                                          pl_status *st);

/* Writes the end tokens that the model's configuration does not list, and returns their number. */
size_t pl_custom_code_end_tokens(pl_custom_code code, const pl_tokenizer *t, int32_t ends[2]);
