/* pretokenizers.h: what tokenizer.ggml.pre stands for. A GGUF file has only the name of the step that cuts a
 * text into words. The patterns here are those of the models' own tokenizers. llama.cpp has the same, except
 * where its regular expressions can only approximate them, as with the case of letters beyond ASCII. */
#pragma once

#include <stdbool.h>

typedef struct {
    const char *names;       /* separated by spaces */
    const char *patterns[6]; /* each cuts the pieces that the one before has left */
    bool ignore_merges;      /* a word that is a token is taken whole */
    bool adds_bos;           /* the default, if the file does not say */
    bool lacks_bos;          /* there is no BOS unless the file names one */
    bool marks_spaces;       /* it merges characters, with SentencePiece's mark for a space, and not bytes */
} pl_gguf_pretokenizer;

/* The kind of tokenizer that tokenizer.ggml.model calls gemma4 has this one, whatever the file names. */
extern const pl_gguf_pretokenizer pl_gguf_gemma4_pretokenizer;

const pl_gguf_pretokenizer *pl_gguf_pretokenizer_named(const char *name); /* NULL if there is none */
