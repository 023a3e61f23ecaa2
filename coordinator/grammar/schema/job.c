#include "coordinator/grammar/schema/job.h"

#include <stdlib.h>

#include "common/base/random.h"

enum {
    STEPS_PER_TERM = 56, /* of some ten nanoseconds; under half of what the pl_terms allows */
    STEPS_PER_PAYMENT = 4096,
    BYTES_PER_STEP = 16,
    MAX_DEPTH = 200,
    FIRST_CHUNK_BYTES = 32 << 10,
    LARGEST_CHUNK_BYTES = 1 << 20,
    FIRST_BUCKETS = 64,
    FIRST_ITEMS = 4,
};

struct pl_job_chunk {
    struct pl_job_chunk *previous;
    size_t size;
    char bytes[];
};

struct pl_job_note {
    struct pl_job_note *next;
    const void *key;
    size_t key_bytes;
    uint32_t hash;
    pl_note_topic topic;
    char note[];
};

static bool attempt(pl_schema_job *j, void (*work)(void *context), void *context) {
    if (setjmp(j->exit)) return false;
    work(context);
    return true;
}

bool pl_job_run(pl_schema_job *j, void (*work)(void *context), void *context, pl_status *st) {
    j->st = st;
    j->bytes_left = (size_t)PL_JOB_BYTES_PER_TERM * pl_terms_max(j->terms);
    j->steps_left = (size_t)STEPS_PER_TERM * pl_terms_max(j->terms);
    bool ok = attempt(j, work, context);
    while (j->chunks) {
        struct pl_job_chunk *previous = j->chunks->previous;
        free(j->chunks);
        j->chunks = previous;
    }
    return ok;
}

void pl_job_stop(pl_schema_job *j) {
    longjmp(j->exit, 1);
}

void pl_job_too_large(pl_schema_job *j) {
    /* With more terms there may be room, so tell the caller as any other bound would. */
    if (pl_terms_max(j->terms) < PL_MAX_TERMS) pl_terms_spend(j->terms, UINT32_MAX);
    pl_fail(j->st, PL_INVALID,
            "the schema is too large, or combines too many alternatives; use fewer properties, values or "
            "branches");
    pl_job_stop(j);
}

void pl_job_spend(pl_schema_job *j, size_t steps) {
    if (steps > j->steps_left) pl_job_too_large(j);
    j->steps_left -= steps;
    j->steps_owed += steps;
    if (j->steps_owed < STEPS_PER_PAYMENT) return;
    pl_terms_spend(j->terms, (uint32_t)j->steps_owed);
    j->steps_owed = 0;
    if (!pl_terms_check(j->terms, j->st)) pl_job_stop(j);
}

void pl_job_enter(pl_schema_job *j) {
    if (++j->depth > MAX_DEPTH) {
        pl_fail(j->st, PL_INVALID, "the schema is nested too deeply; shorten its chains of $ref and allOf");
        pl_job_stop(j);
    }
    if (!pl_terms_check(j->terms, j->st)) pl_job_stop(j);
}

void pl_job_leave(pl_schema_job *j) {
    j->depth--;
}

static void add_chunk(pl_schema_job *j, size_t least_bytes) {
    size_t size = j->chunks ? PL_MIN(2 * j->chunks->size, (size_t)LARGEST_CHUNK_BYTES) : FIRST_CHUNK_BYTES;
    size_t room = pl_sub(j->bytes_left, sizeof(struct pl_job_chunk));
    if (room == 0 || least_bytes > room) pl_job_too_large(j);
    size = PL_MIN(PL_MAX(size, least_bytes), room);
    j->bytes_left = room - size;
    struct pl_job_chunk *chunk = malloc(sizeof *chunk + size);
    if (!chunk) {
        pl_fail_memory(j->st);
        pl_job_stop(j);
    }
    *chunk = (struct pl_job_chunk){.previous = j->chunks, .size = size};
    j->chunks = chunk;
    j->chunk_used = 0;
}

void *pl_job_take(pl_schema_job *j, size_t count, size_t item_bytes) {
    size_t size = pl_round_up(pl_mul(count, item_bytes), sizeof(uint64_t));
    if (!j->chunks || size > j->chunks->size - j->chunk_used) add_chunk(j, size);
    char *taken = j->chunks->bytes + j->chunk_used;
    j->chunk_used += size;
    pl_job_spend(j, size / BYTES_PER_STEP);
    return memset(taken, 0, size);
}

void *pl_job_copy(pl_schema_job *j, const void *bytes, size_t size) {
    void *copy = pl_job_take(j, size, 1);
    return size ? memcpy(copy, bytes, size) : copy;
}

void *pl_job_grow(pl_schema_job *j, const void *items, size_t count, size_t item_bytes) {
    if (count == 0) return pl_job_take(j, FIRST_ITEMS, item_bytes);
    bool full = count >= FIRST_ITEMS && (count & (count - 1)) == 0;
    return full ? memcpy(pl_job_take(j, 2 * count, item_bytes), items, count * item_bytes) : (void *)items;
}

uint32_t pl_job_hash(pl_schema_job *j, pl_slice bytes) {
    pl_job_spend(j, 1 + bytes.size / 32);
    uint64_t hash = bytes.size;
    for (size_t at = 0; at < bytes.size; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, bytes.data + at, PL_MIN(sizeof word, bytes.size - at));
        hash = pl_mix64(hash ^ word);
    }
    return (uint32_t)hash;
}

static void add_buckets(pl_schema_job *j) {
    size_t count = j->note_buckets ? 4 * j->note_buckets : FIRST_BUCKETS;
    struct pl_job_note **buckets = PL_JOB_NEW(j, struct pl_job_note *, count);
    for (size_t i = 0; i < j->note_buckets; i++)
        for (struct pl_job_note *n = j->notes[i], *next; n; n = next) {
            next = n->next;
            n->next = buckets[n->hash & (count - 1)];
            buckets[n->hash & (count - 1)] = n;
        }
    j->notes = buckets;
    j->note_buckets = count;
}

void *pl_job_note(pl_schema_job *j, pl_note_topic topic, const void *key, size_t key_bytes,
                  size_t note_bytes) {
    if (j->note_count == j->note_buckets) add_buckets(j);
    pl_slice wanted = {key, key_bytes};
    uint32_t hash = pl_job_hash(j, wanted) + topic;
    struct pl_job_note **bucket = &j->notes[hash & (j->note_buckets - 1)];
    for (struct pl_job_note *n = *bucket; n; n = n->next) {
        pl_job_spend(j, 1);
        if (n->hash == hash && n->topic == topic && pl_slice_equal((pl_slice){n->key, n->key_bytes}, wanted))
            return n->note;
    }
    struct pl_job_note *n = pl_job_take(j, 1, sizeof *n + note_bytes);
    *n = (struct pl_job_note){.next = *bucket,
                              .key = pl_job_copy(j, key, key_bytes),
                              .key_bytes = key_bytes,
                              .hash = hash,
                              .topic = topic};
    *bucket = n;
    j->note_count++;
    return n->note;
}
