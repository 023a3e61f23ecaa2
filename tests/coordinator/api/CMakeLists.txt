pl_test(test_api_messages SOURCES test_messages.c DEPS pl_api_grpc)
pl_test(test_api_frames SOURCES test_frames.c DEPS pl_api_grpc)
pl_test(test_api_json SOURCES test_json.c DEPS pl_api)
pl_test(test_api_server SOURCES test_server.c DEPS pl_engine_rig pl_api_routes pl_checkpoint LABELS threads)
