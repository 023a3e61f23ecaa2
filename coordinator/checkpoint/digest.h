/* digest.h: tells runs of bytes apart, at about the speed of memory. It catches mistakes, and is no guard
 * against forgery. A digest may be the key of the next, which chains them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t pl_digest(uint64_t key, const void *data, size_t bytes);
