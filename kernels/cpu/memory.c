#include "kernels/cpu/memory.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/arena.h"
#include "common/base/size.h"

#define HUGE_PAGE_BYTES (2 * PL_MIB)
#define COPY_ITEM_BYTES (64 * PL_KIB)

typedef struct {
    char *to;
    const char *from; /* NULL to fill */
    uint8_t byte;
    size_t bytes;
} write_job;

static void write_item(const void *job, uint32_t item, uint32_t thread) {
    (void)thread;
    const write_job *j = job;
    size_t first = item * COPY_ITEM_BYTES;
    size_t bytes = PL_MIN(COPY_ITEM_BYTES, j->bytes - first);
    if (j->from) {
        memcpy(j->to + first, j->from + first, bytes);
    } else {
        memset(j->to + first, j->byte, bytes);
    }
}

void pl_fill_together(pl_thread_pool *pool, void *to, uint8_t byte, size_t bytes) {
    pl_thread_pool_run(pool, (uint32_t)pl_ceil_div(bytes, COPY_ITEM_BYTES), write_item,
                       &(write_job){.to = to, .byte = byte, .bytes = bytes});
}

void pl_copy_together(pl_thread_pool *pool, void *to, const void *from, size_t bytes) {
    pl_thread_pool_run(pool, (uint32_t)pl_ceil_div(bytes, COPY_ITEM_BYTES), write_item,
                       &(write_job){.to = to, .from = from, .bytes = bytes});
}

static void touch_item(const void *job, uint32_t item, uint32_t thread) {
    (void)thread;
    const write_job *j = job;
    size_t first = item * HUGE_PAGE_BYTES;
    for (size_t i = first; i < PL_MIN(first + HUGE_PAGE_BYTES, j->bytes); i += 4 * PL_KIB) j->to[i] = 0;
}

static size_t mapped_bytes(size_t bytes) {
    return pl_round_up(PL_MAX(bytes, 1), (size_t)sysconf(_SC_PAGESIZE));
}

void *pl_map_block(pl_thread_pool *pool, size_t bytes, pl_status *st) {
    size_t kept = mapped_bytes(bytes);
    char *start =
        mmap(NULL, pl_add(kept, HUGE_PAGE_BYTES), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
        const char *cause = strerror(errno);
        pl_fail(st, PL_NO_FIT, "cannot allocate %s of host memory: %s; free some, or lower --memory",
                pl_size_text(bytes).text, cause);
        return NULL;
    }
    size_t skipped = -(uintptr_t)start % HUGE_PAGE_BYTES;
    char *block = start + skipped;
    if (skipped > 0) munmap(start, skipped);
    munmap(block + kept, HUGE_PAGE_BYTES - skipped);
    madvise(block, kept, MADV_HUGEPAGE); /* small pages are only slower */
    pl_thread_pool_run(pool, (uint32_t)pl_ceil_div(bytes, HUGE_PAGE_BYTES), touch_item,
                       &(write_job){.to = block, .bytes = bytes});
    return block;
}

void pl_unmap_block(void *block, size_t bytes) {
    if (!block) return;
    pl_arena_forget(block, bytes);
    munmap(block, mapped_bytes(bytes));
}
