/* copies.h: what an mbarrier needs to know of the asynchronous copies in instructions.c. */
#pragma once

#include <stdint.h>

uint32_t pl_emu_copies_begun(void);                       /* by this thread */
void pl_emu_land_copies(uint32_t thread, uint32_t begun); /* as many as that thread had begun by then */
