/* slurm.h: reads what Slurm tells a process through its environment. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Only srun sets the variables of a job step, so this is zeroed for a batch script's own commands. */
typedef struct {
    uint32_t job_id, step_id;
    uint32_t task_count, host_count;
    uint32_t task;         /* this process's number among the tasks */
    const char *host_list; /* for pl_slurm_host_name; borrowed from the environment */
} pl_slurm_step;

pl_slurm_step pl_slurm_step_read(void);
bool pl_slurm_in_job(void);

/* Writes the name at `index` in a list of hosts such as "gpu[01-03,07],big". Returns false if the list is
 * malformed or has no such name. */
bool pl_slurm_host_name(const char *list, uint32_t index, char *name, size_t size);
