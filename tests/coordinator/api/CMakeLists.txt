pl_test(test_api_protobuf SOURCES test_protobuf.c DEPS pl_api_grpc)
pl_test(test_api_frames SOURCES test_frames.c DEPS pl_api_grpc)
pl_test(test_api_server SOURCES test_server.c DEPS pl_engine_rig pl_api_routes pl_checkpoint LABELS threads)
pl_test(test_api_tables SOURCES test_tables.c DEPS pl_api_routes)
