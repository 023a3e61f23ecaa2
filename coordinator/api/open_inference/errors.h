/* errors.h: the body of an HTTP error in Open Inference's shape, {"error": "the message"}. */
#pragma once

#include "coordinator/api/http/route.h"

pl_error_writer pl_v2_write_error;
