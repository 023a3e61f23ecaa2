/* terminal.c: writes to standard output, and reports a write that fails. */
#include "coordinator/cli/terminal.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "coordinator/util/json.h"
#include "coordinator/util/printable.h"

static bool flush(pl_status *st) {
    return (fflush(stdout) == 0 && !ferror(stdout)) ||
           pl_fail(st, PL_IO, "cannot write to standard output: %s", strerror(errno));
}

bool pl_print_piece(pl_slice piece, pl_status *st) {
    pl_buffer printable = {0};
    if (isatty(STDOUT_FILENO)) {
        pl_append_printable(&printable, piece.data, piece.size);
        piece = pl_slice_of_buffer(&printable);
    }
    if (piece.size > 0) fwrite(piece.data, 1, piece.size, stdout);
    bool printed = printable.failed ? pl_fail_memory(st) : flush(st);
    pl_buffer_free(&printable);
    return printed;
}

/* Each piece ends its own dimness, so that an interruption leaves the terminal as it was. */
bool pl_print_aside(pl_slice piece, pl_status *st) {
    const char *no_color = getenv("NO_COLOR");
    bool dims = isatty(STDOUT_FILENO) && !(no_color && *no_color);
    if (dims) fputs("\033[2m", stdout);
    bool printed = pl_print_piece(piece, st);
    if (dims) fputs("\033[22m", stdout);
    return printed && flush(st);
}

bool pl_print_json(pl_buffer *json, pl_status *st) {
    json_t *value =
        json->failed ? NULL : pl_json_parse_object(json->data, json->size, "the report", &(pl_status){0});
    pl_buffer_free(json);
    if (!value) return pl_fail_memory(st);
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(9));
    json_decref(value);
    putchar('\n');
    return flush(st);
}

void pl_put_measurement(pl_json_writer *w, const char *key, double value) {
    pl_json_put_tree(w, key, json_real(value));
}
