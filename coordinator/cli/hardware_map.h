/* hardware_map.h: shows a host's NUMA nodes, its GPUs and the paths between them, for `plimsoll doctor`. */
#pragma once

#include "coordinator/plan/hardware.h"
#include "coordinator/util/json_writer.h"

void pl_print_hardware_map(const pl_hardware *hw);
/* Adds the members "numa_nodes" and "gpus" to the object that is open. */
void pl_put_hardware_map(pl_json_writer *w, const pl_hardware *hw);
