/* grpc_tensors.h: Open Inference's tensors, from a protobuf request and into a protobuf response. */
#pragma once

#include "coordinator/api/grpc/service.h"
#include "coordinator/api/open_inference/inference.h"
#include "proto/open_inference.pb-c.h"

bool pl_v2_is_from_mlserver(const Inference__ModelInferRequest *request);
bool pl_v2_read_inputs(const Inference__ModelInferRequest *request, pl_v2_inputs *in, pl_status *st);
/* `out` borrows from the outputs and from the call's scratch. Returns false if the call has failed. */
bool pl_v2_write_outputs(pl_rpc *rpc, const pl_v2_outputs *outputs, bool raw,
                         Inference__ModelInferResponse *out);
