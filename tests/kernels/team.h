/* team.h: the ranks of a test run. Each is a process, and all run the same tests on the same seeded data.
 *     int status = team_run(3, rank_main);   // before anything touches a GPU */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Returns 0, or the status of the first rank that gave another, after ending the rest. */
int team_run(uint32_t ranks, int (*rank_main)(void));
uint32_t team_ranks(void);
uint32_t team_rank(void);

/* Every rank must call these. */
void team_broadcast(void *data, size_t bytes); /* from rank 0 */
bool team_agrees(const void *data, size_t bytes);
void *team_fresh_comm_memory(size_t bytes); /* shared and zeroed; the one before must be out of use */
