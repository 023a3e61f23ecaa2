/* tensors.h: some of a model's settings show only in which tensors its files have, or lie in a tensor. This
 * reads what is needed for those from the headers of all the parts.
 *     pl_gguf_tensors t;
 *     if (pl_gguf_tensors_read(path, metadata, &t, st)) tied = !pl_gguf_has(&t, "output.weight");
 *     pl_gguf_tensors_free(&t);   // whatever the result */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "common/base/status.h"

typedef struct {
    json_t *names;    /* as the keys of an object */
    json_t *divisors; /* the tensors of rotary factors, as lists under their names */
    uint32_t vocab;
} pl_gguf_tensors;

bool pl_gguf_tensors_read(const char *path, const json_t *metadata, pl_gguf_tensors *t, pl_status *st);
void pl_gguf_tensors_free(pl_gguf_tensors *t);

bool pl_gguf_has(const pl_gguf_tensors *t, const char *name);
/* `name` is what follows the layer's number: "attn_sinks.weight". */
bool pl_gguf_layer_has(const pl_gguf_tensors *t, uint32_t layer, const char *name);
