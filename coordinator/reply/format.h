/* format.h: finds out how a model marks its reasoning and its tool calls. The formats are the rows of
 * table.c. A pl_reply_format only points at them, so it may be copied, and a zeroed one marks nothing.
 *     pl_reply_format format;
 *     if (!pl_reply_format_choose(pl_chat_template_source(t), NULL, NULL, &format, st)) return false;
 *     pl_reply_start start = pl_reply_start_of(format, pl_taint_view(&prompt));   // for each chat */
#pragma once

#include "common/base/status.h"
#include "coordinator/text/taint.h"

typedef struct pl_reasoning_format pl_reasoning_format;
typedef struct pl_call_format pl_call_format;

typedef struct {
    const pl_reasoning_format *reasoning; /* NULL: the model does not reason, or does not mark it */
    const pl_call_format *calls;          /* NULL: it cannot be offered tools */
} pl_reply_format;

/* The names are those of vLLM's --tool-call-parser and --reasoning-parser. NULL or "auto" leaves the choice
 * to the chat template's source, which may be empty, and "none" chooses no format. It fails, as PL_INVALID,
 * for a name that is unknown or for two that cannot go together. */
bool pl_reply_format_choose(pl_slice template_source, const char *calls_name, const char *reasoning_name,
                            pl_reply_format *format, pl_status *st);

/* These list the names, from index 0 until NULL, without repeats. "auto" and "none" come first. */
const char *pl_call_format_names(size_t index);
const char *pl_reasoning_format_names(size_t index);
/* These give a format's first name, or "none" for NULL. */
const char *pl_call_format_name(const pl_call_format *calls);
const char *pl_reasoning_format_name(const pl_reasoning_format *reasoning);

/* The texts of the tokens that end a reply, from index 0 until NULL. A model's own list may lack them, and a
 * tokenizer may too. Their text is neither in a reply's grammar nor for its parser. */
#define PL_MAX_FORMAT_END_TOKENS 4
const char *pl_reply_format_end_token(pl_reply_format format, size_t index);

/* The text that ends reasoning, with its control tokens spelled out. A reply's grammar allows it anywhere in
 * reasoning. It is empty for a format that has none. */
pl_slice pl_reply_format_reasoning_end(pl_reply_format format);

/* Where the prompt leaves the model. */
typedef enum {
    PL_IN_CONTENT,       /* It goes on with some text. This suits a prompt that is no chat, too. */
    PL_BEFORE_REASONING, /* It may reason first. */
    PL_AT_REASONING,     /* The prompt has opened reasoning. */
    PL_IN_REASONING,     /* It goes on with reasoning that has begun. */
    PL_AFTER_REASONING,  /* The prompt has closed reasoning. */
} pl_reply_start;

/* Only the markers that the template wrote, or that a prefill may hold, count. */
pl_reply_start pl_reply_start_of(pl_reply_format format, pl_taint_slice prompt);
