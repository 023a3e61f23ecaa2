/* errors.h: the body of an error in OpenAI's shape, {"error": {"message", "type", "param", "code"}}. */
#pragma once

#include "coordinator/api/http/route.h"

pl_error_writer pl_openai_write_error;
