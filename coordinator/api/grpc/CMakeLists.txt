pl_library(pl_api_grpc
  SOURCES accounting.c admission.c call_limits.c connection_limits.c dispatch.c downstream.c frames.c protobuf.c
          proxy.c rpc.c server.c service.c tunnel.c
  DEPS pl_api pl_net pl_proto pl_util)
