pl_library(pl_toy_model SOURCES toy_model.c DEPS pl_step)

pl_test(test_scheduler SOURCES test_scheduler.c DEPS pl_scheduler pl_toy_model)
pl_test(test_scheduler_simulation SOURCES test_simulation.c DEPS pl_scheduler pl_toy_model)
pl_test(test_scheduler_fairness SOURCES test_fairness.c DEPS pl_scheduler pl_toy_model)
