/* ceilings.c: the best rates that a rank's threads reach, with the processor's widest instructions whichever
 * the kernels were told to use. A trial is timed from before one barrier of all ranks until after the next,
 * so its time covers every rank's work, and their rates can be added. */
#include "common/base/size.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/memory.h"

#define READ_ITEM_BYTES (2 * PL_MIB)
#define BUFFER_PARTS 8
#define READ_ROUNDS 8
#define BURN_ITEM_ROUNDS 20000
#define BURN_ITEMS_PER_THREAD 32
#define BURN_TRIALS 60
#define SUSTAINED_TRIALS 384

static const uint32_t streams[] = {1, 4, 8, 16, 32};
static const size_t distances[] = {0, 512, 2048, 8192};
#define PATTERNS (PL_COUNT(streams) * PL_COUNT(distances))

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

static double items_per_second(pl_device *d, uint32_t items, pl_task *task, const probe *p) {
    int64_t start_ns = pl_now_ns();
    pl_cpu_comm_barrier(&d->comm);
    pl_thread_pool_run(d->pool, items, task, p);
    pl_cpu_comm_barrier(&d->comm);
    return items / pl_seconds_since(start_ns);
}

/* Over all ranks, far more than the caches that their threads can reach. */
static size_t buffer_bytes(const pl_shape *s) {
    size_t bytes = PL_MAX(PL_GIB / s->ranks, 64 * PL_MIB * s->threads);
    return pl_round_up(PL_MIN(bytes, 4 * PL_GIB), BUFFER_PARTS * READ_ITEM_BYTES * s->threads);
}

/* Each trial reads the part of the buffer that was read longest ago. */
static double read_rate(pl_device *d, const char *buffer, size_t bytes, size_t trial, size_t pattern) {
    size_t part_bytes = bytes / BUFFER_PARTS;
    probe p = {.simd = pl_isa_fastest()->simd,
               .buffer = buffer + trial % BUFFER_PARTS * part_bytes,
               .streams = streams[pattern % PL_COUNT(streams)],
               .ahead_bytes = distances[pattern / PL_COUNT(streams)]};
    return items_per_second(d, (uint32_t)(part_bytes / READ_ITEM_BYTES), read_item, &p) * READ_ITEM_BYTES;
}

/* Trials are short and take turns, so that a busy moment spoils only a few of any pattern's. The pattern that
 * did best overall then runs without a break. */
static void measure_reads(pl_device *d, const char *buffer, size_t bytes, pl_ceilings *ceilings) {
    double best = 0, totals[PATTERNS] = {0};
    for (size_t trial = 0; trial < READ_ROUNDS * PATTERNS; trial++) {
        double rate = read_rate(d, buffer, bytes, trial, trial % PATTERNS);
        totals[trial % PATTERNS] += rate;
        best = PL_MAX(best, rate);
    }
    size_t fastest = 0;
    for (size_t pattern = 1; pattern < PATTERNS; pattern++)
        if (totals[pattern] > totals[fastest]) fastest = pattern;
    double seconds_a_byte = 0;
    for (size_t trial = 0; trial < SUSTAINED_TRIALS; trial++) {
        double rate = read_rate(d, buffer, bytes, trial, fastest);
        seconds_a_byte += 1 / rate / SUSTAINED_TRIALS;
        best = PL_MAX(best, rate);
    }
    ceilings->bytes_per_second = best;
    ceilings->sustained_bytes_per_second = 1 / seconds_a_byte;
}

static double best_flops(pl_device *d) {
    probe p = {.simd = pl_isa_fastest()->simd};
    double best = 0;
    for (int trial = 0; trial < BURN_TRIALS; trial++) {
        double rate = items_per_second(d, BURN_ITEMS_PER_THREAD * d->shape.threads, burn_item, &p);
        best = PL_MAX(best, rate);
    }
    return best * p.simd->burn(BURN_ITEM_ROUNDS);
}

bool pl_cpu_ceilings(pl_device *d, pl_ceilings *ceilings, pl_status *st) {
    size_t bytes = buffer_bytes(&d->shape);
    char *buffer = pl_map_block(d->pool, bytes, st);
    float failures = buffer ? 0 : 1;
    pl_cpu_comm_all_reduce(&d->comm, &failures, 1);
    if (failures == 0) {
        measure_reads(d, buffer, bytes, ceilings);
        ceilings->flops = best_flops(d);
    } else if (buffer) {
        pl_fail(st, PL_NO_FIT, "another rank is short of memory; free some, or lower --memory");
    }
    pl_unmap_block(buffer, bytes);
    return (failures == 0 && pl_cpu_comm_check(&d->comm, st)) ||
           pl_while(st, "measuring the memory's bandwidth");
}
