/* service.h: Plimsoll's own gRPC service, plimsoll.v1.Inference, for the table of services. */
#pragma once

#include "coordinator/api/grpc/service.h"

extern const pl_service pl_plimsoll_service;
