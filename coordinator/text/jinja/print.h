/* print.h: values as text, spelled as Python spells them. Each pl_print writes at the end of the sandbox's
 * text. */
#pragma once

#include "coordinator/text/jinja/value.h"

void pl_print_str(pl_sandbox *s, pl_value v);
pl_slice pl_value_str(pl_sandbox *s, pl_value v); /* a string is not copied */

/* The arguments of json.dumps. */
typedef struct {
    bool ensure_ascii, sort_keys, indented;
    pl_slice indent, item_separator, key_separator;
} pl_json_style;
void pl_print_tojson(pl_sandbox *s, pl_value v, const pl_json_style *style);

pl_value pl_value_escape_html(pl_sandbox *s, pl_value v); /* gives markup, and leaves markup alone */
