/* fatbin.h: reads the device code in an archive of nvcc's objects.
 *     pl_emu_archive archive = pl_emu_archive_open(path);
 *     for (pl_emu_image image; pl_emu_next_image(&archive, &image);)
 *         if (!image.is_ptx) pl_emu_read_cubin(&image, take, context); */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "tests/emulator/device/code.h"

typedef struct {
    const char *start;
    size_t bytes;
} pl_emu_bytes;

typedef struct {
    pl_emu_bytes file;
    const char *next, *fat_end;
} pl_emu_archive;

/* One source file's code for one architecture. */
typedef struct {
    bool is_ptx;
    int architecture;
    pl_emu_bytes stored;
    size_t unpacked_bytes; /* 0 unless it is compressed */
} pl_emu_image;

pl_emu_archive pl_emu_archive_open(const char *path);
void pl_emu_archive_close(const pl_emu_archive *archive);
bool pl_emu_next_image(pl_emu_archive *archive, pl_emu_image *image);

char *pl_emu_unpack_image(const pl_emu_image *image); /* ends with a NUL; the caller frees it */
/* Calls `take` for each kernel. */
void pl_emu_read_cubin(const pl_emu_image *image, void (*take)(void *context, const pl_emu_code *code),
                       void *context);

void pl_emu_name_function(const void *function, pl_emu_code *code); /* of this program, as a cubin would */
