pl_test(test_streaming SOURCES test_streaming.c DEPS pl_loader)
