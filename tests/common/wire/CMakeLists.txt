pl_test(test_wire SOURCES test_wire.c DEPS pl_wire LABELS threads)
