#include "coordinator/checkpoint/formats/entries.h"

#include <stdlib.h>

#define MAX_ENTRIES 250000

bool pl_entries_reserve(const pl_file *f, pl_contents *c, uint64_t count, pl_status *st) {
    if (count > MAX_ENTRIES) return pl_file_damaged(f, st, "it claims more than %d tensors", MAX_ENTRIES);
    c->entries = calloc(count + 1, sizeof *c->entries);
    c->names = json_array();
    return (c->entries && c->names) || pl_fail_memory(st);
}

pl_entry *pl_entries_add(pl_contents *c, const char *name, size_t length) {
    json_t *copy = json_stringn_nocheck(name, length);
    if (json_array_append_new(c->names, copy) != 0) return NULL;
    c->entries[c->count].name = json_string_value(copy);
    return &c->entries[c->count++];
}

static int compare_offsets(const void *left, const void *right) {
    const pl_entry *a = left;
    const pl_entry *b = right;
    if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes); /* an empty tensor shares its offset */
}

void pl_entries_sort_by_offset(pl_contents *c) {
    qsort(c->entries, c->count, sizeof *c->entries, compare_offsets);
}
