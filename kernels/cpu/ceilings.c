/* ceilings.c: the best rates that a rank's threads reach, with the processor's widest instructions whichever
 * the kernels were told to use. A trial starts and ends with a meeting of all ranks, so none is timed while
 * another rests. */
#include "common/base/size.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/memory.h"

#define READ_ITEM_BYTES (2 * PL_MIB)
#define BURN_ITEM_ROUNDS 20000
#define BURN_ITEMS_PER_THREAD 32
#define BURN_TRIALS 12
#define READ_TRIALS 2

typedef struct {
    const pl_simd *simd;
    const char *buffer;
    uint32_t streams;
    size_t ahead_bytes;
} probe;

static void read_item(const void *job, uint32_t item, uint32_t thread) {
    (void)thread;
    const probe *p = job;
    p->simd->read(p->buffer + item * READ_ITEM_BYTES, READ_ITEM_BYTES, p->streams, p->ahead_bytes);
}

static void burn_item(const void *job, uint32_t item, uint32_t thread) {
    (void)item, (void)thread;
    const probe *p = job;
    p->simd->burn(BURN_ITEM_ROUNDS);
}

static double best_items_per_second(pl_device *d, uint32_t items, pl_task *task, const probe *p, int trials) {
    double best = 0;
    for (int trial = 0; trial < trials; trial++) {
        pl_link_meet(&d->link);
        int64_t start_ns = pl_now_ns();
        pl_pool_run(d->pool, items, task, p);
        pl_link_meet(&d->link);
        double rate = items / pl_seconds_since(start_ns);
        best = PL_MAX(best, rate);
    }
    return best;
}

/* Over all ranks, far more than the caches that their threads can reach. */
static size_t buffer_bytes(const pl_shape *s) {
    size_t bytes = PL_MAX(PL_GIB / s->ranks, 64 * PL_MIB * s->threads);
    return pl_round_up(PL_MIN(bytes, 4 * PL_GIB), READ_ITEM_BYTES);
}

static double best_read_rate(pl_device *d, probe *p, size_t bytes) {
    static const size_t distances[] = {0, 1024, 4096};
    double best = 0;
    for (p->streams = 1; p->streams <= 8; p->streams *= 2) {
        for (size_t i = 0; i < PL_COUNT(distances); i++) {
            p->ahead_bytes = distances[i];
            double rate =
                best_items_per_second(d, (uint32_t)(bytes / READ_ITEM_BYTES), read_item, p, READ_TRIALS);
            best = PL_MAX(best, rate);
        }
    }
    return best * READ_ITEM_BYTES;
}

bool pl_cpu_ceilings(pl_device *d, double *bytes_per_second, double *flops, pl_status *st) {
    size_t bytes = buffer_bytes(&d->shape);
    char *buffer = pl_map_block(d->pool, bytes, st);
    float failures = buffer ? 0 : 1;
    pl_link_sum(&d->link, &failures, 1);
    if (failures == 0) {
        probe p = {.simd = pl_simd_fastest(), .buffer = buffer};
        *bytes_per_second = best_read_rate(d, &p, bytes);
        *flops =
            p.simd->burn(BURN_ITEM_ROUNDS) *
            best_items_per_second(d, BURN_ITEMS_PER_THREAD * d->shape.threads, burn_item, &p, BURN_TRIALS);
    } else if (buffer) {
        pl_fail(st, PL_NO_FIT, "another rank is short of memory; free some, or lower --memory");
    }
    pl_unmap_block(buffer, bytes);
    return (failures == 0 && pl_link_check(&d->link, st)) || pl_while(st, "measuring the memory's bandwidth");
}
