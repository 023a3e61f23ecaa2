/* settings.h: the emulated machine, as the environment describes it. It is read once, at first use.
 * A setting that cannot be understood ends the process. docs/emulator.md lists the variables. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PL_EMU_MAX_GPUS 16
#define PL_EMU_MAX_FAULTS 8
#define PL_EMU_MAX_DURATIONS 16
#define PL_EMU_UUID_FORMAT "GPU-%08x-0000-0000-0000-000000000000" /* of a GPU's index */

typedef enum {
    PL_EMU_NO_FAULT,
    PL_EMU_FAIL,
    PL_EMU_STALL,
    PL_EMU_BREAK,
    PL_EMU_CORRUPT,
    PL_EMU_SKIP,
    PL_EMU_SKEW
} pl_emu_fault;

typedef struct {
    pl_emu_fault fault;
    char call[64]; /* a function's name, part of the name of its work, or "*" */
    uint64_t first, last;
    int gpu, rank; /* -1: any */
} pl_emu_fault_rule;

typedef struct {
    char call[64]; /* as in a fault's rule */
    int64_t ns;
    int gpu; /* -1: any */
} pl_emu_duration;

/* A "gpu" is an index into the machine; an "ordinal" is one into the visible devices. */
typedef struct {
    int gpus;
    size_t total_bytes[PL_EMU_MAX_GPUS];
    bool sliced[PL_EMU_MAX_GPUS]; /* only a MIG instance of it is visible */
    bool nvlinks[PL_EMU_MAX_GPUS][PL_EMU_MAX_GPUS];
    int visible;
    int gpu_of_ordinal[PL_EMU_MAX_GPUS];

    int capability;      /* 90 for 9.0 */
    int code_capability; /* the card whose code supplies kernels' registers and launch bounds */
    int multiprocessors[PL_EMU_MAX_GPUS];
    size_t block_shared_bytes; /* the most that a kernel may opt in to */
    double overhead;           /* multiplies hidden costs; negative: in proportion to the GPU's size */
    size_t pin_limit_bytes;    /* of all that one process pins */
    uint64_t seed;
    const char *log_path, *ledger_path; /* or NULL */

    bool counts_traffic;

    bool no_driver, old_driver, no_algorithm, old_cublaslt, no_peer_access, no_numa, no_nvls, wrong_mma;
    bool old_nccl, wrong_windows;
    size_t rule_count;
    pl_emu_fault_rule rules[PL_EMU_MAX_FAULTS];
    size_t duration_count;
    pl_emu_duration durations[PL_EMU_MAX_DURATIONS];
} pl_emu_machine;

const pl_emu_machine *pl_emu_settings(void);
