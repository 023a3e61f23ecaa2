/* job.h: the memory, steps and depth that compiling one schema may use. All its memory is freed at once, so a
 * failure has nothing to undo, and jumps straight out of pl_job_run.
 *     pl_schema_job job = {.terms = t, .speller = speller};
 *     bool ok = pl_job_run(&job, compile, &context, st); */
#pragma once

#include <setjmp.h>

#include "common/base/size.h"
#include "coordinator/grammar/regex/speller.h"

#define PL_JOB_BYTES_PER_TERM 160 /* of those that the pl_terms may have */

typedef struct {
    pl_terms *terms;
    pl_speller *speller;
    bool lenient;

    /* The rest belongs to job.c. */
    struct pl_job_chunk *chunks;
    size_t chunk_used, bytes_left, steps_left;
    size_t steps_owed; /* to the pl_terms, whose bound on work is shared by all the schemas of a request */
    unsigned depth;
    struct pl_job_note **notes; /* [note_buckets] */
    size_t note_buckets, note_count;
    pl_status *st;
    jmp_buf exit;
} pl_schema_job;

/* False if `work` failed. Everything below may be called only inside it. */
bool pl_job_run(pl_schema_job *j, void (*work)(void *context), void *context, pl_status *st);

_Noreturn void pl_job_stop(pl_schema_job *j); /* The status has been set. */
_Noreturn void pl_job_too_large(pl_schema_job *j);
void pl_job_spend(pl_schema_job *j, size_t steps);
/* Call these around each level of recursion. */
void pl_job_enter(pl_schema_job *j);
void pl_job_leave(pl_schema_job *j);

void *pl_job_take(pl_schema_job *j, size_t count, size_t item_bytes); /* zeroed */
#define PL_JOB_NEW(j, type, count) ((type *)pl_job_take(j, count, sizeof(type)))
void *pl_job_copy(pl_schema_job *j, const void *bytes, size_t size);
/* Returns an array with room for one more item. It serves arrays that have only ever grown this way. */
void *pl_job_grow(pl_schema_job *j, const void *items, size_t count, size_t item_bytes);
#define PL_JOB_PUSH(j, items, count, item)                                                                   \
    do {                                                                                                     \
        __typeof__(*(items)) pushed = (item);                                                                \
        (items) = pl_job_grow(j, items, count, sizeof(__typeof__(pushed)));                                  \
        (items)[(count)++] = pushed;                                                                         \
    } while (0)

/* What is remembered from one part of the work to the next. Each topic has keys of its own. */
typedef enum {
    PL_NOTE_RESOURCES,
    PL_NOTE_URI,
    PL_NOTE_SCHEMA,
    PL_NOTE_ALL_OF,
    PL_NOTE_ANY_OF,
    PL_NOTE_PLACE,
    PL_NOTE_VALUE,
} pl_note_topic;

/* The note for a key, which starts zeroed and never moves. */
void *pl_job_note(pl_schema_job *j, pl_note_topic topic, const void *key, size_t key_bytes,
                  size_t note_bytes);
uint32_t pl_job_hash(pl_schema_job *j, pl_slice bytes);
