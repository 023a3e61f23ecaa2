/* device.h: what a rank runs on, as workers report it and the coordinator plans for it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PL_COMM_ID_BYTES 128 /* names the ranks' communicator */

/* NCCL's use of /dev/shm: 33 MiB for its proxy, and buffers where there is no peer access. */
#define PL_SHM_BYTES_PER_RANK ((size_t)64 << 20)

#define PL_FP8_CAPABILITY 89  /* Ada and later have fp8 tensor cores */
#define PL_NVLS_CAPABILITY 90 /* from Hopper on, NCCL has the NVSwitch do its sums (NVLink SHARP) */

/* Where fp8 has scales by blocks, products take it with this many columns in each. */
#define PL_FP8_BLOCK_SHIFT 7
#define PL_FP8_BLOCK (1U << PL_FP8_BLOCK_SHIFT)

typedef enum { PL_CPU, PL_CUDA } pl_device_kind;

typedef struct {
    char name[96];       /* "NVIDIA H100 80GB HBM3", or the CPU's instruction set: "avx512" */
    size_t total_bytes;  /* GPU only, like the next two */
    uint32_t capability; /* 90 for compute capability 9.0 */
    uint32_t multiprocessors;
    char bus_id[24]; /* "0000:17:00.0"; empty for a GPU that is not here */
    /* A bit for each listed GPU whose memory this one can reach, and for each that it reaches over NVLink. */
    uint64_t peers, nvlinks;
} pl_device_info;

/* What to try when collectives fail or hang. Disabling peer-to-peer traffic gives up NVLink, so it comes
 * last. */
static inline const char *pl_collectives_remedy(uint32_t capability) {
    return capability >= PL_NVLS_CAPABILITY
               ? "try NCCL_NVLS_ENABLE=0, and then, in case the board blocks peer-to-peer traffic, "
                 "NCCL_P2P_DISABLE=1"
               : "in case the board blocks peer-to-peer traffic, try NCCL_P2P_DISABLE=1";
}

/* The user's say in which kernels a GPU uses. The masks are sets of common/choice/candidates.h. */
typedef struct {
    uint32_t forced;   /* these run wherever they can */
    uint32_t required; /* those of them that must find some work, or the start fails */
    uint32_t forbidden;
    bool timed; /* the rest are tried on the card; otherwise each call takes its likeliest, untried */
} pl_kernel_policy;

/* The GPU back end's optional features. All ranks have the same. */
typedef struct {
    bool graphs;       /* CUDA graphs: decode steps are recorded once, and replayed */
    bool fp8_products; /* steps of over 16 rows multiply fp8 weights by inputs rounded to fp8 */
    bool peer_sums;    /* a custom all-reduce: small ones go through the peers' mapped memory */
    pl_kernel_policy kernels;
} pl_gpu_features;

/* A device's measured rates. Bytes are those read from main memory, or on a GPU read plus written by a
 * copy. */
typedef struct {
    double bytes_per_second;           /* in the best of many short trials */
    double sustained_bytes_per_second; /* over a long one; far less where neighbours share the memory */
    double flops;                      /* fp32, or on a GPU those of a large product in the model's type */
    double fp8_flops;                  /* of a large product in fp8; 0 unless the model has such products */
} pl_ceilings;
