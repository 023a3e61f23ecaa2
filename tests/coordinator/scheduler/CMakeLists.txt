pl_library(pl_toy_model SOURCES toy_model.c DEPS pl_step)

pl_test(test_scheduler SOURCES test_scheduler.c DEPS pl_scheduler pl_toy_model)
pl_test(test_scheduler_simulation SOURCES test_simulation.c DEPS pl_scheduler pl_toy_model)
pl_test(test_scheduler_states SOURCES test_states.c DEPS pl_scheduler pl_toy_model)
pl_test(test_scheduler_fairness SOURCES test_fairness.c DEPS pl_scheduler pl_toy_model)
pl_test(test_scheduler_saturation SOURCES test_saturation.c DEPS pl_scheduler pl_toy_model)

# The same simulation with more steps in flight, for which the scheduler is compiled again.
get_target_property(scheduler_sources pl_scheduler SOURCES)
list(TRANSFORM scheduler_sources PREPEND ${PROJECT_SOURCE_DIR}/coordinator/scheduler/)
pl_test(test_scheduler_four_steps SOURCES test_simulation.c toy_model.c ${scheduler_sources} DEPS pl_step)
target_compile_definitions(test_scheduler_four_steps PRIVATE PL_STEPS_IN_FLIGHT=4)
