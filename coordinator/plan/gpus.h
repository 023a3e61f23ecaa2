/* gpus.h: known GPUs, for planning without one, and what a GPU needs outside a rank's block. */
#pragma once

#include "common/base/device.h"
#include "common/base/status.h"
#include "common/step/batch.h"

/* Reads a list such as "2xV100-32GB,4GiB" into infos[PL_MAX_RANKS]. */
bool pl_gpus_parse(const char *list, pl_device_info *infos, uint32_t *count, pl_status *st);

/* Whether the card has the memory and the arithmetic that larger steps pay off on. */
bool pl_gpu_is_large(const pl_device_info *gpu);

/* An estimate of the reserve: the CUDA context, cuBLASLt, graphs, NCCL and the margin. */
size_t pl_gpu_estimated_reserve(const pl_device_info *gpu, uint32_t ranks);
/* What is left free once the ranks are ready, for the driver's own rounding and bookkeeping. */
size_t pl_gpu_margin(const pl_device_info *gpu);

/* The nominal bandwidth of its memory and the assumed one of its PCIe link, in bytes a second. An unknown
 * card is taken to be the known one of its generation that is nearest in size. */
double pl_gpu_memory_bandwidth(const pl_device_info *gpu);
double pl_gpu_pcie_bandwidth(const pl_device_info *gpu);
