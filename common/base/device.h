/* device.h: what a rank runs on, as workers report it and the coordinator plans for it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define PL_GROUP_ID_BYTES 128 /* names the ranks' communicator */

typedef enum { PL_CPU, PL_CUDA } pl_device_kind;

typedef struct {
    char name[96];       /* "NVIDIA H100 80GB HBM3", or the CPU's instruction set: "avx512" */
    size_t total_bytes;  /* GPU only, like the next two */
    uint32_t capability; /* 90 for compute capability 9.0 */
    uint32_t multiprocessors;
} pl_device_info;
