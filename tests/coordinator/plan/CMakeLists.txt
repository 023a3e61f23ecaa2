pl_test(test_fit SOURCES test_fit.c DEPS pl_plan)
