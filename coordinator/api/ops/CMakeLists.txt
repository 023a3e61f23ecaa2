set(status_page ${PROJECT_BINARY_DIR}/generated/status_page.c)
pl_embed(pl_status_page ${CMAKE_CURRENT_SOURCE_DIR}/status_page.html ${status_page})

pl_library(pl_api_ops
  SOURCES metrics.c service_health.c service_reflection.c status.c ${status_page}
  DEPS pl_api_grpc pl_api_http pl_proto)
