#include "coordinator/cli/terminal.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

void pl_append_printable(pl_buffer *out, const char *text, size_t size) {
    const unsigned char *bytes = (const unsigned char *)text;
    for (size_t i = 0; i < size; i++) {
        bool high_control = bytes[i] == 0xC2 && i + 1 < size && bytes[i + 1] >= 0x80 && bytes[i + 1] < 0xA0;
        if (high_control) i++;
        if (high_control || bytes[i] == 0x7F || (bytes[i] < 0x20 && bytes[i] != '\n' && bytes[i] != '\t')) {
            pl_buffer_printf(out, "\\x%02x", bytes[i]);
        } else {
            pl_buffer_append(out, &bytes[i], 1);
        }
    }
}

static bool flush(pl_status *st) {
    return (fflush(stdout) == 0 && !ferror(stdout)) ||
           pl_fail(st, PL_IO, "cannot write to standard output: %s", strerror(errno));
}

bool pl_print_piece(pl_text piece, pl_status *st) {
    pl_buffer printable = {0};
    if (isatty(STDOUT_FILENO)) {
        pl_append_printable(&printable, piece.data, piece.size);
        piece = (pl_text){printable.data, printable.size};
    }
    if (piece.size > 0) fwrite(piece.data, 1, piece.size, stdout);
    bool printed = printable.failed ? pl_fail_memory(st) : flush(st);
    pl_buffer_free(&printable);
    return printed;
}

bool pl_print_json(json_t *value, pl_status *st) {
    if (!value) return pl_fail_memory(st);
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(9));
    json_decref(value);
    putchar('\n');
    return flush(st);
}
