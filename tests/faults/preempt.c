/* preempt.c: with FAULT_PREEMPT, pauses the first request for a call inside gRPC, after it has looked whether
 * the server is shutting down and before it is queued. A busy machine does the same, but rarely. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* This program's definition of grpc_core::LockedMultiProducerSingleConsumerQueue::Push hides gRPC's. */
#define PUSH                                                                                                 \
    "_ZN9grpc_core38LockedMultiProducerSingleConsumerQueue4PushEPNS_"                                        \
    "32MultiProducerSingleConsumerQueue4NodeE"

bool push_after_a_pause(void *queue, void *node) __asm__(PUSH);

bool push_after_a_pause(void *queue, void *node) {
    static atomic_bool paused;
    if (getenv("FAULT_PREEMPT") && !atomic_exchange(&paused, true)) {
        fputs("preempted in gRPC\n", stderr);
        sleep(2);
    }
    union {
        void *symbol;
        bool (*function)(void *, void *);
    } push = {.symbol = dlsym(RTLD_NEXT, PUSH)};
    return push.function(queue, node);
}
