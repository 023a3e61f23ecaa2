/* jinja.h: the part of Jinja that chat templates use, set up as transformers sets it up: a sandbox with
 * trim_blocks, lstrip_blocks and loop controls. docs/chat-templates.md lists what there is, and the rest is
 * refused by name. A compiled template never changes, and any number of threads may render it.
 *     pl_jinja *t = pl_jinja_compile(pl_slice_of("Hello, {{ name }}"), st);
 *     bool ok = t && pl_jinja_render(t, variables, max_bytes, &out, st); */
#pragma once

#include <jansson.h>

#include "common/base/size.h"
#include "common/base/status.h"
#include "coordinator/text/jinja/value.h"

#define PL_JINJA_MAX_SOURCE_BYTES (256 * PL_KIB)

typedef struct pl_jinja pl_jinja;

pl_jinja *pl_jinja_compile(pl_slice source, pl_status *st);
void pl_jinja_free(pl_jinja *t);

/* Returns the template's strings and its text between tags, end to end. These bytes are trusted (taint.h). */
pl_slice pl_jinja_literal_text(const pl_jinja *t);

/* `variables` is an object. Appends at most `max_bytes`, or leaves `out` as it was and fails: as PL_EXHAUSTED
 * at a limit on output, memory, steps or depth, and otherwise as PL_INVALID. If the host has no memory, `out`
 * has failed too. */
bool pl_jinja_render(const pl_jinja *t, const json_t *variables, size_t max_bytes, pl_taint_buffer *out,
                     pl_status *st);

/* The same, but `edit` may first change the rendering's own copy of the variables, which is a dict. */
typedef struct {
    void (*edit)(pl_sandbox *s, const pl_value *variables, void *context);
    void *context;
} pl_jinja_editor;
bool pl_jinja_render_edited(const pl_jinja *t, const json_t *variables, pl_jinja_editor editor,
                            size_t max_bytes, pl_taint_buffer *out, pl_status *st);

/* The most memory that a rendering takes, `out` aside. */
size_t pl_jinja_working_bytes(size_t max_bytes);
