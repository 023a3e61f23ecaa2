/* fields.h: reads the sections of tokenizer.json. Each of the normalizer, pre-tokenizer, post-processor and
 * decoder is null, one step, or a "Sequence" of steps.
 *     return pl_each_step(json_object_get(root, "decoder"), "decoders", add_step, decoding, st); */
#pragma once

#include "coordinator/text/folder.h"

static inline pl_slice pl_field_text(const json_t *object, const char *key) {
    return pl_slice_of_json(json_object_get(object, key));
}

static inline bool pl_field_flag(const json_t *object, const char *key, bool otherwise) {
    const json_t *flag = json_object_get(object, key);
    return json_is_boolean(flag) ? json_is_true(flag) : otherwise;
}

static inline bool pl_step_is(const json_t *step, const char *type) {
    return pl_slice_is(pl_field_text(step, "type"), type);
}

typedef bool pl_step_reader(void *context, const json_t *step, pl_status *st);
/* `list_key` is where a Sequence of this kind keeps its steps. */
bool pl_each_step(const json_t *section, const char *list_key, pl_step_reader *read, void *context,
                  pl_status *st);

/* These fail and return false. The format names what is not supported, or what is wrong with the file. */
bool pl_unsupported(pl_status *st, const char *format, ...) PL_PRINTF(2, 3);
bool pl_damaged(pl_status *st, const char *format, ...) PL_PRINTF(2, 3);

/* When Metaspace puts its mark before a text. Files say it with "prepend_scheme" or "add_prefix_space". */
typedef enum { PL_PREPEND_NEVER, PL_PREPEND_FIRST, PL_PREPEND_ALWAYS } pl_prepend;
bool pl_read_metaspace(const json_t *step, pl_slice *mark, pl_prepend *prepend, pl_status *st);

/* Reads a Replace step, which must look for a plain string. */
bool pl_read_replace(const json_t *step, pl_slice *from, pl_slice *to, pl_status *st);
void pl_append_replaced(pl_buffer *out, pl_slice text, pl_slice from, pl_slice to);
