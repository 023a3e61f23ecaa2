/* call.h: a blocking gRPC call of raw messages, to the one loopback port that a target has opened. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/slice.h"
#include "coordinator/net/grpc_core.h"

grpc_call *fuzz_call_start(uint16_t port, const char *method);
void fuzz_call_send(grpc_call *call, pl_slice message);
bool fuzz_call_receive(grpc_call *call, pl_buffer *message); /* which it empties first */
grpc_status_code fuzz_call_finish(grpc_call *call);          /* drops the replies that are left */
