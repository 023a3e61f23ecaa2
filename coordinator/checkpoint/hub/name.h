/* name.h: what a model's name on the hub refers to. It makes no request.
 *     OWNER/NAME             a folder of safetensors or PyTorch files (the oldest names have no OWNER/)
 *     OWNER/NAME/FILE.gguf   that file, with the other parts of its split
 *     OWNER/NAME:Q4_K_M      the GGUF file of that quantisation, as llama.cpp, Ollama and vLLM name it */
#pragma once

#include <jansson.h>
#include <limits.h>

#include "common/base/status.h"

typedef struct {
    char repository[264];
    char gguf[PATH_MAX]; /* the first part of any split; empty if no file is named */
    const char *tag;     /* what follows the colon, in the text that was parsed; or NULL */
} pl_hub_name;

/* Returns false if the text has none of those forms. */
bool pl_hub_name_parse(const char *text, pl_hub_name *name);

/* Sets `name->gguf` to the one model among `files`, an array of paths, that has the name's tag. */
bool pl_hub_name_choose_gguf(pl_hub_name *name, const json_t *files, pl_status *st);
