/* safetensors.h: a safetensors file is a 64-bit length, a JSON header of that length, and the data. The
 * tensors must fill the data exactly, with no gap and no overlap. */
#pragma once

#include "coordinator/checkpoint/formats/contents.h"

bool pl_safetensors_read_contents(const pl_file *f, pl_contents *c, pl_status *st);
