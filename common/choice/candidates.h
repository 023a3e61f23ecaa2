/* candidates.h: the other ways in which a GPU can do an operation, and the user's say among them. The
 * baseline is our own kernels and plain NCCL. kernels/cuda/candidates.h shows how an operation offers the
 * others.
 *     pl_kernel_policy policy;
 *     if (!pl_kernel_policy_read("auto,no-cublaslt", &policy, st)) return false;
 * A set of candidates is a mask of PL_CUDA_BIT. */
#pragma once

#include "common/base/device.h"
#include "common/base/status.h"
#include "common/tensor/weights.h"

PL_BEGIN_C

/* Where several that are forced could do a call, the first of them does. */
typedef enum {
    PL_CUDA_BASELINE,
    PL_CUDA_STREAMED,          /* dense weights go straight to registers, for a few rows */
    PL_CUDA_CUBLASLT,          /* dense weights */
    PL_CUDA_CUBLASLT_FP8,      /* fp8 weights and inputs */
    PL_CUDA_DECODED_SLAB,      /* quantised weights are decoded a slab at a time, for cuBLASLt */
    PL_CUDA_CUTLASS_EXPERTS,   /* Hopper's grouped products */
    PL_CUDA_CUTLASS_ATTENTION, /* Hopper's attention for prompts */
    PL_CUDA_CUSTOM_ALL_REDUCE, /* through memory that the ranks have mapped from one another */
    PL_CUDA_SCATTERED_NORM,    /* a reduce-scatter and an all-gather around the norm */
    PL_CUDA_SYMMETRIC_WINDOWS, /* NCCL's kernels for registered memory */
    PL_CUDA_DEPENDENT_LAUNCH,  /* a kernel starts on its weights while the one before it ends */
    PL_CUDA_CANDIDATES,
} pl_cuda_candidate;

#define PL_CUDA_BIT(candidate) (1U << (candidate))
#define PL_CUDA_EVERY_CANDIDATE (PL_CUDA_BIT(PL_CUDA_CANDIDATES) - 2) /* the baseline is none */

typedef struct {
    const char *name;
    bool has_algorithms; /* it goes through cuBLASLt, so each of that library's algorithms is tried too */
    /* It depends on the order in which one kernel or GPU sees another's writes, which only a card can show.
     * So it runs only after a trial, or when it is named. */
    bool needs_proof;
    bool scatters_residual; /* each rank keeps only some of its rows, so it shows only through the norm */
} pl_candidate_row;

extern const pl_candidate_row pl_candidates[PL_CUDA_CANDIDATES];

typedef struct {
    char text[192];
} pl_candidate_names;

pl_candidate_names pl_name_candidates(uint32_t set); /* "streamed, cublaslt" */

typedef enum {
    PL_CUDA_PRODUCT,
    PL_CUDA_EXPERTS,
    PL_CUDA_ATTENTION,
    PL_CUDA_REDUCE_NORM,
    PL_CUDA_STEP, /* all of one step's launches */
} pl_cuda_operation;

/* A call, as far as the choice depends on it. All of it must follow from the rows, the shapes and the
 * codings, because a call that no trial has met goes to the baseline. */
typedef struct {
    pl_cuda_operation operation;
    uint32_t rows; /* of the step, or for attention those of its prompts */
    /* Of the matrix, or of one expert's first. Attention gives its queries' width and its head stride. */
    uint32_t outputs, depth;
    pl_coding coding;
    /* Whatever else tells two calls apart: an epilogue, or a count of KV heads or experts. */
    uint32_t variant;

    uint32_t offered;            /* the candidates that can do the call */
    pl_cuda_candidate likeliest; /* to be the fastest, by reasoning alone */
} pl_cuda_site;

const char *pl_cuda_operation_name(pl_cuda_operation operation);
const char *pl_site_weights_name(const pl_cuda_site *site); /* "16-bit", "fp8", "4-bit", or NULL for none */

typedef struct {
    char text[96];
} pl_site_description;

pl_site_description
pl_describe_site(const pl_cuda_site *site); /* all but its rows: "fp8 product of 6144 x 4096" */

/* Reads a value of --gpu-kernels: `auto`, `likeliest` or `baseline`, and any NAME or no-NAME, between commas.
 * Names alone are added to the baseline. */
bool pl_kernel_policy_read(const char *text, pl_kernel_policy *policy, pl_status *st);
/* Forces or forbids one candidate, whatever the policy had for it. */
void pl_kernel_policy_set(pl_kernel_policy *policy, pl_cuda_candidate candidate, bool used);

PL_END_C
