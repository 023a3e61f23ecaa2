#include "tests/kernels/team.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/size.h"
#include "common/base/status.h"
#include "common/base/wait.h"
#include "common/step/batch.h"

#define PATIENCE_NS (120 * PL_SECOND_NS)

typedef struct {
    char comm_memory[64 * PL_MIB];
    char message[16 * PL_MIB];
    pl_counter arrivals;
} shared_memory;

static shared_memory *shared;
static uint32_t rank_count = 1, own_rank;

uint32_t team_ranks(void) {
    return rank_count;
}

uint32_t team_rank(void) {
    return own_rank;
}

static void barrier(void) {
    static uint32_t barriers;
    pl_counter_advance(&shared->arrivals);
    if (pl_counter_wait(&shared->arrivals, ++barriers * rank_count, 0, pl_now_ns() + PATIENCE_NS)) return;
    fprintf(stderr, "rank %u waited in vain for the others\n", own_rank);
    _exit(1);
}

static void post(const void *data, size_t bytes) {
    PL_ASSERT(bytes <= sizeof shared->message);
    barrier();
    if (own_rank == 0) memcpy(shared->message, data, bytes);
    barrier();
}

void team_broadcast(void *data, size_t bytes) {
    post(data, bytes);
    memcpy(data, shared->message, bytes);
}

bool team_agrees(const void *data, size_t bytes) {
    if (rank_count == 1) return true;
    post(data, bytes);
    return memcmp(data, shared->message, bytes) == 0;
}

void *team_fresh_comm_memory(size_t bytes) {
    PL_ASSERT(bytes <= sizeof shared->comm_memory);
    barrier();
    if (own_rank == 0) memset(shared->comm_memory, 0, bytes);
    barrier();
    return bytes > 0 ? shared->comm_memory : NULL;
}

static int supervise(pid_t *pids) {
    int verdict = 0;
    for (uint32_t left = rank_count; left > 0; left--) {
        int status = 0;
        pid_t ended = wait(&status);
        if (verdict == 0 && WIFSIGNALED(status))
            fprintf(stderr, "a rank died of signal %d\n", WTERMSIG(status));
        if (verdict == 0) verdict = WIFEXITED(status) ? WEXITSTATUS(status) : 1;
        for (uint32_t r = 0; r < rank_count; r++) {
            if (pids[r] == ended) pids[r] = 0;
            if (verdict != 0 && pids[r] > 0) kill(pids[r], SIGKILL);
        }
    }
    return verdict;
}

int team_run(uint32_t ranks, int (*rank_main)(void)) {
    PL_ASSERT(ranks >= 1 && ranks <= PL_MAX_RANKS);
    rank_count = ranks;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    PL_ASSERT(shared != MAP_FAILED);
    if (ranks == 1) return rank_main();

    pid_t pids[PL_MAX_RANKS] = {0};
    for (own_rank = 0; own_rank < ranks; own_rank++) {
        pids[own_rank] = fork();
        PL_ASSERT(pids[own_rank] >= 0);
        if (pids[own_rank] > 0) continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (own_rank > 0) PL_ASSERT(freopen("/dev/null", "w", stdout)); /* failures go to standard error */
        exit(rank_main());
    }
    return supervise(pids);
}
