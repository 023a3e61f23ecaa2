pl_library(pl_api_native SOURCES client.c sampling.c service_generate.c service_plimsoll.c DEPS pl_api_grpc pl_proto)
