#include "tests/emulator/core/handle.h"

#include <stdlib.h>
#include <string.h>

#include "tests/emulator/core/report.h"

typedef struct {
    const char *kind;
    const void *handle;
} entry;

static entry *entries;
static size_t count;

static entry *find(const char *kind, const void *handle) {
    for (size_t i = 0; i < count; i++)
        if (entries[i].handle == handle && !strcmp(entries[i].kind, kind)) return &entries[i];
    return NULL;
}

void *pl_emu_handle_new(const char *kind, size_t bytes) {
    void *handle = pl_emu_zeroed(bytes);
    entries = pl_emu_resized(entries, (count + 1) * sizeof *entries);
    entries[count++] = (entry){kind, handle};
    return handle;
}

void pl_emu_handle_check(const char *kind, const void *handle) {
    pl_emu_require(find(kind, handle), "%p is no %s: it was never created, or was destroyed", handle, kind);
}

void pl_emu_handle_free(const char *kind, void *handle) {
    pl_emu_handle_check(kind, handle);
    entry *found = find(kind, handle);
    *found = entries[--count];
    free(handle);
}
