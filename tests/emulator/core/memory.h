/* memory.h: device memory, and the list of host memory that is pinned.
 *
 * All that a kernel may touch, pinned memory apart, lies in one range of addresses, and none is used twice.
 * Device memory starts as 0xFF bytes, which are NaN in every format, and takes host memory only where it is
 * written. It is mapped without access except while the device works:
 *     pl_emu_memory_open();  run(work);  pl_emu_memory_close(); */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PL_EMU_NAN_BYTE 0xFF

typedef struct {
    uintptr_t start;
    size_t bytes;
} pl_emu_range;

static inline bool pl_emu_range_holds(pl_emu_range range, const void *pointer) {
    return (uintptr_t)pointer - range.start < range.bytes;
}

extern pl_emu_range pl_emu_device_space; /* empty until its first use */

/* For stacks, shared memory and parameters: always accessible, page-aligned, and between unmapped pages. */
void *pl_emu_map_on_chip(size_t bytes);

void *pl_emu_allocate(int gpu, size_t bytes); /* NULL: the GPU has no room */
void pl_emu_deallocate(void *pointer);
/* Moves an allocation into a file that other processes can map, and returns the file. */
int pl_emu_export(void *pointer, size_t *bytes);
void *pl_emu_import(int gpu, int fd, size_t bytes, bool writes_arrive);
void pl_emu_end_import(void *pointer);
void pl_emu_memory_open(void);
void pl_emu_memory_close(void);
/* Instead of closing, when more work follows in a moment. The next close ends it. Changing every page's
 * protection each time would take most of a small model's run. */
void pl_emu_memory_leave_open(void);
void pl_emu_fill(void *device, uint8_t byte, size_t bytes);
bool pl_emu_is_zero(const void *memory, size_t bytes);

size_t pl_emu_pinned_bytes(void);
bool pl_emu_pin(void *host, size_t bytes, bool owned); /* false: a part is pinned already */
bool pl_emu_unpin(void *host, bool owned);             /* false: no such range starts there */
bool pl_emu_map_pinned(const void *host); /* lets kernels reach its range; false if it is not pinned */
bool pl_emu_is_pinned(const void *host, size_t bytes); /* a range that is so in part is a violation */

/* Each is a violation unless the whole range is of its kind and none of it is poisoned. */
void pl_emu_check_device(const char *what, int gpu, const void *pointer, size_t bytes, size_t alignment);
void pl_emu_check_host(const char *what, const void *pointer, size_t bytes);
void pl_emu_check_unpoisoned(const char *what, const void *pointer, size_t bytes);
void pl_emu_check_aligned(const char *what, const void *pointer, size_t alignment);
/* For a kernel's access: device memory or pinned memory. */
void pl_emu_check_global(const char *what, const void *pointer, size_t bytes);
