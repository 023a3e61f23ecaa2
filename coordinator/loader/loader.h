/* loader.h: streams a checkpoint's weights to this host's workers. Each byte is read once, into the staging
 * ring, from which every rank takes its slice. The ranks must have allocated their blocks.
 *     pl_load_report report = {0};
 *     pl_load_weights(supervisor, &config, &report, st); */
#pragma once

#include "coordinator/loader/inspect.h"
#include "coordinator/loader/staging.h"
#include "coordinator/ranks/supervisor.h"

typedef struct {
    const pl_settings *settings;
    const pl_tensor_index *index;
    pl_staging staging;
    /* Whether to look for values that are not finite, or would not be in the plan's type. */
    bool checks_numbers;
} pl_load_config;

typedef struct {
    /* The caller may set this to a zeroed entry for each of the index's arrays. The load then records every
     * flawed array here. Otherwise it fails at the first. */
    pl_flaws *flaws;
    pl_status verdict; /* the failure for the first flawed array, if there is one */
    bool overflowed;   /* that array's only flaw was values that are too large */
    size_t bytes;
    double seconds;
    size_t host_bytes; /* only with `flaws`: the peak PSS of this process and the workers, summed */
    uint64_t digest;   /* of the bytes; it also depends on the staging, which decides where chunks are cut */
} pl_load_report;

/* Sends PL_LOAD to the supervisor's workers, and returns once the supervisor is owed no reply. */
bool pl_load_weights(pl_supervisor *supervisor, const pl_load_config *config, pl_load_report *report,
                     pl_status *st);
