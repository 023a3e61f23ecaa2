pl_library(pl_api_open_inference
  SOURCES dialects.c errors.c inference.c inputs.c metadata.c outputs.c prompts.c routes_infer.c routes_metadata.c
          service_v2.c service_v2_infer.c tensor.c v2_messages.c
  DEPS pl_api_grpc pl_api_http pl_api_openai pl_proto)
