pl_test(test_limits SOURCES test_limits.c DEPS pl_machine)
pl_test(test_slurm SOURCES test_slurm.c DEPS pl_machine)
