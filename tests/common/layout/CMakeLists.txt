pl_test(test_layout SOURCES test_layout.c DEPS pl_layout)
