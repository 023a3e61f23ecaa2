/* errors.h: the body of an error in Anthropic's shape, {"type": "error", "error": {"type", "message"}}. */
#pragma once

#include "coordinator/api/http/route.h"

/* How the refusal of a thread begins. Its error has a code that tells the client to do without one. */
#define PL_THREAD_REFUSAL "thread is not supported"

pl_error_writer pl_anthropic_write_error;
