/* methods.h: the hooks of plimsoll.v1.Inference's methods, for the table in service.c. */
#pragma once

#include "coordinator/api/grpc/service.h"

typedef struct {
    pl_call *call;
    uint64_t call_id_seed;
} pl_generate_state;

void pl_native_generate(pl_rpc *rpc, const void *message);
bool pl_native_generate_produce(pl_rpc *rpc);
void pl_native_generate_release(pl_rpc *rpc);

void pl_native_tokenize(pl_rpc *rpc, const void *message);
void pl_native_detokenize(pl_rpc *rpc, const void *message);
void pl_native_get_model(pl_rpc *rpc, const void *message);
void pl_native_get_memory(pl_rpc *rpc, const void *message);
