/* markdown_page.c: finds the generated tables in a page, and leaves the prose around them as it is. */
#include "tools/manual/manual.h"

#define START_BEFORE_NAME "<!-- generated table: "
#define START_AFTER_NAME " -->\n"
#define END "<!-- end of generated table -->"

bool pl_write_markdown_page(pl_slice page, pl_buffer *out, pl_status *st) {
    size_t copied = 0;
    for (size_t start; (start = pl_slice_find(page, copied, pl_slice_of(START_BEFORE_NAME))) != SIZE_MAX;) {
        size_t name_start = start + strlen(START_BEFORE_NAME);
        size_t name_end = pl_slice_find(page, name_start, pl_slice_of(START_AFTER_NAME));
        size_t end = pl_slice_find(page, name_start, pl_slice_of(END));
        /* With an end missing, the prose up to the next table's end would be overwritten. */
        size_t next_start = pl_slice_find(page, name_start, pl_slice_of(START_BEFORE_NAME));
        if (end == SIZE_MAX || name_end > end || next_start < end)
            return pl_fail(st, PL_INVALID, "a generated table has no end; add the line " END);

        pl_slice name = pl_slice_between(page, name_start, name_end);
        pl_buffer_append_slice(out, pl_slice_between(page, copied, name_end));
        pl_buffer_append_text(out, START_AFTER_NAME "\n");
        if (!pl_write_markdown_table(name, out))
            return pl_fail(st, PL_INVALID, "no table is called '%.*s'; tools/manual/manual.h lists the names",
                           (int)name.size, name.data);
        pl_buffer_append_text(out, "\n");
        copied = end;
    }
    pl_buffer_append_slice(out, pl_slice_between(page, copied, page.size));
    return true;
}
