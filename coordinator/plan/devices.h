/* devices.h: decides how many ranks there are, and each one's GPU or cores, budget and reserve. */
#pragma once

#include "coordinator/plan/fit.h"
#include "coordinator/plan/planner_config.h"

typedef struct {
    uint32_t ranks;
    uint32_t threads;                 /* on the CPU, over all ranks */
    uint32_t ordinals[PL_MAX_RANKS];  /* each rank's GPU, among those of all hosts; ranks may share one */
    size_t asked_bytes[PL_MAX_RANKS]; /* the budget that the user set for each rank, or SIZE_MAX */
    pl_placement placements[PL_MAX_RANKS]; /* of this host's ranks; they point into the hardware */
} pl_rank_devices;

/* Also fills fit_devices[ranks]. It refuses flags that contradict each other or the hardware. */
bool pl_rank_devices_choose(const pl_planner_config *config, const pl_hardware *hw, pl_rank_devices *devices,
                            pl_fit_device *fit_devices, pl_status *st);
