/* template_files.h: finds the text of a model's chat templates, in the order in which transformers looks.
 *     pl_template_sources sources = {0};
 *     if (pl_template_sources_of_model(folder, config, &sources, st)) use(&sources.plain);
 *     pl_template_sources_free(&sources);   // whatever the result */
#pragma once

#include <jansson.h>

#include "common/base/buffer.h"
#include "common/base/status.h"

typedef struct {
    const char *file; /* for messages; NULL if there is no such template */
    pl_buffer text;
} pl_template_source;

/* The templates that transformers names "default" and "tool_use". It never chooses any other by itself. */
typedef struct {
    pl_template_source plain, with_tools;
} pl_template_sources;

/* `config` is the contents of tokenizer_config.json, and `folder` is NULL for a model that has none. Finding
 * no template is not a failure. */
bool pl_template_sources_of_model(const char *folder, const json_t *config, pl_template_sources *sources,
                                  pl_status *st);

/* A file that the user named: a template, or a JSON object with one under "chat_template". */
bool pl_template_sources_of_file(const char *path, pl_template_sources *sources, pl_status *st);

static inline bool pl_template_sources_found(const pl_template_sources *sources) {
    return sources->plain.file || sources->with_tools.file;
}

void pl_template_sources_free(pl_template_sources *sources);
