/* normalizer.h: the first stage of encoding, which rewrites text: NFC, Prepend and Replace. */
#pragma once

#include "coordinator/text/taint.h"
#include "coordinator/text/tokenizer/fields.h"

#define PL_MAX_NORMALIZER_STEPS 8

typedef struct {
    enum { PL_NORMALIZE_NFC, PL_NORMALIZE_PREPEND, PL_NORMALIZE_REPLACE } kind;
    pl_slice from, to;
    bool first_only;    /* for a text that nothing comes before */
    bool unless_spaced; /* not for a text that begins with a space, or with what would be put before it */
} pl_normalizer_step;

/* Borrows strings from the section that it was read from. */
typedef struct {
    pl_normalizer_step steps[PL_MAX_NORMALIZER_STEPS];
    size_t count;
} pl_normalizer;

bool pl_normalizer_read(pl_normalizer *n, const json_t *section, pl_status *st);

/* Points `text` at its normal form, which may be in either buffer, and `taint` at that form's taint. Whatever
 * is made of trusted bytes alone is trusted. Fails only for want of memory. */
bool pl_normalize(const pl_normalizer *n, pl_slice *text, pl_taint_slice *taint, bool first,
                  pl_taint_buffer scratch[2], pl_status *st);
