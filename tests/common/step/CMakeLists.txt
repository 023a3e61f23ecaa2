pl_test(test_batch SOURCES test_batch.c DEPS pl_step)
