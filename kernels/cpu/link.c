#include "kernels/cpu/link.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/size.h"
#include "kernels/cpu/memory.h"

#define SPIN_NS (200 * PL_MICROSECOND_NS)
#define SUM_ITEM_FLOATS 4096
#define SHARED_SUM_FLOATS 8192 /* from here on, a second meeting costs less than reading every slot whole */

pl_link pl_link_open(const pl_device_config *config, pl_pool *pool) {
    return (pl_link){.header = config->host_link,
                     .pool = pool,
                     .slot_bytes = pl_link_slot_bytes(&config->shape),
                     .rank = config->rank,
                     .ranks = config->shape.ranks,
                     .deadline_ns = PL_FOREVER};
}

static void set_deadline(pl_link *l, int64_t patience_ns) {
    int64_t now_ns = pl_now_ns();
    l->deadline_ns = patience_ns > PL_FOREVER - now_ns ? PL_FOREVER : now_ns + patience_ns;
}

bool pl_link_check(const pl_link *l, pl_status *st) {
    return !l->broken ||
           pl_fail(
               st, PL_DEVICE,
               "rank %u gave up waiting for the other ranks, of %u in all, to join a collective; check that "
               "they are running and that the machine is not overloaded",
               l->rank, l->ranks);
}

void pl_link_meet(pl_link *l) {
    if (l->ranks == 1 || l->broken) return;
    l->meetings++;
    /* Only the last to arrive wakes the sleepers. */
    if (pl_counter_advance(&l->header->arrivals) == l->meetings * l->ranks) {
        pl_counter_advance(&l->header->meetings);
    } else {
        l->broken = !pl_counter_wait(&l->header->meetings, l->meetings, SPIN_NS, l->deadline_ns);
    }
}

static void *slot(const pl_link *l, uint32_t meeting, uint32_t rank) {
    return (char *)(l->header + 1) + ((size_t)(meeting % 2) * l->ranks + rank) * l->slot_bytes;
}

static void *outbox(const pl_link *l) {
    return slot(l, l->meetings + 1, l->rank);
}

static const void *inbox(const pl_link *l, uint32_t rank) {
    return slot(l, l->meetings, rank);
}

static bool publish(pl_link *l, const void *from, size_t bytes) {
    if (l->broken) return false;
    pl_copy_together(l->pool, outbox(l), from, bytes);
    pl_link_meet(l);
    return !l->broken;
}

typedef struct {
    const pl_link *link;
    float *to;
    size_t first, end;
} sum_job;

static void sum_item(const void *job, uint32_t item, uint32_t thread) {
    (void)thread;
    const sum_job *j = job;
    size_t first = j->first + (size_t)item * SUM_ITEM_FLOATS;
    size_t end = PL_MIN(first + SUM_ITEM_FLOATS, j->end);
    float *to = j->to;
    const float *so_far = inbox(j->link, 0);
    for (uint32_t rank = 1; rank < j->link->ranks; rank++, so_far = to) {
        const float *next = inbox(j->link, rank);
        for (size_t i = first; i < end; i++) to[i] = so_far[i] + next[i];
    }
}

static void sum_slots(const pl_link *l, float *to, size_t first, size_t end) {
    sum_job job = {.link = l, .first = first, .end = end};
    job.to = to;
    pl_pool_run(l->pool, (uint32_t)pl_ceil_div(end - first, SUM_ITEM_FLOATS), sum_item, &job);
}

/* Each rank sums one slice for all. */
static void sum_by_slices(pl_link *l, float *to, size_t count) {
    sum_slots(l, outbox(l), count * l->rank / l->ranks, count * (l->rank + 1) / l->ranks);
    pl_link_meet(l);
    for (uint32_t rank = 0; rank < l->ranks && !l->broken; rank++) {
        size_t first = count * rank / l->ranks;
        size_t end = count * (rank + 1) / l->ranks;
        pl_copy_together(l->pool, to + first, (const float *)inbox(l, rank) + first,
                         (end - first) * sizeof *to);
    }
}

void pl_link_sum(pl_link *l, float *values, size_t count) {
    if (l->ranks == 1) return;
    size_t slot_floats = l->slot_bytes / sizeof *values;
    for (size_t first = 0; first < count; first += slot_floats) {
        size_t floats = PL_MIN(slot_floats, count - first);
        if (!publish(l, values + first, floats * sizeof *values)) return;
        if (l->ranks > 2 && floats >= SHARED_SUM_FLOATS) {
            sum_by_slices(l, values + first, floats);
        } else {
            sum_slots(l, values + first, 0, floats);
        }
    }
}

void pl_link_gather(pl_link *l, void *parts, size_t part_bytes) {
    if (l->ranks == 1) return;
    for (size_t first = 0; first < part_bytes; first += l->slot_bytes) {
        size_t bytes = PL_MIN(l->slot_bytes, part_bytes - first);
        char *to = (char *)parts + first;
        if (!publish(l, to + l->rank * part_bytes, bytes)) return;
        for (uint32_t rank = 0; rank < l->ranks; rank++)
            if (rank != l->rank) pl_copy_together(l->pool, to + rank * part_bytes, inbox(l, rank), bytes);
    }
}

void pl_link_broadcast(pl_link *l, void *data, size_t bytes) {
    for (size_t first = 0; first < bytes && l->ranks > 1; first += l->slot_bytes) {
        size_t part_bytes = PL_MIN(l->slot_bytes, bytes - first);
        if (!publish(l, (char *)data + first, l->rank == 0 ? part_bytes : 0)) return;
        if (l->rank > 0) pl_copy_together(l->pool, (char *)data + first, inbox(l, 0), part_bytes);
    }
}

static bool sums_right(pl_link *l, float *values, size_t count) {
    for (size_t i = 0; i < count; i++) values[i] = (float)((l->rank + 1) * (i % 251));
    pl_link_sum(l, values, count);
    size_t shares = (size_t)l->ranks * (l->ranks + 1) / 2;
    for (size_t i = 0; i < count; i++)
        if (values[i] != (float)(shares * (i % 251))) return false;
    return true;
}

static bool gathers_right(pl_link *l) {
    uint32_t parts[PL_MAX_RANKS] = {0};
    parts[l->rank] = l->rank + 1;
    pl_link_gather(l, parts, sizeof parts[0]);
    for (uint32_t rank = 0; rank < l->ranks; rank++)
        if (parts[rank] != rank + 1) return false;
    return true;
}

bool pl_link_test(pl_link *l, int64_t patience_ns, pl_status *st) {
    if (l->ranks == 1) return true;
    float *values = malloc(l->slot_bytes);
    if (!values) return pl_fail_memory(st);
    set_deadline(l, patience_ns);
    bool right = true;
    for (int turn = 0; turn < 2; turn++) { /* which touches both slots in full */
        uint32_t before = l->meetings;
        right &= sums_right(l, values, l->slot_bytes / sizeof *values);
        if ((l->meetings - before) % 2 == 0) pl_link_meet(l);
    }
    right &= gathers_right(l);
    set_deadline(l, PL_FOREVER);
    free(values);
    if (!pl_link_check(l, st)) return false;
    return right ||
           pl_fail(st, PL_DEVICE, "a collective over shared memory gave rank %u a wrong result", l->rank);
}
