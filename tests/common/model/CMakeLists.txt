pl_test(test_shard SOURCES test_shard.c DEPS pl_model)
pl_test(test_tensors SOURCES test_tensors.c DEPS pl_model)
