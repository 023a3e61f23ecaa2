#include "tests/emulator/self/scenario.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/check.h"

enum { MAX_SCENARIOS = 256, DEADLINE_SECONDS = 60, DISAPPOINTED_STATUS = 2, SANITIZER_STATUS = 1 };

typedef struct {
    void (*body)(void);
    const char *settings, *complaint;
} scenario;

static scenario scenarios[MAX_SCENARIOS];
static struct CMUnitTest tests[MAX_SCENARIOS];
static size_t count;

void disappoint(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: expected %s\n", file, line, condition);
    _exit(DISAPPOINTED_STATUS);
}

void *device_memory(size_t bytes) {
    void *memory = NULL;
    expect_ok(cudaMalloc(&memory, bytes));
    return memory;
}

void *pinned_memory(size_t bytes) {
    void *memory = NULL;
    expect_ok(cudaMallocHost(&memory, bytes));
    return memory;
}

cudaStream_t new_stream(void) {
    cudaStream_t stream = NULL;
    expect_ok(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

cudaEvent_t new_event(void) {
    cudaEvent_t event = NULL;
    expect_ok(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    return event;
}

size_t free_memory(void) {
    size_t free_bytes = 0, total_bytes = 0;
    expect_ok(cudaMemGetInfo(&free_bytes, &total_bytes));
    return free_bytes;
}

void sleep_ms(int milliseconds) {
    usleep((useconds_t)milliseconds * 1000);
}

pid_t fork_peer(void) {
    pid_t pid = fork();
    expect(pid >= 0);
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        alarm(DEADLINE_SECONDS);
    }
    return pid;
}

int name_a_file(const char *variable) {
    int fd = memfd_create(variable, 0);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    expect(fd >= 0 && setenv(variable, path, 1) == 0);
    return fd;
}

static void play(const scenario *s, int errors) {
    static char settings[256];
    dup2(errors, STDERR_FILENO);
    unsetenv("CUDA_VISIBLE_DEVICES");
    snprintf(settings, sizeof settings, "%s", s->settings);
    for (char *rest = *settings ? settings : NULL; rest;) putenv(strsep(&rest, " "));
    s->body();
    _exit(0);
}

static void judge(void **state) {
    const scenario *s = *state;
    int errors = memfd_create("errors", 0), status = 0;
    void (*cmocka_handler)(int) = signal(SIGSEGV, SIG_DFL);
    pid_t pid = fork_peer();
    if (pid == 0) play(s, errors);
    signal(SIGSEGV, cmocka_handler);
    assert_int_equal(waitpid(pid, &status, 0), pid);
    char text[4096] = "";
    assert_true(pread(errors, text, sizeof text - 1, 0) >= 0);
    close(errors);

    int code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    bool refused = code == PL_EMU_VIOLATION_STATUS || code == SANITIZER_STATUS;
    if (s->complaint ? !refused : code != 0) fail_msg("it ended with wait status %#x: %s", status, text);
    if (s->complaint) assert_contains(text, s->complaint);
}

void add_scenario(const char *name, void (*body)(void), const char *settings, const char *complaint) {
    expect(count < MAX_SCENARIOS);
    scenarios[count] = (scenario){body, settings, complaint};
    tests[count] = (struct CMUnitTest){.name = name, .test_func = judge, .initial_state = &scenarios[count]};
    count++;
}

int main(int argc, char **argv) {
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return _cmocka_run_group_tests("emulator", tests, count, NULL, NULL) != 0;
}
