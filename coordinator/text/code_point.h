/* code_point.h: one character as UTF-8. It is not in common/base, so that workers need no utf8proc. */
#pragma once

#include <utf8proc.h>

#include "common/base/slice.h"

/* Returns a slice of `bytes`. */
static inline pl_slice pl_utf8_encode(int32_t code, char bytes[4]) {
    return (pl_slice){bytes, (size_t)utf8proc_encode_char(code, (uint8_t *)bytes)};
}
