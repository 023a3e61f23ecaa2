pl_library(pl_api_native
  SOURCES client.c generate.c memory.c request.c sampling.c service.c tokenize.c
  DEPS pl_api_grpc pl_proto)
