/* grpc_infer.h: the hooks of the methods ModelInfer and ModelStreamInfer. */
#pragma once

#include "coordinator/api/grpc/service.h"

typedef struct pl_rpc_inference pl_rpc_inference;

/* The state of a call of either method. */
typedef struct {
    pl_rpc_inference *first, *last; /* the open requests, in the order in which they may reply */
    /* Triton and MLServer give ModelStreamInfer different replies. The call's first request decides. */
    enum { PL_UNDECIDED_FRAMING, PL_TRITON_FRAMING, PL_MLSERVER_FRAMING } framing;
} pl_rpc_inferences;

void pl_v2_model_infer(pl_rpc *rpc, const void *message);
void pl_v2_model_stream_infer(pl_rpc *rpc, const void *message);
bool pl_v2_produce_reply(pl_rpc *rpc);
void pl_v2_release_all(pl_rpc *rpc);
