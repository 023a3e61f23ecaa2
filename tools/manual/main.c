/* main.c: write-manual, a tool of the build.
 *     write-manual man|bash|zsh|fish FILE   writes the man page, or a shell's completions
 *     write-manual markdown FILE            brings the generated tables of a page up to date */
#include <errno.h>
#include <stdio.h>

#include "common/base/size.h"
#include "coordinator/util/small_file.h"
#include "tools/manual/manual.h"

#define USAGE "usage: write-manual man|bash|zsh|fish|markdown FILE"

static const struct {
    const char *name;
    void (*write)(pl_buffer *out);
} whole_files[] = {
    {.name = "man", .write = pl_write_man_page},
    {.name = "bash", .write = pl_write_bash_completion},
    {.name = "zsh", .write = pl_write_zsh_completion},
    {.name = "fish", .write = pl_write_fish_completion},
};

static bool update_page(const char *path, pl_buffer *out, pl_status *st) {
    pl_buffer page = {0};
    bool ok =
        pl_file_read_text(path, PL_MIB, &page, st) &&
        (pl_write_markdown_page(pl_slice_of_buffer(&page), out, st) || pl_while(st, "updating %s", path));
    pl_buffer_free(&page);
    return ok;
}

static bool compose(const char *form, const char *path, pl_buffer *out, pl_status *st) {
    if (strcmp(form, "markdown") == 0) return update_page(path, out, st);
    for (size_t i = 0; i < PL_COUNT(whole_files); i++) {
        if (strcmp(form, whole_files[i].name) != 0) continue;
        whole_files[i].write(out);
        return true;
    }
    return pl_fail(st, PL_INVALID, USAGE);
}

static bool save(const pl_buffer *text, const char *path, pl_status *st) {
    if (text->failed) return pl_fail_memory(st);
    FILE *file = fopen(path, "we");
    bool written = file && fputs(pl_buffer_text(text), file) != EOF;
    if (file && fclose(file) != 0) written = false;
    return written || pl_fail(st, PL_IO, "cannot write %s: %s", path, strerror(errno));
}

int main(int argc, char **argv) {
    pl_status st = {0};
    pl_buffer text = {0};
    if (argc != 3) {
        pl_fail(&st, PL_INVALID, USAGE);
    } else if (compose(argv[1], argv[2], &text, &st)) {
        save(&text, argv[2], &st);
    }
    if (st.code != PL_OK) fprintf(stderr, "write-manual: %s\n", st.text);
    pl_buffer_free(&text);
    return pl_exit_status(st.code);
}
