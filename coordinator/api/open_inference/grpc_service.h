/* grpc_service.h: Open Inference over gRPC, inference.GRPCInferenceService, for the table of services. */
#pragma once

#include "coordinator/api/grpc/service.h"
#include "coordinator/api/open_inference/inference.h"

extern const pl_service pl_open_inference_service;
