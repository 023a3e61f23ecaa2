#include "coordinator/checkpoint/formats/contents.h"

#include <stdlib.h>
#include <string.h>

#include "coordinator/checkpoint/formats/gguf.h"
#include "coordinator/checkpoint/formats/pytorch.h"
#include "coordinator/checkpoint/formats/safetensors.h"

/* Files that are often found in place of the weights, and that deserve a message of their own. */
static const struct {
    const char *magic, *message;
} mistakes[] = {
    {"version ", "is a Git LFS pointer, not the weights; run `git lfs pull` in its folder"},
    {"<!DOCTYP", "is a web page, not the weights; " PL_FETCH_AGAIN},
    {"\x80\x02\x8a\x0a", "is in the format of PyTorch before 1.6, which is not supported; load it in "
                         "transformers, and call save_pretrained"},
};

static bool starts_with(const char *start, const char *magic) {
    return strncmp(start, magic, strlen(magic)) == 0;
}

static bool read_by_magic(const pl_file *f, pl_contents *c, pl_status *st) {
    char start[9] = "";
    if (!pl_file_read(f, 0, start, sizeof start - 1, st)) return false;
    for (size_t i = 0; i < PL_COUNT(mistakes); i++)
        if (starts_with(start, mistakes[i].magic))
            return pl_fail(st, PL_INVALID, "%s %s", f->path, mistakes[i].message);
    if (starts_with(start, PL_GGUF_MAGIC)) return pl_gguf_read_contents(f, c, st);
    return starts_with(start, "PK\3\4") ? pl_pytorch_read_contents(f, c, st)
                                        : pl_safetensors_read_contents(f, c, st);
}

bool pl_contents_read(const char *path, pl_contents *c, pl_status *st) {
    *c = (pl_contents){0};
    pl_file f;
    bool ok = pl_file_open(&f, path, st) && read_by_magic(&f, c, st);
    pl_file_close(&f);
    return ok;
}

void pl_contents_free(pl_contents *c) {
    json_decref(c->names);
    free(c->entries);
    *c = (pl_contents){0};
}
