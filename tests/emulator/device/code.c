#include "tests/emulator/device/code.h"

#include <string.h>

#include "tests/emulator/core/report.h"
#include "tests/emulator/core/settings.h"
#include "tests/emulator/device/fatbin.h"

static const char *archives[8];
static size_t archive_count;
static pl_emu_code *compiled;
static size_t compiled_count;

void pl_emu_add_device_code(const char *path) {
    for (size_t i = 0; i < archive_count; i++)
        if (!strcmp(archives[i], path)) return;
    pl_emu_require(archive_count < PL_COUNT(archives), "there are too many archives of device code");
    archives[archive_count++] = path;
}

/* A cubin runs within its generation, on cards no older than it. PTX is compiled for any newer card, and the
 * cubin made from it stands in for the result. */
static int architecture_to_run(pl_emu_archive archive) {
    int capability = pl_emu_settings()->code_capability, best = 0;
    for (pl_emu_image image; pl_emu_next_image(&archive, &image);)
        if (image.architecture <= capability && (image.is_ptx || image.architecture / 10 == capability / 10))
            best = PL_MAX(best, image.architecture);
    return best;
}

/* nvcc takes a minute for each generation, so the usual test build has code for the newest alone. Older cards
 * borrow its registers and launch bounds, as far back as every toolkit can compile for. */
static int architecture_to_borrow(pl_emu_archive archive) {
    if (pl_emu_settings()->code_capability < 75) return 0;
    for (pl_emu_image image; pl_emu_next_image(&archive, &image);)
        if (!image.is_ptx) return image.architecture;
    return 0;
}

static void keep(void *architecture, const pl_emu_code *code) {
    compiled = pl_emu_resized(compiled, (compiled_count + 1) * sizeof *code);
    compiled[compiled_count] = *code;
    compiled[compiled_count++].architecture = *(int *)architecture;
}

static void read_archive(const char *path) {
    pl_emu_archive archive = pl_emu_archive_open(path);
    int own = architecture_to_run(archive), source = own ? own : architecture_to_borrow(archive);
    int reported = own ? own : pl_emu_settings()->code_capability;
    for (pl_emu_image image; pl_emu_next_image(&archive, &image);)
        if (!image.is_ptx && image.architecture == source) pl_emu_read_cubin(&image, keep, &reported);
    pl_emu_archive_close(&archive);
}

void pl_emu_describe_kernel(const void *function, pl_emu_code *code) {
    static size_t archives_read;
    while (archives_read < archive_count) read_archive(archives[archives_read++]);
    *code = (pl_emu_code){0};
    pl_emu_name_function(function, code);
    for (const pl_emu_code *c = compiled; c < compiled + compiled_count; c++)
        if (strcmp(c->name, code->name) == 0) *code = *c;
    pl_emu_require(code->architecture || compiled_count == 0, "nvcc made no kernel named %s", code->name);
}

bool pl_emu_is_volta(void) {
    return pl_emu_settings()->capability < 75;
}

bool pl_emu_has_fp8(void) {
    return pl_emu_settings()->capability >= 89;
}
