/* form.h: reads a request's named values from a JSON object, and makes sure that none is ignored. Only types
 * are checked here; the engine checks ranges.
 *     pl_form f = pl_form_open(object, false, &scratch, st);
 *     pl_form_flag(&f, "stream", &stream);   // leaves `stream` as it is if the field is absent or null
 *     pl_form_sampling(&f, PL_CHAT_API, &request.sampling);
 *     if (!pl_form_close(&f)) refuse();      // also for any field that nothing read
 * After a failure every field counts as absent. What is read borrows from the object and the scratch. */
#pragma once

#include <jansson.h>

#include "coordinator/api/scratch.h"
#include "coordinator/engine/engine.h"
#include "coordinator/sampling/table.h"

#define PL_MAX_FIELDS 128

typedef struct {
    json_t *unread;
    /* As tensors and Triton's parameters need: a list of one is its item, and a string may spell a number. */
    bool lenient;
    pl_scratch *scratch;
    pl_status *st;
} pl_form;

pl_form pl_form_open(json_t *object, bool lenient, pl_scratch *scratch, pl_status *st);
/* Fails for a field that nothing read. The exception is an option of another server (unsupported.h) whose
 * value would change nothing. */
bool pl_form_close(pl_form *f);

/* Each of these returns whether the field was given, and read without a failure. */
json_t *pl_form_value(pl_form *f, const char *name);
bool pl_form_flag(pl_form *f, const char *name, bool *value);
bool pl_form_integer(pl_form *f, const char *name, int64_t *value);
bool pl_form_text(pl_form *f, const char *name, pl_slice *value);

/* Reads every option of the sampling table, under its own name and its aliases in that API. */
void pl_form_sampling(pl_form *f, pl_sampling_api api, pl_sampling_params *p);

bool pl_form_has(const pl_form *f, const char *name); /* The field is given, and stays unread. */

/* Adds a field for another reader to find. Something else must hold the value for as long as the form. */
bool pl_form_supply(pl_form *f, const char *name, json_t *value);

/* For values inside fields. These return false or NULL once they have failed the form. */
bool pl_form_refuse(pl_form *f, const char *name, const char *expected); /* "NAME must be EXPECTED" */
bool pl_form_tokens(pl_form *f, const char *name, const json_t *list, const int32_t **tokens, size_t *count);
void *pl_form_take(pl_form *f, size_t count, size_t item_bytes);
pl_slice pl_form_json_text(pl_form *f, const json_t *value); /* in the scratch; empty after a failure */

static inline bool pl_form_ok(const pl_form *f) {
    return f->st->code == PL_OK;
}
