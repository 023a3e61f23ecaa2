/* grpc_core.h: what the gRPC server and clients share in using gRPC's C core.
 *     pl_grpc_library_open();  ...  pl_grpc_library_close();   // pairs may nest */
#pragma once

#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h> /* where newer releases declare them */
#endif

#include "common/base/status.h"

/* gRPC's own log lines become debug lines: whatever matters to a user reaches them as a status. */
void pl_grpc_library_open(void);
void pl_grpc_library_close(void);

/* What a completion queue hands back. */
typedef struct {
    void (*complete)(void *owner, bool success);
    void *owner;
} pl_grpc_tag;

/* Completes the queue's next event, whose tag must be a pl_grpc_tag, or returns at the deadline. */
void pl_grpc_handle_event(grpc_completion_queue *queue, int64_t deadline_ns);

grpc_arg pl_grpc_integer_arg(const char *key, int value);

grpc_status_code pl_grpc_code(pl_code code);
pl_code pl_code_from_grpc(grpc_status_code code);

/* Starts operations that complete on the call's queue as `tag`. gRPC refuses a batch only for a bug. */
void pl_grpc_start_batch(grpc_call *call, const grpc_op *ops, size_t count, void *tag);
