/* descriptors.h: the served schemas as a serialised google.protobuf.FileDescriptorSet, comments included.
 * The build generates the definitions. */
#pragma once

#include <stddef.h>
#include <stdint.h>

extern const uint8_t pl_descriptor_set[];
extern const size_t pl_descriptor_set_bytes;
