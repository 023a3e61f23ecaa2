/* unsupported.h: the options of other servers that have no effect here. Clients send many of them unasked, so
 * each is accepted with the values that leave the answer as it is, and otherwise refused by name. */
#pragma once

#include <jansson.h>

#include "common/base/status.h"

bool pl_check_unsupported(const char *name, const json_t *value, pl_status *st);
