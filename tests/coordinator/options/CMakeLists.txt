pl_test(test_flag_table SOURCES test_flag_table.c DEPS pl_options)
