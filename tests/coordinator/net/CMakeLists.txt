pl_test(test_link SOURCES test_link.c DEPS pl_net LABELS threads)
