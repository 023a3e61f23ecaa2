/* inject.c: in the program that FAULT_PROGRAM names, fails the FAULT_AT'th call that can fail, and says so.
 * With FAULT_PLACES, a call counts only if it is the first from its chain of callers. Libraries' own calls
 * are left alone, since gRPC aborts when it gets no memory; jansson allocates through ours. */
#include <dirent.h>
#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/base/random.h"

static atomic_long calls_left;
static bool by_place;

static bool is_new_place(void) {
    enum { DEPTH = 8, PLACES = 1 << 16 };
    static _Atomic uint64_t seen[PLACES];
    void *callers[DEPTH];
    uint64_t hash = 0;
    for (int i = backtrace(callers, DEPTH); i-- > 0;) hash = pl_random_at(hash, (uintptr_t)callers[i]);
    for (uint64_t at = hash;; at++) {
        uint64_t found = 0;
        if (atomic_compare_exchange_strong(&seen[at % PLACES], &found, hash)) return true;
        if (found == hash) return false;
    }
}

static bool fails(const char *call, int error) {
    if (calls_left <= 0 || (by_place && !is_new_place()) || --calls_left != 0) return false;
    fprintf(stderr, "injected into %s: %s\n", call, strerror(error));
    errno = error;
    return true;
}

#define WRAP(type, name, parameters, arguments, error, failure)                                              \
    type __real_##name parameters;                                                                           \
    type __wrap_##name parameters;                                                                           \
    type __wrap_##name parameters {                                                                          \
        return fails(#name, error) ? (failure) : __real_##name arguments;                                    \
    }

/* clang-format off */
WRAP(void *, malloc, (size_t a), (a), ENOMEM, NULL)
WRAP(void *, calloc, (size_t a, size_t b), (a, b), ENOMEM, NULL)
WRAP(void *, realloc, (void *a, size_t b), (a, b), ENOMEM, NULL)
WRAP(void *, aligned_alloc, (size_t a, size_t b), (a, b), ENOMEM, NULL)
WRAP(char *, strdup, (const char *a), (a), ENOMEM, NULL)
WRAP(char *, strndup, (const char *a, size_t b), (a, b), ENOMEM, NULL)
WRAP(void *, mmap64, (void *a, size_t b, int c, int d, int e, off_t f), (a, b, c, d, e, f), ENOMEM, MAP_FAILED)
WRAP(int, open64, (const char *a, int b, mode_t c), (a, b, c), EMFILE, -1)
WRAP(FILE *, fopen64, (const char *a, const char *b), (a, b), EMFILE, NULL)
WRAP(DIR *, opendir, (const char *a), (a), EMFILE, NULL)
WRAP(int, fstat64, (int a, struct stat *b), (a, b), EIO, -1)
WRAP(ssize_t, read, (int a, void *b, size_t c), (a, b, c), EIO, -1)
WRAP(ssize_t, pread64, (int a, void *b, size_t c, off_t d), (a, b, c, d), EIO, -1)
WRAP(int, posix_spawn, (pid_t *a, const char *b, const void *c, const void *d, char **e, char **f), (a, b, c, d, e, f), EAGAIN, EAGAIN)
WRAP(int, pthread_create, (pthread_t *a, const void *b, void *(*c)(void *), void *d), (a, b, c, d), EAGAIN, EAGAIN)
WRAP(int, socketpair, (int a, int b, int c, int *d), (a, b, c, d), EMFILE, -1)
WRAP(int, socket, (int a, int b, int c), (a, b, c), EMFILE, -1)
WRAP(int, bind, (int a, const void *b, socklen_t c), (a, b, c), ENOBUFS, -1)
WRAP(int, listen, (int a, int b), (a, b), ENOBUFS, -1)
WRAP(ssize_t, sendmsg, (int a, const struct msghdr *b, int c), (a, b, c), ENOBUFS, -1)
WRAP(ssize_t, recvmsg, (int a, struct msghdr *b, int c), (a, b, c), ENOMEM, -1)
WRAP(int, memfd_create, (const char *a, unsigned b), (a, b), EMFILE, -1)
WRAP(int, posix_fallocate64, (int a, off_t b, off_t c), (a, b, c), ENOSPC, ENOSPC)
WRAP(int, eventfd, (unsigned a, int b), (a, b), EMFILE, -1)
WRAP(int, epoll_create1, (int a), (a), EMFILE, -1)
WRAP(int, epoll_ctl, (int a, int b, int c, struct epoll_event *d), (a, b, c, d), ENOSPC, -1)
WRAP(int, timerfd_create, (int a, int b), (a, b), EMFILE, -1)
/* clang-format on */

__attribute__((constructor)) static void arm(void) {
    const char *program = getenv("FAULT_PROGRAM"), *at = getenv("FAULT_AT");
    if (!program || !at || strcmp(program, program_invocation_short_name) != 0) return;
    by_place = getenv("FAULT_PLACES") != NULL;
    calls_left = strtol(at, NULL, 10);
}
