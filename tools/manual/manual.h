/* manual.h: the parts of the manual that are written from the tables of commands, flags and sampling options.
 * Each function appends to `out`, and leaves a failed allocation for the caller to find there. */
#pragma once

#include "common/base/slice.h"
#include "common/base/status.h"

void pl_write_man_page(pl_buffer *out);

void pl_write_bash_completion(pl_buffer *out);
void pl_write_zsh_completion(pl_buffer *out);
void pl_write_fish_completion(pl_buffer *out);

/* Writes the Markdown table that is called `name`, and returns false if there is none. The names are
 * "commands", "flags: " with a section's title, "sampling options" and "sampling aliases". */
bool pl_write_markdown_table(pl_slice name, pl_buffer *out);

/* Copies a page of Markdown, with a fresh table between each pair of these lines:
 *     <!-- generated table: NAME -->
 *     <!-- end of generated table --> */
bool pl_write_markdown_page(pl_slice page, pl_buffer *out, pl_status *st);
