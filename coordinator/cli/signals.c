#include "coordinator/cli/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

static sem_t stop;
static atomic_bool deferring;

/* A handler even for ending at once, since a container's first process has no default actions. */
static void on_signal(int number) {
    if (atomic_exchange(&deferring, false)) {
        int saved = errno;
        sem_post(&stop);
        errno = saved;
        return;
    }
    struct sigaction default_action = {.sa_handler = SIG_DFL};
    sigaction(number, &default_action, NULL);
    raise(number); /* so that a calling shell sees the signal, and stops too */
    _exit(128 + number);
}

/* Were one of the three closed, a socket could take its number and be written to. */
static bool fill_standard_descriptors(pl_status *st) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            return pl_fail(st, PL_IO, "cannot open /dev/null: %s", strerror(errno));
    return true;
}

bool pl_signals_install(pl_status *st) {
    sem_init(&stop, 0, 0);
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART | SA_NODEFER};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* if it was left ignored, workers' exit statuses would be lost */
    return fill_standard_descriptors(st);
}

void pl_signals_defer(void) {
    atomic_store(&deferring, true);
}

void pl_signals_await_stop(void) {
    while (sem_wait(&stop) != 0 && errno == EINTR) continue;
}

void pl_signals_request_stop(void) {
    sem_post(&stop);
}
