pl_test(test_layout SOURCES test_layout.c DEPS pl_plan)
pl_test(test_fit SOURCES test_fit.c DEPS pl_plan)
