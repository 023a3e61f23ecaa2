#include "tests/emulator/core/call.h"

#include <pthread.h>
#include <string.h>
#include <time.h>

#include "common/base/wait.h"
#include "tests/emulator/core/context.h"
#include "tests/emulator/core/report.h"

#define USUAL_DURATION_NS (10 * PL_MICROSECOND_NS)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int64_t last_call_ns;
static int process_rank = -1;
static uint64_t matches[PL_EMU_MAX_FAULTS];

static _Thread_local int current_ordinal;
static _Thread_local const char *current_name;
static _Thread_local pl_emu_fault current_fault;
static _Thread_local int64_t current_duration_ns;

typedef enum { CALL, POLL, WORK } name_kind;

/* A pattern that is the call's own name has met it already. */
static bool is_named(const char *pattern, const char *name, name_kind kind) {
    if (kind == WORK)
        return strstr(name, pattern) && strcmp(pattern, current_name) != 0 && strcmp(pattern, "*") != 0;
    return !strcmp(pattern, "*") ? kind == CALL : !strcmp(pattern, name);
}

static bool is_here(int gpu) {
    return gpu < 0 || gpu == pl_emu_current_gpu();
}

static void meet_settings(const char *name, name_kind kind) {
    const pl_emu_machine *machine = pl_emu_settings();
    for (size_t i = 0; i < machine->duration_count; i++) {
        const pl_emu_duration *duration = &machine->durations[i];
        if (is_named(duration->call, name, kind) && is_here(duration->gpu))
            current_duration_ns = duration->ns;
    }
    pl_emu_fault fault = PL_EMU_NO_FAULT;
    for (size_t i = 0; i < machine->rule_count; i++) {
        const pl_emu_fault_rule *rule = &machine->rules[i];
        if (is_named(rule->call, name, kind) && is_here(rule->gpu) &&
            (rule->rank < 0 || rule->rank == process_rank) && ++matches[i] >= rule->first &&
            matches[i] <= rule->last)
            fault = rule->fault;
    }
    if (!fault) return;
    current_fault = fault;
    pl_emu_record(PL_EMU_FAULT, 0, name);
}

void pl_emu_name_work(const char *name) {
    meet_settings(name, WORK);
}

int64_t pl_emu_work_duration_ns(void) {
    return current_duration_ns;
}

pl_emu_call pl_emu_enter(const char *name, bool poll) {
    pl_emu_lock();
    pl_emu_call call = {.outer_name = pl_emu_blame(name)};
    current_name = name;
    if (!poll) pl_emu_record(PL_EMU_CALL, 0, name);
    current_fault = PL_EMU_NO_FAULT;
    current_duration_ns = USUAL_DURATION_NS;
    meet_settings(name, poll ? POLL : CALL);
    return call;
}

void pl_emu_leave(const pl_emu_call *call) {
    if (pl_emu_take_fault(PL_EMU_BREAK)) pl_emu_break_context();
    while (current_fault == PL_EMU_STALL) pl_emu_doze(PL_SECOND_NS);
    pl_emu_blame(call->outer_name);
    last_call_ns = pl_now_ns();
    pl_emu_unlock();
}

bool pl_emu_take_fault(pl_emu_fault fault) {
    if (current_fault != fault) return false;
    current_fault = PL_EMU_NO_FAULT;
    return true;
}

const char *pl_emu_call_name(void) {
    return current_name;
}

void pl_emu_lock(void) {
    pthread_mutex_lock(&lock);
}

void pl_emu_unlock(void) {
    pthread_mutex_unlock(&lock);
}

void pl_emu_doze(int64_t duration_ns) {
    struct timespec duration = {duration_ns / PL_SECOND_NS, duration_ns % PL_SECOND_NS};
    pl_emu_unlock();
    nanosleep(&duration, NULL);
    pl_emu_lock();
}

int64_t pl_emu_last_call_ns(void) {
    return last_call_ns;
}

int pl_emu_current_ordinal(void) {
    return current_ordinal;
}

int pl_emu_current_gpu(void) {
    const pl_emu_machine *machine = pl_emu_settings();
    return machine->visible > 0 ? machine->gpu_of_ordinal[current_ordinal] : -1;
}

void pl_emu_select_ordinal(int ordinal) {
    current_ordinal = ordinal;
}

void pl_emu_set_rank(int rank) {
    process_rank = rank;
}
