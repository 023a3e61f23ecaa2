/* log_queue.c: a ring of lines, a thread that writes them, and another that adds the children's. Only the
 * first ever waits for the reader. O_NONBLOCK would not do instead: it changes the descriptor for every
 * process that shares it, and does nothing for a file on a disk that hangs. */
#include "common/base/log_queue.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "common/base/log.h"

#define ROUTINE_BYTES (PL_LOG_QUEUE_BYTES / 8 * 7) /* the rest is for warnings and errors */
#define PIECE_BYTES (16 * PL_KIB)                  /* more than any line of log.c's */
#define CHILD_READS 16                             /* enough to empty a pipe */

static struct {
    pthread_mutex_t lock;
    pthread_cond_t work, idle;
    bool started, writing;
    void (*report)(uint64_t dropped_lines);
    uint64_t dropped, reported;
    size_t first, used; /* in `ring`, where each piece of text follows its size */

    int from_children[2];
    size_t unfinished_bytes;
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER, .work = PTHREAD_COND_INITIALIZER};

static char ring[PL_LOG_QUEUE_BYTES];
static char unfinished[PIPE_BUF]; /* the start of a child's line */

bool pl_log_write(const char *text, size_t bytes) {
    while (bytes > 0) {
        ssize_t count = write(STDERR_FILENO, text, bytes);
        if (count > 0) {
            text += count;
            bytes -= (size_t)count;
        } else if (count < 0 && errno == EAGAIN) {
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        } else if (count == 0 || errno != EINTR) {
            return false;
        }
    }
    return true;
}

/* The ring. These need the lock. */

static void copy_in(const void *from, size_t bytes) {
    size_t at = (queue.first + queue.used) % sizeof ring, straight = PL_MIN(bytes, sizeof ring - at);
    memcpy(ring + at, from, straight);
    memcpy(ring, (const char *)from + straight, bytes - straight);
    queue.used += bytes;
}

static void copy_out(void *to, size_t bytes) {
    size_t straight = PL_MIN(bytes, sizeof ring - queue.first);
    memcpy(to, ring + queue.first, straight);
    memcpy((char *)to + straight, ring, bytes - straight);
    queue.used -= bytes;
    queue.first = queue.used > 0 ? (queue.first + bytes) % sizeof ring : 0;
}

/* After a drop, routine lines wait for the report of it, so that a slow reader sees one gap and not many. */
static void push(const char *text, size_t bytes, bool urgent) {
    size_t room = urgent ? sizeof ring : queue.dropped > queue.reported ? 0 : ROUTINE_BYTES;
    if (queue.used + pl_ceil_div(bytes, PIECE_BYTES) * sizeof bytes + bytes > room) {
        queue.dropped++;
        bytes = 0;
    }
    for (size_t piece; bytes > 0; text += piece, bytes -= piece) {
        piece = PL_MIN(bytes, PIECE_BYTES);
        copy_in(&piece, sizeof piece);
        copy_in(text, piece);
    }
    pthread_cond_signal(&queue.work);
}

static size_t pop(char piece[PIECE_BYTES]) {
    size_t bytes = 0;
    copy_out(&bytes, sizeof bytes);
    copy_out(piece, bytes);
    return bytes;
}

/* The drops that the log has yet to mention, which the caller now must. */
static uint64_t take_unreported_drops(void) {
    uint64_t news = queue.dropped - queue.reported;
    queue.reported = queue.dropped;
    return news;
}

static bool has_work(void) {
    return queue.used > 0 || queue.dropped > queue.reported;
}

/* Children. These need the lock too. */

static void push_finished_lines(void) {
    const char *start = unfinished, *end = unfinished + queue.unfinished_bytes;
    for (const char *newline; (newline = memchr(start, '\n', (size_t)(end - start))); start = newline + 1)
        push(start, (size_t)(newline + 1 - start), false);
    queue.unfinished_bytes = (size_t)(end - start);
    memmove(unfinished, start, queue.unfinished_bytes);
}

static void finish_line(void) {
    unfinished[queue.unfinished_bytes++] = '\n';
    push_finished_lines();
}

static void read_children(void) {
    const size_t longest = sizeof unfinished - 1;
    for (int i = 0; i < CHILD_READS; i++) {
        /* NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): this end of the pipe never blocks */
        ssize_t count = read(queue.from_children[0], unfinished + queue.unfinished_bytes,
                             longest - queue.unfinished_bytes);
        if (count <= 0) return;
        queue.unfinished_bytes += (size_t)count;
        push_finished_lines();
        if (queue.unfinished_bytes == longest) finish_line();
    }
}

/* The threads, which last as long as the process. */

static void *keep_hearing(void *unused) {
    pthread_setname_np(pthread_self(), "log-children");
    for (;;) {
        poll(&(struct pollfd){.fd = queue.from_children[0], .events = POLLIN}, 1, -1);
        pthread_mutex_lock(&queue.lock);
        read_children();
        pthread_mutex_unlock(&queue.lock);
    }
    return unused;
}

static void *keep_writing(void *unused) {
    pthread_setname_np(pthread_self(), "log");
    char piece[PIECE_BYTES];
    pthread_mutex_lock(&queue.lock);
    for (;;) {
        while (!has_work()) {
            queue.writing = false;
            pthread_cond_broadcast(&queue.idle);
            pthread_cond_wait(&queue.work, &queue.lock);
        }
        queue.writing = true;
        size_t bytes = queue.used > 0 ? pop(piece) : 0;
        uint64_t news = bytes > 0 ? 0 : take_unreported_drops();
        pthread_mutex_unlock(&queue.lock);
        if (news > 0) queue.report(news);
        bool written = pl_log_write(piece, bytes);
        pthread_mutex_lock(&queue.lock);
        queue.dropped += !written;
    }
    return unused;
}

static int start_thread(void *(*run)(void *)) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, run, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error ? error : pthread_detach(thread);
}

int pl_log_queue_start(void (*report)(uint64_t dropped_lines)) {
    queue.report = report;
    pthread_condattr_t steady;
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_cond_init(&queue.idle, &steady);
    pthread_condattr_destroy(&steady);
    if (pipe2(queue.from_children, O_CLOEXEC) != 0 || fcntl(queue.from_children[0], F_SETFL, O_NONBLOCK) != 0)
        return errno;
    int error = start_thread(keep_writing);
    if (error == 0) error = start_thread(keep_hearing);
    queue.started = error == 0;
    return error;
}

void pl_log_queue_put(const char *text, size_t bytes, bool urgent) {
    int saved = errno;
    if (queue.started) {
        pthread_mutex_lock(&queue.lock);
        read_children(); /* what a child said before it failed comes before our line about that */
        push(text, bytes, urgent);
        pthread_mutex_unlock(&queue.lock);
    } else {
        pl_log_write(text, bytes);
    }
    errno = saved;
}

uint64_t pl_log_queue_discard(void) {
    char piece[PIECE_BYTES];
    pthread_mutex_lock(&queue.lock);
    for (; queue.used > 0; queue.dropped++) pop(piece);
    uint64_t news = take_unreported_drops();
    pthread_mutex_unlock(&queue.lock);
    return news;
}

int pl_log_child_fd(void) {
    return queue.started ? queue.from_children[1] : STDERR_FILENO;
}

uint64_t pl_log_dropped_lines(void) {
    pthread_mutex_lock(&queue.lock);
    uint64_t dropped = queue.dropped;
    pthread_mutex_unlock(&queue.lock);
    return dropped;
}

/* Many a parent reads its child's pipe only once the child has ended. A pipe that holds the whole queue gives
 * that one every line. On anything else the calls fail, and change nothing. */
static void widen_pipe(void) {
    const int wide = (int)(2 * PL_LOG_QUEUE_BYTES);
    if (fcntl(STDERR_FILENO, F_GETPIPE_SZ) < wide) fcntl(STDERR_FILENO, F_SETPIPE_SZ, wide);
}

void pl_log_flush(void) {
    if (!queue.started) return;
    widen_pipe();
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec++;
    pthread_mutex_lock(&queue.lock);
    read_children();
    if (queue.unfinished_bytes > 0) finish_line();
    for (int late = 0; !late && (queue.writing || has_work());)
        late = pthread_cond_timedwait(&queue.idle, &queue.lock, &deadline);
    pthread_mutex_unlock(&queue.lock);
}
