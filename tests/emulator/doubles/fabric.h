/* fabric.h: the memory through which the emulated NCCL's processes meet. They go in rounds: each posts a
 * message, and then reads everyone's.
 *     *pl_emu_fabric_outbox(f) = ...;  pl_emu_fabric_post(f);
 *     if (pl_emu_fabric_all_posted(f)) use(pl_emu_fabric_inbox(f, rank));
 * As with NCCL, the process that made the name must live until all have joined, and a peer's death is
 * silent. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/size.h"

#define PL_EMU_MAX_RANKS 64
#define PL_EMU_NAME_BYTES 64
#define PL_EMU_MESSAGE_BYTES (256 * PL_KIB)

typedef struct {
    char purpose[128]; /* the ranks must agree on it */
    char data[PL_EMU_MESSAGE_BYTES];
} pl_emu_message;

typedef struct {
    struct pl_emu_port *ports; /* [ranks], shared */
    int rank, ranks;
} pl_emu_fabric;

void pl_emu_fabric_create(char name[PL_EMU_NAME_BYTES]);
/* False if the process that made the name is gone. */
bool pl_emu_fabric_join(pl_emu_fabric *f, const char *name, int rank, int ranks);

pl_emu_message *pl_emu_fabric_outbox(const pl_emu_fabric *f);
void pl_emu_fabric_post(const pl_emu_fabric *f);
bool pl_emu_fabric_all_posted(const pl_emu_fabric *f); /* a violation if their purposes differ */
const char *pl_emu_fabric_inbox(const pl_emu_fabric *f, int rank);
