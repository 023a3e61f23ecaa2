#include "kernels/cpu/comm.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/size.h"
#include "kernels/cpu/memory.h"

#define SPIN_NS (200 * PL_MICROSECOND_NS)
#define SUM_ITEM_FLOATS 4096
#define SHARED_SUM_FLOATS 8192 /* from here on, a second barrier costs less than reading every slot whole */

pl_cpu_comm pl_cpu_comm_open(const pl_device_config *config, pl_thread_pool *pool) {
    return (pl_cpu_comm){.header = config->host_comm_memory,
                         .pool = pool,
                         .slot_bytes = pl_cpu_comm_slot_bytes(&config->shape),
                         .rank = config->rank,
                         .ranks = config->shape.ranks,
                         .deadline_ns = PL_FOREVER};
}

static void set_deadline(pl_cpu_comm *c, int64_t patience_ns) {
    int64_t now_ns = pl_now_ns();
    c->deadline_ns = patience_ns > PL_FOREVER - now_ns ? PL_FOREVER : now_ns + patience_ns;
}

bool pl_cpu_comm_check(const pl_cpu_comm *c, pl_status *st) {
    return !c->broken ||
           pl_fail(
               st, PL_DEVICE,
               "rank %u gave up waiting for the other ranks, of %u in all, to join a collective; check that "
               "they are running and that the machine is not overloaded",
               c->rank, c->ranks);
}

void pl_cpu_comm_barrier(pl_cpu_comm *c) {
    if (c->ranks == 1 || c->broken) return;
    c->barriers++;
    /* Only the last to arrive wakes the sleepers. */
    if (pl_counter_advance(&c->header->arrivals) == c->barriers * c->ranks) {
        pl_counter_advance(&c->header->barriers);
    } else {
        c->broken = !pl_counter_wait(&c->header->barriers, c->barriers, SPIN_NS, c->deadline_ns);
    }
}

static void *slot(const pl_cpu_comm *c, uint32_t barrier, uint32_t rank) {
    return (char *)(c->header + 1) + ((size_t)(barrier % 2) * c->ranks + rank) * c->slot_bytes;
}

static void *outbox(const pl_cpu_comm *c) {
    return slot(c, c->barriers + 1, c->rank);
}

static const void *inbox(const pl_cpu_comm *c, uint32_t rank) {
    return slot(c, c->barriers, rank);
}

static bool publish(pl_cpu_comm *c, const void *from, size_t bytes) {
    if (c->broken) return false;
    pl_copy_together(c->pool, outbox(c), from, bytes);
    pl_cpu_comm_barrier(c);
    return !c->broken;
}

typedef struct {
    const pl_cpu_comm *comm;
    float *to;
    size_t first, end;
} sum_job;

static void sum_item(const void *job, uint32_t item, uint32_t thread) {
    (void)thread;
    const sum_job *j = job;
    size_t first = j->first + (size_t)item * SUM_ITEM_FLOATS;
    size_t end = PL_MIN(first + SUM_ITEM_FLOATS, j->end);
    float *to = j->to;
    const float *so_far = inbox(j->comm, 0);
    for (uint32_t rank = 1; rank < j->comm->ranks; rank++, so_far = to) {
        const float *next = inbox(j->comm, rank);
        for (size_t i = first; i < end; i++) to[i] = so_far[i] + next[i];
    }
}

static void sum_slots(const pl_cpu_comm *c, float *to, size_t first, size_t end) {
    sum_job job = {.comm = c, .first = first, .end = end};
    job.to = to;
    pl_thread_pool_run(c->pool, (uint32_t)pl_ceil_div(end - first, SUM_ITEM_FLOATS), sum_item, &job);
}

/* Each rank sums one slice for all. */
static void sum_by_slices(pl_cpu_comm *c, float *to, size_t count) {
    sum_slots(c, outbox(c), count * c->rank / c->ranks, count * (c->rank + 1) / c->ranks);
    pl_cpu_comm_barrier(c);
    for (uint32_t rank = 0; rank < c->ranks && !c->broken; rank++) {
        size_t first = count * rank / c->ranks;
        size_t end = count * (rank + 1) / c->ranks;
        pl_copy_together(c->pool, to + first, (const float *)inbox(c, rank) + first,
                         (end - first) * sizeof *to);
    }
}

void pl_cpu_comm_all_reduce(pl_cpu_comm *c, float *values, size_t count) {
    if (c->ranks == 1) return;
    size_t slot_floats = c->slot_bytes / sizeof *values;
    for (size_t first = 0; first < count; first += slot_floats) {
        size_t floats = PL_MIN(slot_floats, count - first);
        if (!publish(c, values + first, floats * sizeof *values)) return;
        if (c->ranks > 2 && floats >= SHARED_SUM_FLOATS) {
            sum_by_slices(c, values + first, floats);
        } else {
            sum_slots(c, values + first, 0, floats);
        }
    }
}

void pl_cpu_comm_all_gather(pl_cpu_comm *c, void *parts, size_t part_bytes) {
    if (c->ranks == 1) return;
    for (size_t first = 0; first < part_bytes; first += c->slot_bytes) {
        size_t bytes = PL_MIN(c->slot_bytes, part_bytes - first);
        char *to = (char *)parts + first;
        if (!publish(c, to + c->rank * part_bytes, bytes)) return;
        for (uint32_t rank = 0; rank < c->ranks; rank++)
            if (rank != c->rank) pl_copy_together(c->pool, to + rank * part_bytes, inbox(c, rank), bytes);
    }
}

void pl_cpu_comm_broadcast(pl_cpu_comm *c, void *data, size_t bytes) {
    for (size_t first = 0; first < bytes && c->ranks > 1; first += c->slot_bytes) {
        size_t part_bytes = PL_MIN(c->slot_bytes, bytes - first);
        if (!publish(c, (char *)data + first, c->rank == 0 ? part_bytes : 0)) return;
        if (c->rank > 0) pl_copy_together(c->pool, (char *)data + first, inbox(c, 0), part_bytes);
    }
}

static bool sums_right(pl_cpu_comm *c, float *values, size_t count) {
    for (size_t i = 0; i < count; i++) values[i] = (float)((c->rank + 1) * (i % 251));
    pl_cpu_comm_all_reduce(c, values, count);
    size_t shares = (size_t)c->ranks * (c->ranks + 1) / 2;
    for (size_t i = 0; i < count; i++)
        if (values[i] != (float)(shares * (i % 251))) return false;
    return true;
}

static bool gathers_right(pl_cpu_comm *c) {
    uint32_t parts[PL_MAX_RANKS] = {0};
    parts[c->rank] = c->rank + 1;
    pl_cpu_comm_all_gather(c, parts, sizeof parts[0]);
    for (uint32_t rank = 0; rank < c->ranks; rank++)
        if (parts[rank] != rank + 1) return false;
    return true;
}

bool pl_cpu_comm_test(pl_cpu_comm *c, int64_t patience_ns, pl_status *st) {
    if (c->ranks == 1) return true;
    float *values = malloc(c->slot_bytes);
    if (!values) return pl_fail_memory(st);
    set_deadline(c, patience_ns);
    bool right = true;
    for (int turn = 0; turn < 2; turn++) { /* which touches both slots in full */
        uint32_t before = c->barriers;
        right &= sums_right(c, values, c->slot_bytes / sizeof *values);
        if ((c->barriers - before) % 2 == 0) pl_cpu_comm_barrier(c);
    }
    right &= gathers_right(c);
    set_deadline(c, PL_FOREVER);
    free(values);
    if (!pl_cpu_comm_check(c, st)) return false;
    return right ||
           pl_fail(st, PL_DEVICE, "a collective over shared memory gave rank %u a wrong result", c->rank);
}
