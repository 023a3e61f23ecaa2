/* byte_level.h: GPT-2's alphabet, in which a vocabulary spells each byte as one printable character. */
#pragma once

#include "common/base/slice.h"

/* Appends the bytes that a token spells. If it has a character outside the alphabet, appends nothing and
 * returns false. */
bool pl_append_byte_level(pl_buffer *out, pl_slice token);
