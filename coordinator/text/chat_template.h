/* chat_template.h: renders a conversation into a prompt with the model's own Jinja template, byte for byte
 * as transformers does, and encodes it so that only the template's own text makes control tokens. Once loaded
 * and bound, a template never changes, and any number of threads may use it.
 *     pl_chat_template *t = pl_chat_template_load(folder, NULL, &why);   // NULL: serve without chat
 *     pl_chat chat = {.messages = messages, .add_generation_prompt = true};
 *     bool ok = pl_chat_add_message(messages, pl_slice_of("user"), pl_slice_of("Hello"), st) &&
 *               pl_chat_template_render(t, &chat, max_bytes, &prompt, st) &&
 *               pl_chat_template_encode(t, tokenizer, &prompt, false, &ids, st);
 * The template writes any BOS itself, so encode the prompt without add_special_tokens. */
#pragma once

#include <jansson.h>

#include "common/base/buffer.h"
#include "common/base/status.h"
#include "coordinator/text/chat/effort.h"
#include "coordinator/text/tokenizer.h"

typedef struct pl_chat_template pl_chat_template;

/* Takes the template from `file` if that is not NULL, and else from the folder (template_files.h), which also
 * gives the special tokens. If there is no template, or it uses something that is not supported, the status
 * says so in words that are fit for a client. */
pl_chat_template *pl_chat_template_load(const char *folder, const char *file, pl_status *st);
/* The same for a model that has no folder, but the contents of a tokenizer_config.json. If that has
 * "chat_starts_with_bos", a prompt gets its bos_token wherever the template has not written it. */
pl_chat_template *pl_chat_template_from_json(json_t *config, const char *file, pl_status *st);
bool pl_chat_template_present(const char *folder);
void pl_chat_template_free(pl_chat_template *t);

/* Gives every chat these further variables, unless it has its own. It keeps a reference to the object, and
 * must be called before the template is shared. */
void pl_chat_template_set_variables(pl_chat_template *t, json_t *variables);

/* Finds which of the tokenizer's tokens are the template's markers (markers.h). Encoding needs this. */
bool pl_chat_template_bind(pl_chat_template *t, const pl_tokenizer *tokenizer, pl_status *st);
pl_controls pl_chat_template_controls(const pl_chat_template *t); /* once bound; the template keeps them */

typedef struct {
    const json_t *messages;  /* an array of objects, in OpenAI's shape */
    const json_t *tools;     /* an array, or NULL. With tools, a template named "tool_use" is preferred */
    const json_t *variables; /* an object of further variables, such as enable_thinking, or NULL */
    bool add_generation_prompt;
    bool continue_final_message; /* the prompt ends with the last message's text, not with its markup */
    pl_effort reasoning_effort;  /* In JSON, this is its name. */
} pl_chat;

/* Borrows from an object whose keys are the names of those fields. `fields` may be NULL. */
pl_chat pl_chat_from_json(const json_t *fields);
json_t *pl_chat_to_json(const pl_chat *chat); /* the reverse, as a new reference; NULL without memory */

/* Returns the most tokens of reasoning that honour the chat's effort, or its wish for no thinking, where the
 * template's variables may not be enough. Otherwise it returns -1. The messages play no part. */
int64_t pl_chat_template_thinking_limit(const pl_chat_template *t, const pl_chat *chat);

/* Returns the source of the template that chats with tools use. */
pl_slice pl_chat_template_source(const pl_chat_template *t);

/* Appends {"role": role, "content": content} to an array. Text that is not UTF-8 is PL_INVALID. */
bool pl_chat_add_message(json_t *messages, pl_slice role, pl_slice content, pl_status *st);

/* Fills `prompt`, which must be empty, or leaves it empty and fails: as PL_INVALID if the template rejects
 * the conversation or would leave a part of it out (dropped_input.h), and as PL_EXHAUSTED if the prompt would
 * pass `max_bytes` or takes too much work. */
bool pl_chat_template_render(const pl_chat_template *t, const pl_chat *chat, size_t max_bytes,
                             pl_taint_buffer *prompt, pl_status *st);

/* As pl_tokenizer_encode, with no limit, but a control token is text unless the template wrote all of it. */
bool pl_chat_template_encode(const pl_chat_template *t, const pl_tokenizer *tokenizer,
                             const pl_taint_buffer *prompt, bool add_special_tokens, pl_buffer *ids,
                             pl_status *st);

/* For the plan: the most memory that one rendering takes, the growth of `prompt` included. */
size_t pl_chat_template_render_bytes(size_t max_bytes);
