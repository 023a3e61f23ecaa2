pl_library(pl_api_native
  SOURCES chat.c client.c constraint.c generate.c memory.c model.c request.c sampling.c service.c tokenize.c tree.c
  DEPS pl_api_grpc pl_proto)
