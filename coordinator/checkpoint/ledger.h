/* ledger.h: what each of a model's files was when it was first read, to show that none has changed between
 * then and the end of the load. Files are noted by the code that reads them, so none can be forgotten. No
 * descriptor is held, so a checkpoint may have any number of shards.
 *     pl_ledger_use(&ledger);    // zeroed at first
 *     ... read the configuration, the headers, the tokenizer and the weights ...
 *     pl_ledger_use(NULL);
 *     pl_ledger_check(&ledger, st);
 *     pl_ledger_free(&ledger);
 * A file that is read whole is known by its bytes. One of weights is known by its stamp, since most of its
 * bytes have yet to be seen. A change is PL_IO, because the next start may well succeed. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "common/base/status.h"

typedef struct {
    json_t *stamps, *digests; /* by path */
    pl_status change;         /* the first that was seen, in case its reader went on without the file */
} pl_ledger;

/* For the files that this thread reads from now on. It takes NULL, and returns the one that was in use. */
pl_ledger *pl_ledger_use(pl_ledger *ledger);
/* Fails if the ledger in use, if any, knows the file by another stamp. */
bool pl_ledger_note_stamp(const char *path, uint64_t stamp, pl_status *st);
/* Looks at every file again. No ledger may be in use. */
bool pl_ledger_check(const pl_ledger *ledger, pl_status *st);
void pl_ledger_free(pl_ledger *ledger);
