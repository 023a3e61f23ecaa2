pl_test(test_base SOURCES test_base.c DEPS pl_tensor)
pl_test(test_log SOURCES test_log.c DEPS pl_base LABELS threads)
