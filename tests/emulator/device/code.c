/* nvcc's objects hold fat binaries, whose entries are PTX or cubins. A cubin is an ELF file with attributes
 * in its .nv.info sections. NVIDIA publishes neither layout, so a test holds this reader to `ptxas -v`. */
#include "tests/emulator/device/code.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/emulator/core/report.h"
#include "tests/emulator/core/settings.h"

char *__cxa_demangle(const char *mangled, char *buffer, size_t *length, int *status);
extern const char __executable_start[];

#define FAT_MAGIC "\x50\xED\x55\xBA\x01\x00\x10\x00" /* with the version and the header's size */
enum { ENTRY_PTX = 1, ENTRY_CUBIN = 2 };
enum { FORMAT_SIZED = 4, ATTRIBUTE_MAX_THREADS = 0x05, ATTRIBUTE_REGISTERS = 0x2F };

typedef struct {
    char magic[8];
    uint64_t bytes; /* of the entries that follow */
} fat_header;

typedef struct {
    uint16_t kind, version;
    uint32_t header_bytes;
    uint64_t payload_bytes;
    uint32_t unused[3], architecture;
} fat_entry;

typedef struct {
    uint8_t format, kind;
    uint16_t bytes; /* of the values, in FORMAT_SIZED */
    uint32_t values[];
} attribute;

typedef struct {
    const char *start;
    size_t bytes;
} span;

static const char *archives[8];
static size_t archive_count;
static pl_emu_code *compiled;
static size_t compiled_count;
static int newest_ptx;

void pl_emu_add_device_code(const char *path) {
    for (size_t i = 0; i < archive_count; i++)
        if (!strcmp(archives[i], path)) return;
    pl_emu_require(archive_count < PL_COUNT(archives), "there are too many archives of device code");
    archives[archive_count++] = path;
}

static span map_file(const char *path) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat info = {0};
    void *start = fd >= 0 && fstat(fd, &info) == 0
                      ? mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, fd, 0)
                      : MAP_FAILED;
    pl_emu_require(start != MAP_FAILED, "cannot read %s: %s; build again", path, strerror(errno));
    close(fd);
    return (span){start, (size_t)info.st_size};
}

static const Elf64_Shdr *section_at(const char *elf, size_t index) {
    return (const Elf64_Shdr *)(elf + ((const Elf64_Ehdr *)elf)->e_shoff) + index;
}

static span section_named(const char *elf, const char *prefix, const char *suffix) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)elf;
    const char *names = elf + section_at(elf, header->e_shstrndx)->sh_offset;
    for (size_t i = 0; i < header->e_shnum; i++) {
        const Elf64_Shdr *section = section_at(elf, i);
        const char *name = names + section->sh_name;
        if (!strncmp(name, prefix, strlen(prefix)) && !strcmp(name + strlen(prefix), suffix))
            return (span){elf + section->sh_offset, section->sh_size};
    }
    return (span){elf, 0};
}

/* The two compilers name anonymous namespaces differently, but not once demangled. */
static void set_name(pl_emu_code *code, const char *symbol) {
    char *plain = __cxa_demangle(symbol, NULL, NULL, NULL);
    snprintf(code->name, sizeof code->name, "%s", plain ? plain : symbol);
    free(plain);
}

/* The values of the next attribute of this kind, or NULL. Moves `rest` past it. */
static const uint32_t *take_attribute(span *rest, uint8_t kind) {
    while (rest->bytes >= sizeof(attribute)) {
        const attribute *a = (const attribute *)rest->start;
        size_t bytes = PL_MIN(sizeof *a + (a->format == FORMAT_SIZED ? a->bytes : 0U), rest->bytes);
        *rest = (span){rest->start + bytes, rest->bytes - bytes};
        if (a->kind == kind) return a->values;
    }
    return NULL;
}

static void read_cubin(const char *elf, int architecture) {
    pl_emu_require(!memcmp(elf, ELFMAG, SELFMAG), "the device code is compressed; give nvcc --no-compress");
    const Elf64_Sym *symbols = (const Elf64_Sym *)section_named(elf, ".symtab", "").start;
    const char *names = section_named(elf, ".strtab", "").start;
    span attributes = section_named(elf, ".nv.info", "");
    for (const uint32_t *use; (use = take_attribute(&attributes, ATTRIBUTE_REGISTERS));) {
        const char *symbol = names + symbols[use[0]].st_name;
        span own = section_named(elf, ".nv.info.", symbol);
        const uint32_t *bound = take_attribute(&own, ATTRIBUTE_MAX_THREADS);
        pl_emu_code code = {.architecture = architecture,
                            .registers = use[1],
                            .bound_threads = bound ? bound[0] * bound[1] * bound[2] : 0};
        set_name(&code, symbol);
        compiled = pl_emu_resized(compiled, (compiled_count + 1) * sizeof code);
        compiled[compiled_count++] = code;
    }
}

static void read_archive(const char *path) {
    span file = map_file(path);
    const char *end = file.start + file.bytes;
    for (const char *at = file.start;
         (at = memmem(at, (size_t)(end - at), FAT_MAGIC, sizeof FAT_MAGIC - 1));) {
        const char *fat_end = at + sizeof(fat_header) + ((const fat_header *)at)->bytes;
        for (at += sizeof(fat_header); at < fat_end;) {
            const fat_entry *entry = (const fat_entry *)at;
            int architecture = (int)entry->architecture;
            if (entry->kind == ENTRY_CUBIN) read_cubin(at + entry->header_bytes, architecture);
            if (entry->kind == ENTRY_PTX && architecture <= pl_emu_settings()->code_capability)
                newest_ptx = PL_MAX(newest_ptx, architecture);
            at += entry->header_bytes + entry->payload_bytes;
        }
    }
    munmap((void *)file.start, file.bytes);
}

static void name_function(const void *function, pl_emu_code *code) {
    span program = map_file("/proc/self/exe");
    bool relocated = ((const Elf64_Ehdr *)program.start)->e_type == ET_DYN;
    uintptr_t address = (uintptr_t)function - (relocated ? (uintptr_t)__executable_start : 0);
    span table = section_named(program.start, ".symtab", "");
    const Elf64_Sym *symbol = (const Elf64_Sym *)table.start, *end = symbol + table.bytes / sizeof *symbol;
    while (symbol < end && (symbol->st_value != address || ELF64_ST_TYPE(symbol->st_info) != STT_FUNC))
        symbol++;
    pl_emu_require(symbol < end, "%p is no function of this program", function);
    set_name(code, section_named(program.start, ".strtab", "").start + symbol->st_name);
    munmap((void *)program.start, program.bytes);
}

/* A cubin runs within its generation, on cards no older than it. PTX is compiled for any newer card, and the
 * cubin made from it stands in for the result. */
static bool runs_here(int architecture) {
    int capability = pl_emu_settings()->code_capability;
    return architecture == newest_ptx || (architecture <= capability && architecture / 10 == capability / 10);
}

void pl_emu_describe_kernel(const void *function, pl_emu_code *code) {
    static size_t archives_read;
    while (archives_read < archive_count) read_archive(archives[archives_read++]);
    *code = (pl_emu_code){0};
    name_function(function, code);
    bool known = false;
    for (const pl_emu_code *c = compiled; c < compiled + compiled_count; c++) {
        if (strcmp(c->name, code->name) != 0) continue;
        known = true;
        if (runs_here(c->architecture) && c->architecture > code->architecture) *code = *c;
    }
    pl_emu_require(known, "nvcc made no kernel named %s", code->name);
}

bool pl_emu_is_volta(void) {
    return pl_emu_settings()->capability < 75;
}
