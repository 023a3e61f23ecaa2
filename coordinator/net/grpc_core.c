#include "coordinator/net/grpc_core.h"

#include <grpc/support/log.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/wait.h"

#ifdef __SANITIZE_THREAD__
/* gRPC's libraries are not instrumented, so ThreadSanitizer sees their copies but not their locks. */
const char *__tsan_default_suppressions(void);
const char *__tsan_default_suppressions(void) {
    return "called_from_lib:libgrpc.so\n"
           "called_from_lib:libgpr.so\n"
           "called_from_lib:libssl.so\n"
           "called_from_lib:libcrypto.so\n"
           "race:libabsl_\n";
}
#endif

#if GRPC_HAS_LOG_HOOK
static void log_line(gpr_log_func_args *line) {
    if (strcasestr(line->message, "assertion failed")) { /* gRPC aborts next */
        pl_log_fatal("gRPC: %s:%d: %s", line->file, line->line, line->message);
    } else {
        pl_log(PL_DEBUG, "gRPC: %s:%d: %s", line->file, line->line, line->message);
    }
}
#endif

static void prepare_library(void) {
    /* gRPC's own resolver knows only DNS and /etc/hosts, and clusters name their hosts in other ways too. */
    setenv("GRPC_DNS_RESOLVER", "native", 0);
#if GRPC_HAS_LOG_HOOK
    gpr_set_log_function(log_line);
#else
    setenv("GRPC_VERBOSITY", "NONE", 0); /* or any client could fill the log with failed handshakes */
#endif
}

void pl_grpc_library_open(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_library);
    grpc_init();
}

void pl_grpc_library_close(void) {
    grpc_shutdown_blocking();
}

void pl_grpc_handle_event(grpc_completion_queue *queue, int64_t deadline_ns) {
    gpr_timespec wait = gpr_time_from_nanos(PL_MAX(deadline_ns - pl_now_ns(), 0), GPR_TIMESPAN);
    grpc_event event = grpc_completion_queue_next(queue, wait, NULL);
    if (event.type != GRPC_OP_COMPLETE) return;
    const pl_grpc_tag *tag = event.tag;
    tag->complete(tag->owner, event.success != 0);
}

grpc_arg pl_grpc_integer_arg(const char *key, int value) {
    return (grpc_arg){.type = GRPC_ARG_INTEGER, .key = (char *)key, .value.integer = value};
}

/* In either direction, the first row that matches wins. */
static const struct {
    pl_code ours;
    grpc_status_code theirs;
} codes[] = {
    {PL_OK, GRPC_STATUS_OK},
    {PL_INVALID, GRPC_STATUS_INVALID_ARGUMENT},
    {PL_INVALID, GRPC_STATUS_NOT_FOUND},
    {PL_EXHAUSTED, GRPC_STATUS_RESOURCE_EXHAUSTED},
    {PL_NO_FIT, GRPC_STATUS_RESOURCE_EXHAUSTED},
    {PL_UNAVAILABLE, GRPC_STATUS_UNAVAILABLE},
    {PL_DEVICE, GRPC_STATUS_UNAVAILABLE},
    {PL_CANCELLED, GRPC_STATUS_CANCELLED},
};

grpc_status_code pl_grpc_code(pl_code code) {
    for (size_t i = 0; i < PL_COUNT(codes); i++)
        if (codes[i].ours == code) return codes[i].theirs;
    return GRPC_STATUS_INTERNAL;
}

pl_code pl_code_from_grpc(grpc_status_code code) {
    for (size_t i = 0; i < PL_COUNT(codes); i++)
        if (codes[i].theirs == code) return codes[i].ours;
    return PL_INTERNAL;
}

void pl_grpc_start_batch(grpc_call *call, const grpc_op *ops, size_t count, void *tag) {
    grpc_call_error refusal = grpc_call_start_batch(call, ops, count, tag, NULL);
    PL_ASSERT(refusal == GRPC_CALL_OK);
}
