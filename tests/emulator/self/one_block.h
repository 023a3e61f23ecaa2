/* one_block.h: runs a lambda as the threads of one block, with no kernel of nvcc's to go with it. */
#pragma once

#include "tests/emulator/device/block.h"

template <typename Body>
void on_one_block(uint32_t threads, size_t shared_bytes, Body body) {
    pl_emu_launch launch = {};
    launch.invoke = [](const void *frozen) { (*static_cast<const Body *>(frozen))((int)threadIdx.x); };
    launch.grid = {1, 1, 1};
    launch.block = {threads, 1, 1};
    launch.shared_bytes = shared_bytes;
    launch.parameter_bytes = sizeof body;
    launch.resident_blocks = 1;
    pl_emu_progress progress = {};
    pl_emu_run_grid(&launch, &body, &progress);
}
