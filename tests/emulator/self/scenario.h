/* scenario.h: the emulator's own tests. Each runs in a new process, since settings are read once and a broken
 * rule ends the process.
 *     HOLDS(small_gpus_fill_up, "EMULATED_GPUS=1MiB") { expect(cudaMalloc(&p, 2 * PL_MIB) != cudaSuccess); }
 *     REFUSED(freeing_twice, "", "freed already") { cudaFree(p); cudaFree(p); } */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <sys/types.h>

#include "common/base/size.h"
#include "tests/emulator/emulator.h"

PL_BEGIN_C

/* `settings` are NAME=VALUE, separated by spaces. `complaint` is part of what must end the process, or
 * NULL. */
void add_scenario(const char *name, void (*body)(void), const char *settings, const char *complaint);

#define REFUSED(name, settings, complaint)                                                                   \
    static void name(void);                                                                                  \
    __attribute__((constructor)) static void add_##name(void) {                                              \
        add_scenario(#name, name, settings, complaint);                                                      \
    }                                                                                                        \
    static void name(void)
#define HOLDS(name, settings) REFUSED(name, settings, NULL)

__attribute__((noreturn)) void disappoint(const char *condition, const char *file, int line);
#define expect(condition) ((condition) ? (void)0 : disappoint(#condition, __FILE__, __LINE__))
#define expect_ok(call) expect((call) == 0) /* success, for all three libraries */

void *device_memory(size_t bytes);
void *pinned_memory(size_t bytes);
cudaStream_t new_stream(void); /* that does not wait for the default one */
cudaEvent_t new_event(void);
size_t free_memory(void);
void sleep_ms(int milliseconds);

/* As fork, but the child dies with its parent. Call it before the first use of the GPU. */
pid_t fork_peer(void);
/* Sets a variable to the name of a new, empty file that lasts as long as this process, and returns the
 * file. */
int name_a_file(const char *variable);

PL_END_C
