/* flag_value.h: parses a flag's value, as people write it, into its field of pl_options. In each function,
 * `spelling` is what the user called the flag, for the messages. */
#pragma once

#include "coordinator/options/flag.h"
#include "coordinator/options/options.h"

/* Replaces the flag's value. A text is borrowed, and not copied. */
bool pl_flag_set(pl_options *o, const pl_flag *flag, const char *text, const char *spelling, pl_status *st);
/* Adds a further value to a flag that takes a list, and fails for any other. */
bool pl_flag_add(pl_options *o, const pl_flag *flag, const char *text, const char *spelling, pl_status *st);
/* Gives the flag its default, as if it had never been set. */
void pl_flag_reset(pl_options *o, const pl_flag *flag);

/* Takes true, yes, on and 1, or their opposites. */
bool pl_flag_read_switch(const char *text, const char *spelling, bool *on, pl_status *st);

bool pl_flag_fail_empty(const char *spelling, pl_status *st); /* for a flag that guards access */
bool pl_flag_fail_foreign(const pl_flag *flag, const char *spelling, pl_status *st);
