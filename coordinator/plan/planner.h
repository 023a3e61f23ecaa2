/* planner.h: makes a plan from what was asked for, a model and the hardware. Every command plans through
 * here, so what `plan` shows is what `serve`, `run` and `bench` allocate. It does no I/O, beyond raising the
 * limit on open files.
 *     if (!pl_planner_init(&planner, &config, &model, &hardware, st)) return false;
 *     if (!pl_planner_fit(&planner, &plan, st)) return false;
 *     if (!plan.fits) pl_suggest(&planner, &parser, &plan);
 *     pl_plan_write_text(&planner, &plan, &text); */
#pragma once

#include "coordinator/loader/staging.h"
#include "coordinator/plan/devices.h"
#include "coordinator/plan/host_memory.h"

/* It borrows its three inputs and points at itself, so it must not be copied. */
typedef struct {
    const pl_planner_config *config;
    const pl_config *model;
    const pl_hardware *hardware;

    pl_rank_devices devices;
    pl_fit_request request;
    size_t staging_bytes;
    pl_staging staging;
    size_t descriptor_limit; /* SIZE_MAX unless it serves clients on this host */
    pl_client_limits limits; /* as of the last fit */
} pl_planner;

/* Settles all that needs no search: the ranks' devices, the types and the staging ring. It refuses flags that
 * contradict each other, the model or the hardware. */
bool pl_planner_init(pl_planner *p, const pl_planner_config *config, const pl_config *model,
                     const pl_hardware *hardware, pl_status *st);

/* As pl_fit, but the limits on clients that were left open shrink where they would leave the model too little
 * of the host's memory. */
bool pl_planner_fit(pl_planner *p, pl_plan *plan, pl_status *st);

/* Makes the plan for `verify`, whose ranks slice their weights and then discard them, so that any model
 * fits. */
void pl_planner_plan_to_discard(const pl_planner *p, pl_plan *plan);

/* For weights that turn out to be too large for float16. bfloat16 has the range of float32 in the same bytes,
 * so every size in the plan stands. False if the type was the user's choice, or a GPU lacks bfloat16. */
bool pl_planner_switch_to_bfloat16(pl_planner *p, pl_plan *plan);

pl_host_parts pl_planner_host_parts(const pl_planner *p, const pl_plan *plan, const pl_host_plan *host);

/* The number of a rank's GPU among those of its own host. */
uint32_t pl_planner_device_id(const pl_planner *p, uint32_t rank);
