pl_test(test_limits SOURCES test_limits.c DEPS pl_machine)
