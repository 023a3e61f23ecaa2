/* services.h: gRPC's standard services, for health checks and for reflection. */
#pragma once

#include "coordinator/api/grpc/service.h"

extern const pl_service pl_health_service;
extern const pl_service pl_reflection_service, pl_reflection_alpha_service;
