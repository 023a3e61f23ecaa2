pl_test(test_json_writer SOURCES test_json_writer.c DEPS pl_util)
