pl_test(test_base SOURCES test_base.c DEPS pl_base)
