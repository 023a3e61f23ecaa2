#include "coordinator/checkpoint/formats/contents.h"

#include <stdlib.h>
#include <string.h>

/* What is often found in place of the weights. */
static const struct {
    const char *magic, *message;
} impostors[] = {
    {"version ", "is a Git LFS pointer, not the weights; run `git lfs pull` in its folder"},
    {"<!DOCTYP", "is a web page, not the weights; " PL_FETCH_AGAIN},
    {"\x80\x02\x8a\x0a", "is in the format of PyTorch before 1.6, which is not supported; load it in "
                         "transformers, and call save_pretrained"},
};

static bool starts_with(const char *start, const char *magic) {
    return strncmp(start, magic, strlen(magic)) == 0;
}

static bool read_by_content(const pl_file *f, pl_contents *c, pl_status *st) {
    char start[9] = "";
    if (!pl_file_read(f, 0, start, sizeof start - 1, st)) return false;
    for (size_t i = 0; i < PL_COUNT(impostors); i++)
        if (starts_with(start, impostors[i].magic))
            return pl_fail(st, PL_INVALID, "%s %s", f->path, impostors[i].message);
    if (starts_with(start, "GGUF")) return pl_gguf_read_contents(f, c, st);
    return starts_with(start, "PK\3\4") ? pl_pytorch_read(f, c, st) : pl_safetensors_read(f, c, st);
}

bool pl_contents_read(const char *path, pl_contents *c, pl_status *st) {
    *c = (pl_contents){0};
    pl_file f;
    bool ok = pl_file_open(&f, path, st) && read_by_content(&f, c, st);
    pl_file_close(&f);
    return ok;
}

void pl_contents_free(pl_contents *c) {
    json_decref(c->names);
    free(c->entries);
    *c = (pl_contents){0};
}

bool pl_is_gguf(const char *path) {
    char start[5] = "";
    pl_status st = {0};
    pl_file f;
    if (pl_file_open(&f, path, &st)) pl_file_read(&f, 0, start, sizeof start - 1, &st);
    pl_file_close(&f);
    return starts_with(start, "GGUF");
}

bool pl_contents_reserve(const pl_file *f, pl_contents *c, uint64_t count, pl_status *st) {
    if (count > PL_MAX_ENTRIES)
        return pl_file_damaged(f, st, "it claims more than %d tensors", PL_MAX_ENTRIES);
    c->entries = calloc(count + 1, sizeof *c->entries);
    c->names = json_array();
    return (c->entries && c->names) || pl_fail_memory(st);
}

pl_entry *pl_contents_add(pl_contents *c, const char *name, size_t length) {
    json_t *copy = json_stringn_nocheck(name, length);
    if (json_array_append_new(c->names, copy) != 0) return NULL;
    c->entries[c->count].name = json_string_value(copy);
    return &c->entries[c->count++];
}

static int compare_places(const void *left, const void *right) {
    const pl_entry *a = left;
    const pl_entry *b = right;
    if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes); /* an empty tensor shares its offset */
}

void pl_contents_sort(pl_contents *c) {
    qsort(c->entries, c->count, sizeof *c->entries, compare_places);
}
