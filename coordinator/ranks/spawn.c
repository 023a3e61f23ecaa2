/* spawn.c: posix_spawn with a worker's descriptors, environment and affinity, under a watchdog thread. */
#include "coordinator/ranks/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/wait.h"
#include "common/wire/message.h"
#include "coordinator/machine/process_state.h"

static char **make_environment(const char *const *defaults) {
    size_t inherited = 0, extra = 0;
    while (environ[inherited]) inherited++;
    while (defaults[extra]) extra++;
    char **all = calloc(inherited + extra + 1, sizeof *all);
    if (!all) return NULL;
    memcpy(all, environ, inherited * sizeof *all);
    for (size_t i = 0, count = inherited; i < extra; i++) {
        char name[64];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(defaults[i], "="), defaults[i]);
        if (!getenv(name)) all[count++] = (char *)defaults[i];
    }
    return all;
}

/* Returns an errno. Both descriptors must be higher than the numbers that they get in the child, so that
 * putting one in its place cannot overwrite the other. */
static int spawn(pid_t *pid, const char *path, int socket, int doorbell, char **environment) {
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error) return error;
    /* NCCL logs to standard output, which is for results, so that goes to the log too. These two come first,
     * since the log's descriptor may have the number that the socket or the doorbell takes. */
    error = posix_spawn_file_actions_adddup2(&actions, pl_log_child_fd(), STDOUT_FILENO);
    if (!error) error = posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    if (!error) error = posix_spawn_file_actions_adddup2(&actions, socket, PL_SOCKET_FD);
    if (!error) error = posix_spawn_file_actions_adddup2(&actions, doorbell, PL_DOORBELL_FD);
    if (!error) error = posix_spawn(pid, path, &actions, NULL, (char *[]){(char *)path, NULL}, environment);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

/* This thread takes the affinity for a moment and the child inherits it, so that even the driver's first
 * threads and pages are on the right NUMA node. */
static int spawn_with_affinity(const cpu_set_t *affinity, pid_t *pid, const char *path, int socket,
                               int doorbell, char **environment) {
    cpu_set_t own;
    bool moved = affinity && sched_getaffinity(0, sizeof own, &own) == 0 &&
                 sched_setaffinity(0, sizeof *affinity, affinity) == 0;
    if (affinity && !moved)
        pl_log(PL_WARNING, "a worker cannot be held to its NUMA node (%s), and may be slower",
               strerror(errno));
    int error = spawn(pid, path, socket, doorbell, environment);
    if (moved) sched_setaffinity(0, sizeof own, &own);
    return error;
}

bool pl_child_is_stopped(pid_t pid) {
    siginfo_t info = {0};
    return (waitid(P_PID, (id_t)pid, &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 && info.si_pid != 0) ||
           pl_pid_is_held_by_debugger("", pid) || pl_pid_is_frozen("", pid);
}

/* posix_spawn holds its caller until the child's program begins, which is for ever if the child is stopped
 * before then or the program's file system hangs. Only the child's death frees the caller, so another thread
 * keeps the deadline. fork would not wait, but the child's copy of our memory would be outside the plan. */
typedef struct {
    pl_counter returned;
    uint32_t seconds;
    pl_launch_outcome outcome;
} watchdog;

static bool runs_our_program(long pid) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%ld/exe", pid);
    struct stat its, ours;
    return stat(path, &its) == 0 && stat("/proc/self/exe", &ours) == 0 && its.st_dev == ours.st_dev &&
           its.st_ino == ours.st_ino;
}

/* posix_spawn gives the pid only when it returns, so the child is found in /proc: until its own program
 * begins, it runs ours. The main thread's children are listed oldest first. */
static pid_t find_child_without_program(void) {
    char path[64], word[16];
    snprintf(path, sizeof path, "/proc/self/task/%d/children", (int)getpid());
    FILE *children = fopen(path, "re");
    if (!children) return 0;
    pid_t newest = 0;
    while (fscanf(children, "%15s", word) == 1) {
        long pid = strtol(word, NULL, 10);
        if (runs_our_program(pid)) newest = (pid_t)pid;
    }
    fclose(children);
    return newest;
}

/* The seconds are counted one by one, so that suspending the whole job does not look like a stall. */
static void *keep_deadline(void *context) {
    watchdog *w = context;
    for (uint32_t waited = 0; waited < w->seconds; waited++)
        if (pl_counter_wait(&w->returned, 1, 0, pl_now_ns() + PL_SECOND_NS)) return NULL;
    pid_t child = find_child_without_program();
    if (child <= 0) return NULL;
    w->outcome = pl_child_is_stopped(child) ? PL_STOPPED_BEFORE_PROGRAM : PL_PROGRAM_UNREAD;
    kill(child, SIGKILL);
    return NULL;
}

int pl_spawn(const pl_launch *launch, int socket, int doorbell, uint32_t seconds, pid_t *pid,
             pl_launch_outcome *outcome) {
    watchdog w = {.seconds = seconds, .outcome = PL_PROGRAM_BEGAN};
    pthread_t thread;
    int error = pthread_create(&thread, NULL, keep_deadline, &w);
    if (error) return error;

    int child_socket = fcntl(socket, F_DUPFD_CLOEXEC, PL_DOORBELL_FD + 1);
    int child_doorbell = fcntl(doorbell, F_DUPFD_CLOEXEC, PL_DOORBELL_FD + 1);
    char **environment =
        child_socket >= 0 && child_doorbell >= 0 ? make_environment(launch->environment_defaults) : NULL;
    error = environment ? spawn_with_affinity(launch->affinity, pid, launch->path, child_socket,
                                              child_doorbell, environment)
                        : errno;
    free(environment);
    if (child_doorbell >= 0) close(child_doorbell);
    if (child_socket >= 0) close(child_socket);

    pl_counter_advance(&w.returned);
    pthread_join(thread, NULL);
    *outcome = w.outcome;
    return error;
}
