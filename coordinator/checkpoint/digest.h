/* digest.h: the hash that tells whether files and weights have changed. It is XXH3, which runs at about the
 * speed of memory. It catches mistakes, and is no guard against forgery.
 *     uint64_t both = pl_digest(pl_digest(0, first, first_bytes), second, second_bytes); */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t pl_digest(uint64_t seed, const void *data, size_t bytes);
