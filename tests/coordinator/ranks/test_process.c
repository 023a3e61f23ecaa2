/* Which workers count as stopped. Each sample stands for a second, so no test here depends on a clock. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "coordinator/ranks/process.h"
#include "tests/check.h"

typedef enum { BLOCKED, BUSY, STOPPING_ITSELF } behaviour;

static pl_process start(behaviour how) {
    pl_process p = {.pid = fork(), .socket = -1};
    assert_true(p.pid >= 0);
    if (p.pid > 0) return p;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (;;) {
        if (how == BLOCKED) pause();
        for (clock_t began = clock(); clock() == began;) continue; /* until its CPU time shows it */
        if (how == STOPPING_ITSELF) raise(SIGSTOP);
    }
}

static void await_stop(const pl_process *p) {
    assert_int_equal(waitid(P_PID, (id_t)p->pid, &(siginfo_t){0}, WSTOPPED | WNOWAIT), 0);
}

static uint32_t sample(pl_process *p) {
    pl_process_sample(p);
    return p->stopped_seconds;
}

/* A process may run for a moment after its stop is announced, so the count need not begin at once. */
static void assert_counts_up(pl_process *p) {
    for (int tries = 0; sample(p) < 3; tries++) {
        assert_true(tries < 100000);
        usleep(1000);
    }
}

static void a_worker_that_is_busy_or_blocked_is_not_stopped(void **state) {
    (void)state;
    static const behaviour behaviours[] = {BLOCKED, BUSY};
    for (size_t b = 0; b < PL_COUNT(behaviours); b++) {
        pl_process p = start(behaviours[b]);
        for (int i = 0; i < 100; i++) assert_int_equal(sample(&p), 0);
        pl_process_end(&p, 0);
    }
}

static void a_stop_is_counted_until_it_ends(void **state) {
    (void)state;
    pl_process p = start(BUSY);
    kill(p.pid, SIGSTOP);
    assert_counts_up(&p);
    kill(p.pid, SIGCONT);
    assert_int_equal(sample(&p), 0);
    pl_process_end(&p, 0);
}

static void a_worker_that_runs_between_its_stops_is_only_slow(void **state) {
    (void)state;
    pl_process p = start(STOPPING_ITSELF);
    for (int i = 0; i < 5; i++) {
        await_stop(&p);
        assert_true(pl_process_is_stopped(&p));
        assert_int_equal(sample(&p), 0);
        kill(p.pid, SIGCONT);
    }
    pl_process_end(&p, 0);
}

static void a_debuggers_stop_is_counted(void **state) {
    (void)state;
    pl_process p = start(BLOCKED);
    bool traces = ptrace(PTRACE_ATTACH, p.pid, NULL, NULL) == 0;
    if (traces) {
        assert_int_equal(waitpid(p.pid, NULL, 0), p.pid); /* a debugger collects the stop too */
        assert_counts_up(&p);
    }
    pl_process_end(&p, 0);
    if (traces) return;
    print_message("skipped: this system forbids ptrace\n");
    skip();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_worker_that_is_busy_or_blocked_is_not_stopped),
        cmocka_unit_test(a_stop_is_counted_until_it_ends),
        cmocka_unit_test(a_worker_that_runs_between_its_stops_is_only_slow),
        cmocka_unit_test(a_debuggers_stop_is_counted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
