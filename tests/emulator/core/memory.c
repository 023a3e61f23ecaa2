#include "tests/emulator/core/memory.h"

#include <errno.h>
#include <sanitizer/asan_interface.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/size.h"
#include "tests/emulator/core/ledger.h"
#include "tests/emulator/core/report.h"

#define PAGE_BYTES (64 * PL_KIB) /* a multiple of any host's */
#define NAN_FILE_BYTES (2 * PL_MIB)
#define MALLOC_ALIGNMENT 256 /* all that cudaMalloc promises, so all that it gives */
#define MAX_REGIONS 1024

typedef struct {
    pl_emu_range range;
    int gpu;     /* device memory */
    bool owned;  /* from cudaMalloc or cudaHostAlloc, and not imported or registered */
    bool mapped; /* host memory whose address for kernels is known */
} region;

typedef struct {
    region items[MAX_REGIONS];
    size_t count;
} region_list;

pl_emu_range pl_emu_device_space;
static size_t space_used_bytes;
static region_list allocations, pinned;
static int openings;
static bool all_accessible;
static struct sigaction outer_action;

static region *find(region_list *list, const void *pointer) {
    for (size_t i = 0; i < list->count; i++)
        if (pl_emu_range_holds(list->items[i].range, pointer)) return &list->items[i];
    return NULL;
}

static void add(region_list *list, region item) {
    pl_emu_require(list->count < MAX_REGIONS, "the emulator keeps no more than %d ranges", MAX_REGIONS);
    list->items[list->count++] = item;
}

static bool ends_inside(const region *r, const void *pointer, size_t bytes) {
    return bytes <= r->range.start + r->range.bytes - (uintptr_t)pointer;
}

static void check_system(bool ok) {
    pl_emu_require(ok, "the host cannot map device memory: %s", strerror(errno));
}

static void on_segv(int signal_number, siginfo_t *info, void *context) {
    (void)context;
    if (find(&allocations, info->si_addr))
        pl_emu_violation("the host touched device memory at %p; copy it instead", info->si_addr);
    if (pl_emu_range_holds(pl_emu_device_space, info->si_addr))
        pl_emu_violation("%p is device memory that was freed, or is outside any allocation", info->si_addr);
    sigaction(signal_number, &outer_action, NULL); /* not ours: it strikes again, for the sanitizer */
    if (info->si_code <= 0) raise(signal_number);
}

static void *map_nothing(void *at, size_t bytes) {
    return mmap(at, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1,
                0);
}

static void reserve_space(void) {
    size_t bytes = 4096 * PL_GIB;
    void *start = NULL;
    while ((start = map_nothing(NULL, bytes)) == MAP_FAILED && bytes > PL_GIB) bytes /= 2;
    check_system(start != MAP_FAILED);
    pl_emu_device_space = (pl_emu_range){pl_round_up((uintptr_t)start, PAGE_BYTES), bytes - PAGE_BYTES};
    struct sigaction action = {.sa_sigaction = on_segv, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    check_system(sigaction(SIGSEGV, &action, &outer_action) == 0);
}

static char *take_addresses(size_t bytes) {
    if (!pl_emu_device_space.bytes) reserve_space();
    size_t offset = space_used_bytes + PAGE_BYTES;
    space_used_bytes = pl_add(offset, pl_round_up(bytes, PAGE_BYTES));
    pl_emu_require(space_used_bytes < pl_emu_device_space.bytes, "the emulator has used up its addresses");
    return (char *)(pl_emu_device_space.start + offset);
}

void *pl_emu_map_on_chip(size_t bytes) {
    void *start = take_addresses(bytes);
    check_system(mprotect(start, bytes, PROT_READ | PROT_WRITE) == 0);
    return start;
}

static int nan_file(void) {
    static int fd = -1;
    if (fd >= 0) return fd;
    fd = memfd_create("emulated-gpu", MFD_CLOEXEC);
    char piece[4096];
    memset(piece, PL_EMU_NAN_BYTE, sizeof piece);
    for (size_t done = 0; done < NAN_FILE_BYTES; done += sizeof piece)
        check_system(fd >= 0 && write(fd, piece, sizeof piece) == (ssize_t)sizeof piece);
    return fd;
}

static char *mapping_start(const region *r) {
    return (char *)(r->range.start - MALLOC_ALIGNMENT);
}

static size_t mapping_bytes(size_t bytes) {
    return pl_round_up(MALLOC_ALIGNMENT + bytes, PAGE_BYTES);
}

static size_t charged_bytes(int gpu, size_t bytes) {
    return pl_round_up(bytes, PL_MAX(pl_emu_cost(gpu, PL_EMU_GRANULE_BYTES), 1));
}

static void *add_allocation(char *start, size_t bytes, int gpu, bool owned) {
    char *pointer = start + MALLOC_ALIGNMENT;
    __asan_poison_memory_region(start, MALLOC_ALIGNMENT);
    __asan_poison_memory_region(pointer + bytes, mapping_bytes(bytes) - MALLOC_ALIGNMENT - bytes);
    add(&allocations, (region){.range = {(uintptr_t)pointer, bytes}, .gpu = gpu, .owned = owned});
    all_accessible = false;
    return pointer;
}

/* Private views of one small file of NaN, end to end: a page is copied when it is first written. */
void *pl_emu_allocate(int gpu, size_t bytes) {
    if (!pl_emu_charge(gpu, charged_bytes(gpu, bytes), "cudaMalloc")) return NULL;
    size_t mapped = mapping_bytes(bytes);
    char *start = take_addresses(mapped);
    for (size_t done = 0; done < mapped; done += NAN_FILE_BYTES)
        check_system(mmap(start + done, PL_MIN(NAN_FILE_BYTES, mapped - done), PROT_NONE,
                          MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, nan_file(), 0) != MAP_FAILED);
    return add_allocation(start, bytes, gpu, true);
}

static region *allocation_at(const void *pointer, bool owned) {
    region *r = find(&allocations, pointer);
    pl_emu_require(r && r->range.start == (uintptr_t)pointer && r->owned == owned,
                   "%p is not from %s, or was freed already", pointer,
                   owned ? "cudaMalloc" : "cudaIpcOpenMemHandle");
    return r;
}

static void remove_allocation(region *r) {
    check_system(map_nothing(mapping_start(r), mapping_bytes(r->range.bytes)) != MAP_FAILED);
    *r = allocations.items[--allocations.count];
}

void pl_emu_deallocate(void *pointer) {
    region *r = allocation_at(pointer, true);
    pl_emu_refund(r->gpu, charged_bytes(r->gpu, r->range.bytes), "cudaMalloc");
    remove_allocation(r);
}

int pl_emu_export(void *pointer, size_t *bytes) {
    const region *r = allocation_at(pointer, true);
    *bytes = r->range.bytes;
    size_t mapped = mapping_bytes(*bytes);
    int fd = memfd_create("emulated-gpu-export", MFD_CLOEXEC);
    pl_emu_memory_open();
    /* Not through the C library, since the sanitizer would object to the gaps between carved buffers. */
    check_system(fd >= 0 && syscall(SYS_write, fd, mapping_start(r), mapped) == (long)mapped);
    check_system(mmap(mapping_start(r), mapped, PROT_NONE, MAP_SHARED | MAP_FIXED, fd, 0) != MAP_FAILED);
    pl_emu_memory_close();
    return fd;
}

void *pl_emu_import(int gpu, int fd, size_t bytes, bool writes_arrive) {
    char *start = take_addresses(mapping_bytes(bytes));
    check_system(mmap(start, mapping_bytes(bytes), PROT_NONE,
                      (writes_arrive ? MAP_SHARED : MAP_PRIVATE) | MAP_FIXED, fd, 0) != MAP_FAILED);
    return add_allocation(start, bytes, gpu, false);
}

void pl_emu_end_import(void *pointer) {
    remove_allocation(allocation_at(pointer, false));
}

static void protect_all(int protection) {
    for (const region *r = allocations.items; r < allocations.items + allocations.count; r++)
        check_system(mprotect(mapping_start(r), mapping_bytes(r->range.bytes), protection) == 0);
    all_accessible = protection != PROT_NONE;
}

void pl_emu_memory_open(void) {
    if (openings++ == 0 && !all_accessible) protect_all(PROT_READ | PROT_WRITE);
}

void pl_emu_memory_leave_open(void) {
    openings--;
}

void pl_emu_memory_close(void) {
    if (--openings == 0) protect_all(PROT_NONE);
}

/* Pages that become NaN again are handed back to the file, which keeps a large block sparse. */
void pl_emu_fill(void *device, uint8_t byte, size_t bytes) {
    size_t head = pl_round_up((uintptr_t)device, PAGE_BYTES) - (uintptr_t)device;
    size_t whole = pl_sub(bytes, head) / PAGE_BYTES * PAGE_BYTES;
    if (byte != PL_EMU_NAN_BYTE || whole < NAN_FILE_BYTES) {
        memset(device, byte, bytes);
        return;
    }
    memset(device, byte, head);
    check_system(madvise((char *)device + head, whole, MADV_DONTNEED) == 0);
    memset((char *)device + head + whole, byte, bytes - head - whole);
}

bool pl_emu_is_zero(const void *memory, size_t bytes) {
    const char *first = memory;
    return bytes == 0 || (*first == 0 && memcmp(first, first + 1, bytes - 1) == 0);
}

static region *find_overlap(region_list *list, const void *pointer, size_t bytes) {
    pl_emu_range range = {(uintptr_t)pointer, bytes};
    for (region *r = list->items; r < list->items + list->count; r++)
        if (pl_emu_range_holds(r->range, pointer) || pl_emu_range_holds(range, (void *)r->range.start))
            return r;
    return NULL;
}

size_t pl_emu_pinned_bytes(void) {
    size_t bytes = 0;
    for (size_t i = 0; i < pinned.count; i++) bytes += pinned.items[i].range.bytes;
    return bytes;
}

bool pl_emu_pin(void *host, size_t bytes, bool owned) {
    if (find_overlap(&pinned, host, bytes)) return false;
    add(&pinned, (region){.range = {(uintptr_t)host, bytes}, .owned = owned, .mapped = owned});
    pl_emu_record(PL_EMU_PIN, bytes, owned ? "cudaHostAlloc" : "cudaHostRegister");
    return true;
}

bool pl_emu_unpin(void *host, bool owned) {
    region *r = find(&pinned, host);
    if (!r || r->range.start != (uintptr_t)host || r->owned != owned) return false;
    pl_emu_record(PL_EMU_UNPIN, r->range.bytes, owned ? "cudaHostAlloc" : "cudaHostRegister");
    *r = pinned.items[--pinned.count];
    return true;
}

bool pl_emu_map_pinned(const void *host) {
    region *r = find(&pinned, host);
    if (r) r->mapped = true;
    return r != NULL;
}

bool pl_emu_is_pinned(const void *host, size_t bytes) {
    const region *r = find_overlap(&pinned, host, bytes);
    pl_emu_require(!r || (pl_emu_range_holds(r->range, host) && ends_inside(r, host, bytes)),
                   "the %zu bytes at %p are pinned only in part", bytes, host);
    return r != NULL;
}

void pl_emu_check_aligned(const char *what, const void *pointer, size_t alignment) {
    pl_emu_require((uintptr_t)pointer % alignment == 0, "%s, %p, is misaligned: it needs %zu bytes", what,
                   pointer, alignment);
}

void pl_emu_check_unpoisoned(const char *what, const void *pointer, size_t bytes) {
    const char *bad = __asan_region_is_poisoned((void *)pointer, bytes);
    pl_emu_require(!bad, "%s, %zu bytes at %p, overruns its buffer at byte %td", what, bytes, pointer,
                   bad - (const char *)pointer);
}

static const region *check_allocated(const char *what, const void *pointer, size_t bytes) {
    const region *r = find(&allocations, pointer);
    pl_emu_require(r, "%s, %p, is not device memory", what, pointer);
    pl_emu_require(ends_inside(r, pointer, bytes), "%s, %zu bytes at %p, overruns its allocation", what,
                   bytes, pointer);
    return r;
}

void pl_emu_check_device(const char *what, int gpu, const void *pointer, size_t bytes, size_t alignment) {
    if (bytes == 0) return;
    const region *r = check_allocated(what, pointer, bytes);
    pl_emu_require(r->gpu == gpu, "%s, %p, is on GPU %d and not on GPU %d", what, pointer, r->gpu, gpu);
    pl_emu_check_aligned(what, pointer, alignment);
    pl_emu_check_unpoisoned(what, pointer, bytes);
}

void pl_emu_check_host(const char *what, const void *pointer, size_t bytes) {
    pl_emu_require(pointer && !pl_emu_range_holds(pl_emu_device_space, pointer), "%s, %p, is not host memory",
                   what, pointer);
    pl_emu_check_unpoisoned(what, pointer, bytes);
}

void pl_emu_check_global(const char *what, const void *pointer, size_t bytes) {
    if (pl_emu_range_holds(pl_emu_device_space, pointer) || !pl_emu_is_pinned(pointer, bytes)) {
        check_allocated(what, pointer, bytes);
    } else {
        pl_emu_require(find(&pinned, pointer)->mapped,
                       "%s, %p, is registered memory, which only some cards reach by its host address", what,
                       pointer);
    }
    pl_emu_check_unpoisoned(what, pointer, bytes);
}
