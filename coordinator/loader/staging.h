/* staging.h: the size of the ring that weights stream through, and how it is divided into slots. */
#pragma once

#include "common/layout/plan.h"
#include "coordinator/checkpoint/checkpoint.h"

/* These are plain numerals, so that the help can quote them. */
#define PL_DEFAULT_STAGING_MIB 256
#define PL_DEFAULT_READERS 8
#define PL_MAX_READERS 32

typedef struct {
    uint32_t slots;
    size_t slot_bytes;
    size_t data_bytes; /* of a slot, less its header and the margins that aligned reads need */
    uint32_t readers;  /* threads that read at once */
} pl_staging;

/* The smallest ring that can carry the model, in whichever type its files hold. */
size_t pl_staging_least_bytes(const pl_family *family, const pl_settings *settings);

/* Returns PL_DEFAULT_STAGING_MIB in bytes, or less for a small model or a small host. */
size_t pl_staging_default_bytes(const pl_family *family, const pl_settings *settings,
                                size_t host_available_bytes);

/* Divides a ring of at most `bytes`, which must be at least pl_staging_least_bytes. */
pl_staging pl_staging_divide(const pl_family *family, const pl_settings *settings, size_t bytes);
