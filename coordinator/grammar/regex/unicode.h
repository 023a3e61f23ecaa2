/* unicode.h: the sets of characters that expressions name. Each function adds to a set. Validators know
 * different versions of Unicode, so a wide set has every code point that is unassigned in ours. The tables
 * are built from utf8proc's at first use, once for the process. */
#pragma once

#include "coordinator/grammar/regex/character_set.h"
#include "coordinator/grammar/regex/speller.h"

/* \d, \s or \w, by its letter. The narrow sets are those of ASCII. */
void pl_add_shorthand(pl_character_set *set, char letter, pl_reading reading);

/* The range, and what matches it when case is ignored. The narrow reading has only plain pairs, such as k and
 * K, and the wide one also the likes of the Kelvin sign. Returns how many cased characters it looked at. */
uint32_t pl_add_in_any_case(pl_character_set *set, pl_code_range range, pl_reading reading, bool ascii_only);

/* What is between the braces of \p{}. These return false if they do not know the name. The first has the
 * general categories. The second has scripts and binary properties, and takes milliseconds. */
bool pl_add_category(pl_character_set *set, pl_slice name, pl_reading reading);
bool pl_add_property(pl_character_set *set, pl_slice name, pl_reading reading);
