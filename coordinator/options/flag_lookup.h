/* flag_lookup.h: finds a flag by the name that a user wrote, and words the error when there is none. Names
 * compare without regard to case, and `_` counts as `-`. */
#pragma once

#include "common/base/slice.h"
#include "common/base/status.h"
#include "coordinator/options/flag.h"

/* These return NULL if there is no such flag. Only the first two also look among other servers' flags. */
const pl_flag *pl_flag_find(pl_slice name);
const pl_flag *pl_flag_find_negated(pl_slice name); /* the switch that "no-NAME" turns off */
const pl_flag *pl_flag_nearest(pl_slice name);      /* the flag that a mistyped name probably meant */
const pl_flag *pl_flag_secret_at(const char *text); /* the secret flag whose name `text` starts with */

/* Refuses a name, which the user wrote as `spelling`. `previous` is the flag before it, or NULL. The message
 * does not quote a name that may hold a secret. */
bool pl_flag_fail_unknown(pl_slice name, const char *spelling, const pl_flag *previous, pl_status *st);
