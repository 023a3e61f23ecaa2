pl_library(pl_api_grpc
  SOURCES frames.c gate.c ledger.c passage.c protobuf.c rooms.c roster.c rpc.c server.c service.c wire.c
  DEPS pl_api pl_net pl_proto)
