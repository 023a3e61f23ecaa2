/* custom_code.h: the special tokens and chat formats that ChatGLM and XVERSE keep in code, and not in their
 * files. Their formats encode some parts of a prompt apart, so the templates here write noncharacters that
 * the tokenizer takes out: U+FDD0 divides a text, and U+FDD1 is ChatGLM's `sop`, which is a common syllable.
 * Like every control token, they are plain text in a message. */
#pragma once

#include "coordinator/text/chat_template.h"
#include "coordinator/text/tokenizer.h"

typedef enum { PL_NO_CUSTOM_CODE, PL_CHATGLM2, PL_CHATGLM3, PL_XVERSE } pl_custom_code;

pl_custom_code pl_custom_code_of(const char *name, const char *folder); /* `name` may be NULL */

/* As pl_tokenizer_load and pl_chat_template_load. */
pl_tokenizer *pl_custom_code_tokenizer(pl_custom_code code, const char *folder, pl_status *st);
pl_chat_template *pl_custom_code_template(pl_custom_code code, const char *folder, const char *file,
                                          pl_status *st);

/* Beyond the configuration's. Returns how many. */
size_t pl_custom_code_end_tokens(pl_custom_code code, const pl_tokenizer *t, int32_t ends[2]);
