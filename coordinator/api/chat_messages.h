/* chat_messages.h: reads a chat's messages, in OpenAI's form, and puts them into the form that templates
 * know. It changes the request's own tree in place, so that a long chat is not copied. A second reading of
 * the same tree changes nothing more. */
#pragma once

#include "coordinator/api/form.h"

/* Returns the form's `messages`, which it borrows. */
json_t *pl_read_messages(pl_form *f);
