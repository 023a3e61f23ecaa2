/* staging.h: the size of the ring that weights stream through, and how it is divided into slots. */
#pragma once

#include "common/layout/plan.h"
#include "coordinator/checkpoint/checkpoint.h"

typedef struct {
    uint32_t slots;
    size_t slot_bytes;
    size_t data_bytes; /* of a slot, less its header and the margins that aligned reads need */
    uint32_t readers;  /* threads that read at once */
} pl_staging;

/* The smallest ring that can carry the model, in whichever type its files hold. */
size_t pl_staging_least_bytes(const pl_family *family, const pl_settings *settings);

/* 256 MiB, or less for a small model or a small host. */
size_t pl_staging_default_bytes(const pl_family *family, const pl_settings *settings,
                                size_t host_available_bytes);

/* Divides a ring of at most `bytes`, which is no less than the least. */
pl_staging pl_staging_divide(const pl_family *family, const pl_settings *settings, size_t bytes);
