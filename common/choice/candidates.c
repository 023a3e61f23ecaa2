#include "common/choice/candidates.h"

#include <stdio.h>
#include <string.h>

const pl_candidate_row pl_candidates[PL_CUDA_CANDIDATES] = {
    [PL_CUDA_BASELINE] = {.name = "baseline"},
    [PL_CUDA_STREAMED] = {.name = "streamed"},
    [PL_CUDA_CUBLASLT] = {.name = "cublaslt", .has_algorithms = true},
    [PL_CUDA_CUBLASLT_FP8] = {.name = "cublaslt-fp8", .has_algorithms = true},
    [PL_CUDA_DECODED_SLAB] = {.name = "decoded-slab", .has_algorithms = true},
    [PL_CUDA_CUTLASS_EXPERTS] = {.name = "cutlass-experts"},
    [PL_CUDA_CUTLASS_ATTENTION] = {.name = "cutlass-attention"},
    [PL_CUDA_CUSTOM_ALL_REDUCE] = {.name = "custom-all-reduce", .needs_proof = true},
    [PL_CUDA_SCATTERED_NORM] = {.name = "scattered-norm", .needs_proof = true, .scatters_residual = true},
    [PL_CUDA_SYMMETRIC_WINDOWS] = {.name = "symmetric-windows", .needs_proof = true},
    [PL_CUDA_DEPENDENT_LAUNCH] = {.name = "dependent-launch", .needs_proof = true},
};

pl_candidate_names pl_name_candidates(uint32_t set) {
    pl_candidate_names names = {0};
    for (pl_cuda_candidate c = PL_CUDA_BASELINE; c < PL_CUDA_CANDIDATES; c++) {
        size_t used = strlen(names.text);
        if (set & PL_CUDA_BIT(c))
            snprintf(names.text + used, sizeof names.text - used, "%s%s", used ? ", " : "",
                     pl_candidates[c].name);
    }
    return names;
}

const char *pl_cuda_operation_name(pl_cuda_operation operation) {
    static const char *const names[] = {[PL_CUDA_PRODUCT] = "product",
                                        [PL_CUDA_EXPERTS] = "experts",
                                        [PL_CUDA_ATTENTION] = "attention",
                                        [PL_CUDA_REDUCE_NORM] = "all-reduce",
                                        [PL_CUDA_STEP] = "decode step"};
    return names[operation];
}

const char *pl_site_weights_name(const pl_cuda_site *site) {
    if (site->operation != PL_CUDA_PRODUCT && site->operation != PL_CUDA_EXPERTS) return NULL;
    switch (site->coding.bits) {
    case 0: return "16-bit";
    case 2: return "2-bit";
    case 3: return "3-bit";
    case 4: return "4-bit";
    case 5: return "5-bit";
    case 6: return "6-bit";
    default: return site->coding.form == PL_FLOAT8 ? "fp8" : "8-bit";
    }
}

pl_site_description pl_describe_site(const pl_cuda_site *site) {
    pl_site_description d;
    const char *operation = pl_cuda_operation_name(site->operation), *weights = pl_site_weights_name(site);
    if (weights) {
        snprintf(d.text, sizeof d.text, "%s %s of %u x %u", weights, operation, site->outputs, site->depth);
    } else if (site->outputs) {
        snprintf(d.text, sizeof d.text, "%s of width %u", operation, site->outputs);
    } else {
        snprintf(d.text, sizeof d.text, "%s", operation);
    }
    return d;
}

void pl_kernel_policy_set(pl_kernel_policy *policy, pl_cuda_candidate candidate, bool used) {
    uint32_t bit = PL_CUDA_BIT(candidate);
    policy->forced = used ? policy->forced | bit : policy->forced & ~bit;
    policy->forbidden = used ? policy->forbidden & ~bit : policy->forbidden | bit;
    policy->required &= policy->forced;
}

typedef enum { BASELINE, LIKELIEST, AUTO, NO_MODE } mode;

typedef struct {
    mode mode;
    uint32_t named, refused;
} reading;

static bool is(const char *item, size_t length, const char *word) {
    return length == strlen(word) && strncmp(item, word, length) == 0;
}

static bool read_item(const char *item, size_t length, reading *r, pl_status *st) {
    static const char *const modes[] = {[BASELINE] = "baseline", [LIKELIEST] = "likeliest", [AUTO] = "auto"};
    for (mode m = BASELINE; m < NO_MODE; m++) {
        if (!is(item, length, modes[m])) continue;
        if (r->mode != NO_MODE)
            return pl_fail(st, PL_INVALID, "--gpu-kernels has both %s and %s; give one of them",
                           modes[r->mode], modes[m]);
        r->mode = m;
        return true;
    }
    size_t prefix = strncmp(item, "no-", strlen("no-")) == 0 ? strlen("no-") : 0;
    for (pl_cuda_candidate c = PL_CUDA_BASELINE + 1; c < PL_CUDA_CANDIDATES; c++) {
        if (!is(item + prefix, length - prefix, pl_candidates[c].name)) continue;
        *(prefix ? &r->refused : &r->named) |= PL_CUDA_BIT(c);
        return true;
    }
    return pl_fail(
        st, PL_INVALID,
        "--gpu-kernels has '%.*s'; give auto, baseline or likeliest, or NAME or no-NAME for any of %s",
        (int)PL_MIN(length, 100), item, pl_name_candidates(PL_CUDA_EVERY_CANDIDATE).text);
}

static uint32_t unproven_candidates(void) {
    uint32_t set = 0;
    for (pl_cuda_candidate c = PL_CUDA_BASELINE; c < PL_CUDA_CANDIDATES; c++)
        if (pl_candidates[c].needs_proof) set |= PL_CUDA_BIT(c);
    return set;
}

bool pl_kernel_policy_read(const char *text, pl_kernel_policy *policy, pl_status *st) {
    reading r = {.mode = NO_MODE};
    for (const char *item = text;; item++) {
        size_t length = strcspn(item, ",");
        if (!read_item(item, length, &r, st)) return false;
        item += length;
        if (!*item) break;
    }
    if (r.named & r.refused)
        return pl_fail(st, PL_INVALID, "--gpu-kernels both asks for %s and refuses it; leave one of them out",
                       pl_name_candidates(r.named & r.refused).text);
    if (r.mode == NO_MODE) r.mode = r.named ? BASELINE : AUTO;
    uint32_t left_out = r.mode == BASELINE    ? PL_CUDA_EVERY_CANDIDATE
                        : r.mode == LIKELIEST ? unproven_candidates()
                                              : 0;
    *policy = (pl_kernel_policy){.forced = r.named,
                                 .required = r.named,
                                 .forbidden = r.refused | (left_out & ~r.named),
                                 .timed = r.mode == AUTO};
    return true;
}
