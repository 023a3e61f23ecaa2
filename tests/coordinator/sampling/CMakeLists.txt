pl_test(test_sampling_table SOURCES test_table.c DEPS pl_api_native pl_checkpoint)
