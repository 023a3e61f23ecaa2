/* pytorch.h: torch.save writes a zip archive. Its member data.pkl describes the tensors, and each storage is
 * a member data/KEY. */
#pragma once

#include "coordinator/checkpoint/formats/contents.h"

bool pl_pytorch_read_contents(const pl_file *f, pl_contents *c, pl_status *st);
