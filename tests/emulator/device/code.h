/* code.h: what ptxas made of a kernel. The emulator runs the host's compilation of a .cu file, and reads
 * the registers and launch bounds from nvcc's compilation of the same file. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/base/portable.h"

PL_BEGIN_C

typedef struct {
    char name[512];
    int architecture; /* 80 for sm_80: the code that the emulated card would run. 0 if there is none. */
    uint32_t registers;
    uint32_t bound_threads; /* from __launch_bounds__, or 0 */
    uint32_t stack_bytes;   /* spilt registers, and arrays that could not stay in any */
} pl_emu_code;

/* Names an archive of nvcc's objects. The string must last. */
void pl_emu_add_device_code(const char *path);
void pl_emu_describe_kernel(const void *function, pl_emu_code *code);

bool pl_emu_is_volta(void);
bool pl_emu_has_fp8(void);

PL_END_C
