/* grpc_services.c: the table of gRPC services. Routing, health checks and reflection all read it. */
#include "coordinator/api/native/service.h"
#include "coordinator/api/open_inference/grpc_service.h"
#include "coordinator/api/ops/services.h"
#include "coordinator/api/routes/routes.h"

static const pl_service *const services[] = {
    &pl_plimsoll_service,   &pl_open_inference_service,   &pl_health_service,
    &pl_reflection_service, &pl_reflection_alpha_service,
};

const pl_service_table pl_grpc_services = {
    .services = services, .service_count = PL_COUNT(services), .work_bytes = PL_INFERENCE_WORK_BYTES};
