/* line_editor.h: reads lines of UTF-8 from the terminal on standard input, with editing keys and a history.
 * There can be one editor at a time, which only the thread that opened it may use.
 *     pl_line_editor *editor = pl_line_editor_open("> ", st);
 *     for (pl_slice line; pl_line_editor_read(editor, &line, st);) answer(line);
 *     pl_line_editor_close(editor);
 * A signal that ends or stops the process while the editor is open leaves the terminal as it was before. */
#pragma once

#include "common/base/slice.h"
#include "common/base/status.h"

typedef struct pl_line_editor pl_line_editor;

pl_line_editor *pl_line_editor_open(const char *prompt, pl_status *st); /* borrows the prompt */

/* Prints the prompt and reads a line, which lacks its newline and is valid until the next call. It returns
 * false at the end of the input, and then sets the status only if something failed. */
bool pl_line_editor_read(pl_line_editor *editor, pl_slice *line, pl_status *st);

void pl_line_editor_close(pl_line_editor *editor); /* NULL is fine */
