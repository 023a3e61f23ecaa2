pl_test(test_shard SOURCES test_shard.c DEPS pl_model)
