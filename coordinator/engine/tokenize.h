/* tokenize.h: turns a prompt of text or messages into tokens, on the caller's thread and without the engine's
 * lock. tokenize.c also has the functions of engine.h that tokenize and detokenize. */
#pragma once

#include "coordinator/engine/state.h"

/* Up to this much text takes about a millisecond to tokenize, and never waits behind a longer one. */
#define PL_SHORT_TEXT_BYTES (16 * PL_KIB)

/* Sets the model's leading_tokens and trailing_tokens. */
bool pl_count_added_tokens(pl_served_model *served, pl_status *st);
/* Estimates the size of a prompt's text once it is rendered. It is 0 for token ids. */
size_t pl_prompt_rendered_bytes(const pl_prompt *prompt);

typedef struct {
    const pl_prompt *prompt; /* a valid one, of text or messages */
    pl_slice suffix;
    bool add_special_tokens;
    /* These receive a chat's text, and where that leaves the model. Either may be NULL. */
    pl_buffer *rendered;
    pl_reply_start *start;
} pl_encoding;

/* Appends the prompt's tokens. */
bool pl_prompt_encode(pl_engine *e, const pl_encoding *encoding, pl_buffer *tokens, pl_status *st);
/* The most memory that all concurrent calls of pl_prompt_encode take together. */
size_t pl_prompt_encode_bytes(const pl_settings *settings);
size_t pl_long_prompt_bytes(const pl_settings *settings); /* the part for whoever holds `long_text` */
