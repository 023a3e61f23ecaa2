pl_library(pl_api_open_inference
  SOURCES dialects.c errors.c grpc_infer.c grpc_service.c grpc_tensors.c guides.c http_infer.c http_metadata.c
          inference.c inputs.c metadata.c outputs.c prompts.c tensor.c
  DEPS pl_api_grpc pl_api_http pl_proto)
