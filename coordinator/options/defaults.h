/* defaults.h: the defaults from which the planner starts when a flag was left open. It picks one by the
 * device, or lowers it where memory is short. The flags' rows quote these in the help and the manual, so each
 * must be a plain numeral. A default that needs no such choice is in its flag's row. */
#pragma once

#define PL_DEFAULT_LARGE_GPU_MAX_NUM_SEQS 512
#define PL_DEFAULT_GPU_MAX_NUM_SEQS 256
#define PL_DEFAULT_CPU_MAX_NUM_SEQS 32
#define PL_DEFAULT_LARGE_GPU_MAX_NUM_BATCHED_TOKENS 8192
#define PL_DEFAULT_GPU_MAX_NUM_BATCHED_TOKENS 2048
#define PL_DEFAULT_CPU_MAX_NUM_BATCHED_TOKENS 512

#define PL_DEFAULT_MAX_QUEUED_REQUESTS 1024
#define PL_DEFAULT_MAX_QUEUED_MIB 64
#define PL_DEFAULT_MAX_REQUEST_MIB 4
