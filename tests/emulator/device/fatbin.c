/* nvcc's objects hold fat binaries, whose entries are PTX or cubins. A cubin is an ELF file with attributes
 * in its .nv.info sections. NVIDIA publishes neither layout, so a test holds this reader to `ptxas -v`. */
#include "tests/emulator/device/fatbin.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <lz4.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

#include "tests/emulator/core/report.h"

char *__cxa_demangle(const char *mangled, char *buffer, size_t *length, int *status);
extern const char __executable_start[];

#define FAT_MAGIC "\x50\xED\x55\xBA\x01\x00\x10\x00" /* with the version and the header's size */
enum { ENTRY_PTX = 1 };
enum { FORMAT_SIZED = 4, ATTRIBUTE_MAX_THREADS = 0x05, ATTRIBUTE_STACK = 0x12, ATTRIBUTE_REGISTERS = 0x2F };

typedef pl_emu_bytes span;

typedef struct {
    char magic[8];
    uint64_t bytes; /* of the entries that follow */
} fat_header;

typedef struct {
    uint16_t kind, version;
    uint32_t header_bytes;
    uint64_t payload_bytes;
    uint32_t packed_bytes, unused[2], architecture, more_unused[6];
    uint64_t unpacked_bytes;
} fat_entry;

typedef struct {
    uint8_t format, kind;
    uint16_t bytes; /* of the values, in FORMAT_SIZED */
    uint32_t values[];
} attribute;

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

pl_emu_archive pl_emu_archive_open(const char *path) {
    span file = map_file(path);
    return (pl_emu_archive){file, file.start, file.start};
}

void pl_emu_archive_close(const pl_emu_archive *archive) {
    munmap((void *)archive->file.start, archive->file.bytes);
}

bool pl_emu_next_image(pl_emu_archive *a, pl_emu_image *image) {
    while (a->next >= a->fat_end) {
        size_t left = a->file.bytes - (size_t)(a->next - a->file.start);
        const fat_header *header = memmem(a->next, left, FAT_MAGIC, sizeof FAT_MAGIC - 1);
        if (!header) return false;
        a->next = (const char *)(header + 1);
        a->fat_end = a->next + header->bytes;
    }
    const fat_entry *entry = (const fat_entry *)a->next;
    *image = (pl_emu_image){.is_ptx = entry->kind == ENTRY_PTX,
                            .architecture = (int)entry->architecture,
                            .stored = {a->next + entry->header_bytes,
                                       entry->packed_bytes ? entry->packed_bytes : entry->payload_bytes},
                            .unpacked_bytes = entry->packed_bytes ? entry->unpacked_bytes : 0};
    a->next += entry->header_bytes + entry->payload_bytes;
    return true;
}

/* CUDA 12 compresses with LZ4, and 13 with Zstandard. */
char *pl_emu_unpack_image(const pl_emu_image *image) {
    span from = image->stored;
    size_t bytes = image->unpacked_bytes, made = 0;
    if (bytes == 0) return memcpy(pl_emu_zeroed(from.bytes + 1), from.start, from.bytes);
    char *to = pl_emu_zeroed(bytes + 1);
    if (memcmp(from.start, &(uint32_t){ZSTD_MAGICNUMBER}, sizeof(uint32_t)) == 0) {
        made = ZSTD_decompress(to, bytes, from.start, from.bytes);
    } else {
        made = (size_t)LZ4_decompress_safe(from.start, to, (int)from.bytes, (int)bytes);
    }
    pl_emu_require(made == bytes, "the device code is compressed in a way that is not known");
    return to;
}

static uint32_t stack_bytes_of(span attributes, uint32_t symbol) {
    for (const uint32_t *frame; (frame = take_attribute(&attributes, ATTRIBUTE_STACK));)
        if (frame[0] == symbol) return frame[1];
    pl_emu_violation("a kernel's stack size is missing from the device code");
}

void pl_emu_read_cubin(const pl_emu_image *image, void (*take)(void *context, const pl_emu_code *code),
                       void *context) {
    char *elf = pl_emu_unpack_image(image);
    pl_emu_require(!memcmp(elf, ELFMAG, SELFMAG),
                   "the device code holds something other than PTX and cubins");
    const Elf64_Sym *symbols = (const Elf64_Sym *)section_named(elf, ".symtab", "").start;
    const char *names = section_named(elf, ".strtab", "").start;
    span all = section_named(elf, ".nv.info", ""), rest = all;
    for (const uint32_t *use; (use = take_attribute(&rest, ATTRIBUTE_REGISTERS));) {
        const char *symbol = names + symbols[use[0]].st_name;
        span own = section_named(elf, ".nv.info.", symbol);
        const uint32_t *bound = take_attribute(&own, ATTRIBUTE_MAX_THREADS);
        pl_emu_code code = {.architecture = image->architecture,
                            .registers = use[1],
                            .bound_threads = bound ? bound[0] * bound[1] * bound[2] : 0,
                            .stack_bytes = stack_bytes_of(all, use[0])};
        set_name(&code, symbol);
        take(context, &code);
    }
    free(elf);
}

void pl_emu_name_function(const void *function, pl_emu_code *code) {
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
