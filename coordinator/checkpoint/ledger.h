/* ledger.h: records the state of each of a model's files when it is first read, to show that none has changed
 * by the end of the load. The functions that open files report to it, so no file can be forgotten. It holds
 * no descriptor, so a checkpoint may have any number of shards.
 *     pl_ledger_use(&ledger);    // zeroed at first
 *     ... read the configuration, the headers, the tokenizer and the weights ...
 *     pl_ledger_use(NULL);
 *     pl_ledger_check(&ledger, st);
 *     pl_ledger_free(&ledger);
 * For a file that is read whole it records a digest. For a weight file, most of which has not been read yet,
 * it records a stamp (formats/file.h). A change is PL_IO, because the next start may well succeed. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "common/base/status.h"

typedef struct {
    json_t *stamps, *digests; /* by path */
    pl_status change;         /* the first that was seen, in case its reader went on without the file */
} pl_ledger;

/* From now on, records the files that this thread reads. NULL ends that. Returns the previous ledger. */
pl_ledger *pl_ledger_use(pl_ledger *ledger);
/* Records a stamp in the ledger that is in use, if any. Fails if that has a different one for the file. */
bool pl_ledger_note_stamp(const char *path, uint64_t stamp, pl_status *st);
/* Looks at every file again. No ledger may be in use. */
bool pl_ledger_check(const pl_ledger *ledger, pl_status *st);
void pl_ledger_free(pl_ledger *ledger);
