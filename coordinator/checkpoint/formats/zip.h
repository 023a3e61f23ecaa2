/* zip.h: finds the members of a zip or zip64 archive that stores them uncompressed, as PyTorch does.
 *     pl_zip zip;
 *     if (pl_zip_open(&zip, file, st) && pl_zip_find(&zip, "data.pkl", &member, st)) use(member);
 *     pl_zip_close(&zip);   // whatever the result */
#pragma once

#include <jansson.h>

#include "coordinator/checkpoint/formats/file.h"

typedef struct {
    const pl_file *file;
    json_t *members;    /* maps a name, without the top folder that all share, to an offset in `directory` */
    uint8_t *directory; /* the central directory, as it is in the file */
} pl_zip;

typedef struct {
    uint64_t offset, bytes; /* inside the file */
} pl_zip_member;

bool pl_zip_open(pl_zip *zip, const pl_file *file, pl_status *st);
bool pl_zip_has(const pl_zip *zip, const char *name);
bool pl_zip_find(const pl_zip *zip, const char *name, pl_zip_member *member, pl_status *st);
void pl_zip_close(pl_zip *zip);
