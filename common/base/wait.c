#include "common/base/wait.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int64_t pl_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * PL_SECOND_NS + now.tv_nsec;
}

double pl_seconds_since(int64_t start_ns) {
    return (double)(pl_now_ns() - start_ns) / (double)PL_SECOND_NS;
}

uint32_t pl_counter_read(const pl_counter *c) {
    return __atomic_load_n(&c->value, __ATOMIC_SEQ_CST);
}

uint32_t pl_counter_advance(pl_counter *c) {
    uint32_t value = __atomic_add_fetch(&c->value, 1, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&c->sleepers, __ATOMIC_SEQ_CST) != 0)
        syscall(SYS_futex, &c->value, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    return value;
}

static bool at_or_past(uint32_t value, uint32_t target) {
    return value - target <= INT32_MAX;
}

bool pl_counter_reached(const pl_counter *c, uint32_t target) {
    return at_or_past(pl_counter_read(c), target);
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static bool spin(const pl_counter *c, uint32_t target, int64_t spin_ns) {
    const int64_t selfish_ns = 20 * PL_MICROSECOND_NS;
    for (int64_t start_ns = pl_now_ns(), spun_ns = 0; spun_ns < spin_ns; spun_ns = pl_now_ns() - start_ns) {
        for (int i = 0; i < 32; i++) {
            if (pl_counter_reached(c, target)) return true;
            relax();
        }
        if (spun_ns > selfish_ns) sched_yield();
    }
    return false;
}

bool pl_counter_wait(pl_counter *c, uint32_t target, int64_t spin_ns, int64_t deadline_ns) {
    if (pl_counter_reached(c, target) || spin(c, target, spin_ns)) return true;
    struct timespec deadline = {.tv_sec = deadline_ns / PL_SECOND_NS, .tv_nsec = deadline_ns % PL_SECOND_NS};
    __atomic_add_fetch(&c->sleepers, 1, __ATOMIC_SEQ_CST);
    uint32_t seen = pl_counter_read(c);
    while (!at_or_past(seen, target) && pl_now_ns() < deadline_ns) {
        syscall(SYS_futex, &c->value, FUTEX_WAIT_BITSET, seen, deadline_ns == PL_FOREVER ? NULL : &deadline,
                NULL, FUTEX_BITSET_MATCH_ANY);
        seen = pl_counter_read(c);
    }
    __atomic_sub_fetch(&c->sleepers, 1, __ATOMIC_SEQ_CST);
    return at_or_past(seen, target);
}
