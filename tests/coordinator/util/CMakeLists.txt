pl_test(test_json_tree SOURCES test_json_tree.c DEPS pl_util LABELS threads)
pl_test(test_json_writer SOURCES test_json_writer.c DEPS pl_util)
