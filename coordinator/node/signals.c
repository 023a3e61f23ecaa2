/* signals.c: the handler of the signals that stop the coordinator. */
#include "coordinator/node/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

enum { IMMEDIATE, DEFERRING, SIGNALLED };

static sem_t stop;
static atomic_int state;
/* This is apart from the state, so that a signal that follows a request still counts as the first. */
static atomic_bool requested;

/* A terminal that closes sends SIGHUP twice, and systemd may send it along with SIGTERM, so it is never
 * counted. */
static bool only_asks_to_stop(int number) {
    if (number == SIGHUP) return state != IMMEDIATE;
    return atomic_compare_exchange_strong(&state, &(int){DEFERRING}, SIGNALLED);
}

/* Even ending at once needs a handler, since a container's first process has no default actions. */
static void on_signal(int number) {
    if (only_asks_to_stop(number)) {
        int saved = errno;
        pl_signals_request_stop();
        errno = saved;
        return;
    }
    struct sigaction default_action = {.sa_handler = SIG_DFL};
    sigaction(number, &default_action, NULL);
    sigset_t blocked_while_handled;
    sigemptyset(&blocked_while_handled);
    sigaddset(&blocked_while_handled, number);
    pthread_sigmask(SIG_UNBLOCK, &blocked_while_handled, NULL);
    raise(number); /* A calling shell then sees the signal, and stops too. */
    _exit(128 + number);
}

/* If one of the three were closed, a socket could take its number and be written to. */
static bool fill_standard_descriptors(pl_status *st) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            return pl_fail(st, PL_IO, "cannot open /dev/null: %s", strerror(errno));
    return true;
}

bool pl_signals_install(pl_status *st) {
    sem_init(&stop, 0, 0);
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    struct sigaction inherited;
    sigaction(SIGHUP, NULL, &inherited);
    if (inherited.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, NULL); /* nohup leaves it ignored */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* If it stayed ignored, the workers' exit statuses would be lost. */
    return fill_standard_descriptors(st);
}

void pl_signals_defer(void) {
    atomic_compare_exchange_strong(&state, &(int){IMMEDIATE}, DEFERRING);
}

bool pl_signals_resume(void) {
    atomic_compare_exchange_strong(&state, &(int){DEFERRING}, IMMEDIATE);
    return !pl_signals_want_stop();
}

void pl_signals_request_stop(void) {
    requested = true;
    sem_post(&stop);
}

void pl_signals_await_stop(void) {
    while (!requested) sem_wait(&stop);
}

bool pl_signals_want_stop(void) {
    return requested;
}
