/* service_v2.h: what the files of inference.GRPCInferenceService share. */
#pragma once

#include "coordinator/api/grpc/service.h"
#include "coordinator/api/open_inference/inference.h"
#include "proto/open_inference.pb-c.h"

typedef struct pl_rpc_inference pl_rpc_inference;

/* The state of ModelInfer and ModelStreamInfer. */
typedef struct {
    pl_rpc_inference *first, *last; /* the requests that are open, the next to be heard first */
    /* Triton and MLServer give the stream's method different replies. The first request decides. */
    enum { PL_UNDECIDED_FORM, PL_TRITON_FORM, PL_MLSERVER_FORM } form;
} pl_rpc_inferences;

void pl_v2_receive_only(pl_rpc *rpc, const void *message);
void pl_v2_receive_one_of_many(pl_rpc *rpc, const void *message);
bool pl_v2_produce_reply(pl_rpc *rpc);
void pl_v2_release_all(pl_rpc *rpc);

/* v2_messages.c */
bool pl_v2_is_from_mlserver(const Inference__ModelInferRequest *request);
/* `out` borrows from its sources and from the call's scratch; false if the call has failed. */
bool pl_v2_read_inputs(const Inference__ModelInferRequest *request, pl_inputs *in, pl_status *st);
bool pl_v2_write_outputs(pl_rpc *rpc, const pl_outputs *outputs, bool raw,
                         Inference__ModelInferResponse *out);

extern const pl_service pl_open_inference_service;
