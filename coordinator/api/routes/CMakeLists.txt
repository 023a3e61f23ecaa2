pl_library(pl_api_routes
  SOURCES grpc_services.c http_routes.c
  DEPS pl_api_anthropic pl_api_native pl_api_open_inference pl_api_openai pl_api_ops pl_api_responses)
