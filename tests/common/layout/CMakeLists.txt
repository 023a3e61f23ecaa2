pl_test(test_layout SOURCES test_layout.c DEPS pl_layout)
pl_test(test_layout_ranges SOURCES test_ranges.c DEPS pl_layout)
