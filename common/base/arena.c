#include "common/base/arena.h"

#include "common/base/size.h"
#include "common/base/status.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)(start), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)(start), (void)(bytes))
#endif

void *pl_take(pl_arena *a, size_t count, size_t item_bytes) {
    size_t bytes = pl_mul(count, item_bytes);
    if (bytes == 0) return NULL;
    size_t offset = a->used;
    a->used = pl_add(offset, pl_add(pl_round_up(bytes, PL_ARENA_ALIGN), PL_ARENA_ALIGN));
    if (!a->base) return NULL;
    PL_ASSERT(a->used <= a->size);
    char *buffer = (char *)a->base + offset;
    ASAN_POISON_MEMORY_REGION(buffer + bytes, a->used - offset - bytes);
    return buffer;
}

void pl_arena_forget(void *base, size_t size) {
    ASAN_UNPOISON_MEMORY_REGION(base, size);
}
