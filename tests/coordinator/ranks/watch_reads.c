/* A library for LD_PRELOAD, which watches the threads that read weights.
 * READS_LOG gains a line for each read: its bytes, and how many reads were under way.
 * With READS_AWAITED, the first reads wait until that many have begun.
 * With READS_HELD_BY, all but the first wait while that file exists.
 * With READS_FAIL_FROM, those from that offset on fail. */
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static long setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : otherwise;
}

static void log_read(ssize_t bytes, int concurrent) {
    const char *path = getenv("READS_LOG");
    int log = path ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (log < 0) return;
    dprintf(log, "%zd %d\n", bytes, concurrent);
    close(log);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
ssize_t pread(int fd, void *buffer, size_t bytes, off_t offset) {
    static atomic_int begun, under_way;
    char thread[16] = "";
    prctl(PR_GET_NAME, thread);
    if (strcmp(thread, "reading") != 0) return syscall(SYS_pread64, fd, buffer, bytes, offset);
    if (offset >= setting("READS_FAIL_FROM", offset + 1)) {
        errno = EIO;
        return -1;
    }
    int concurrent = ++under_way;
    const char *hold = begun++ > 0 ? getenv("READS_HELD_BY") : NULL;
    while (begun < setting("READS_AWAITED", 0) || (hold && access(hold, F_OK) == 0)) usleep(1000);
    ssize_t got = syscall(SYS_pread64, fd, buffer, bytes, offset);
    int cause = errno;
    under_way--;
    if (got > 0) log_read(got, concurrent);
    errno = cause;
    return got;
}
