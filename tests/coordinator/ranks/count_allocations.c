/* A library for LD_PRELOAD. Each process counts its allocations, by the heap or by mapping, in an 8-byte file
 * that is named by its id in the folder ALLOCATION_COUNTS. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

static uint64_t early_count;
static uint64_t *total = &early_count;

static void *counted(void *result) {
    __atomic_add_fetch(total, 1, __ATOMIC_RELAXED);
    return result;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's own names are reserved */
void *malloc(size_t size) {
    return counted(__libc_malloc(size));
}

void *calloc(size_t count, size_t size) {
    return counted(__libc_calloc(count, size));
}

void *realloc(void *old, size_t size) {
    return counted(__libc_realloc(old, size));
}

void *aligned_alloc(size_t alignment, size_t size) {
    return counted(__libc_memalign(alignment, size));
}

int posix_memalign(void **result, size_t alignment, size_t size) {
    *result = aligned_alloc(alignment, size);
    return *result == NULL;
}

void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset) {
    return counted((void *)syscall(SYS_mmap, address, size, protection, flags, fd, offset));
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

__attribute__((constructor)) static void open_count(void) {
    char path[4096];
    const char *folder = getenv("ALLOCATION_COUNTS");
    if (!folder) return;
    snprintf(path, sizeof path, "%s/%d", folder, (int)getpid());
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || ftruncate(fd, sizeof *total) != 0) abort();
    total = mmap(NULL, sizeof *total, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
}
