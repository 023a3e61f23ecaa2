/* messages.h: a conversation as its template sees it. These work on the copy that a rendering makes in its
 * sandbox, so they take no memory beyond that, and the request's own JSON stays as it was. */
#pragma once

#include "coordinator/text/jinja/value.h"

/* Returns a member of a dict, or NULL if there is none or if `dict` is NULL or of another kind. */
pl_value *pl_message_field(pl_sandbox *s, const pl_value *dict, const char *name);

/* Returns a member that is a list, or else an empty list. */
pl_value_list pl_message_list(pl_sandbox *s, const pl_value *dict, const char *name);
/* Adds or replaces a member, if `dict` is a dict. Pointers to its other members may no longer be valid. */
void pl_message_set(pl_sandbox *s, pl_value *dict, const char *name, pl_value value);
/* Writes to the sandbox's text, as the filter tojson does by default. */
void pl_message_write_json(pl_sandbox *s, pl_value value);

bool pl_message_has_prose_beside_calls(pl_sandbox *s, const pl_value *message);

/* Changes the variable "messages", a list of dicts, as transformers does, and returns it. A message loses its
 * null fields, and has its reasoning under each of the names that templates read. */
pl_value_list pl_messages_normalize(pl_sandbox *s, const pl_value *variables);
